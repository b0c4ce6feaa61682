"""The transformers a recipe can name, and the chain that applies them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from pydantic import ConfigDict, RootModel

from metadata_assets.connectors import names
from metadata_assets.core.config.base import suggest
from metadata_assets.core.config.plugins import Choice
from metadata_assets.core.model.aspects import TIMESERIES, Json
from metadata_assets.core.model.proposal import (
    TRANSFORMER_FAILED,
    Batch,
    Refusal,
    event_id,
    is_event,
)
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers import custom
from metadata_assets.transformers.base import TransformerConfig
from metadata_assets.transformers.domain_patches import keeping_other_domains
from metadata_assets.transformers.merge import merged
from metadata_assets.transformers.owner_patches import with_stored_roles

_CONFIGS = {
    "mark_dataset_status": "datasets:MarkStatus",
    "pattern_add_dataset_domain": "domains:PatternDatasetDomains",
    "pattern_add_dataset_ownership": "owners:PatternDatasetOwners",
    "pattern_add_dataset_tags": "datasets:PatternTags",
    "pattern_add_dataset_terms": "datasets:PatternTerms",
    "pattern_add_domain": "domains:PatternDomains",
    "pattern_add_ownership": "owners:PatternOwners",
    "rewrite_urns": "rewrite:RewriteUrns",
    "set_dataset_browse_path": "datasets:BrowsePath",
    "simple_add_dataset_domain": "domains:SimpleDatasetDomains",
    "simple_add_dataset_ownership": "owners:SimpleDatasetOwners",
    "simple_add_dataset_properties": "datasets:SimpleProperties",
    "simple_add_dataset_tags": "datasets:SimpleTags",
    "simple_add_dataset_terms": "datasets:SimpleTerms",
    "simple_add_domain": "domains:SimpleDomains",
    "simple_add_ownership": "owners:SimpleOwners",
    "simple_remove_dataset_ownership": "owners:RemoveOwners",
}
TRANSFORMERS = {name: f"{__name__}.{place}" for name, place in _CONFIGS.items()}
_NAMED = {"owner": "ownership", "term": "glossaryTerms", "domain": "domains", "tag": "globalTags"}
_BY_PATH = (
    "Name a class of your own by its dotted path, or its package in `connector.requirements`."
)


class OfficialSettings(RootModel[dict[Any, Any]]):
    """An official transformer's config, which only it can validate."""

    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)


class TransformerChoice(Choice):
    """A change to make to records on their way: a built-in name, or a class's dotted path."""

    TABLE = TRANSFORMERS

    @classmethod
    def find(cls, name: str) -> Any:
        if name in TRANSFORMERS:
            return SimpleNamespace(config=super().find(name))
        if name in names.TRANSFORMERS:
            return SimpleNamespace(config=OfficialSettings)
        if not names.is_path(name):
            # The names differ by a word and mean other things, so only a slip is corrected.
            hint = suggest(name, {*TRANSFORMERS, *names.TRANSFORMERS}, likeness=0.93)
            raise ValueError(f"`{name}` is not a type we know. {hint} {_BY_PATH}")
        try:
            custom.load(name)
        except custom.ForOfficialClient:
            return SimpleNamespace(config=OfficialSettings)
        return SimpleNamespace(config=RootModel[dict[str, Any]])

    @property
    def is_official(self) -> bool:
        """Tells whether this transformer runs as the official client's code."""
        return isinstance(self.config, OfficialSettings)

    @property
    def official_block(self) -> Json:
        return {"type": self.type, "config": self.config.root}


class ConnectorTransformerChoice(TransformerChoice):
    """A choice in a recipe whose connector's environment may have a class that ours lacks."""

    @classmethod
    def find(cls, name: str) -> Any:
        try:
            return super().find(name)
        except custom.NotFound:
            return SimpleNamespace(config=OfficialSettings)


class PackagedTransformerChoice(ConnectorTransformerChoice):
    """A choice in a recipe that names packages, which may register short names of their own."""

    @classmethod
    def find(cls, name: str) -> Any:
        known = names.TRANSFORMERS.union(TRANSFORMERS)
        if name not in known and names.may_be_registered(name, known):
            return SimpleNamespace(config=OfficialSettings)
        return super().find(name)


def transform(
    choices: Sequence[TransformerChoice], batches: Iterator[Batch], context: SourceContext
) -> Generator[Batch, None, None]:
    """Passes the batches through each transformer in turn, and keeps their positions and flags.

    A batch that waits for the run to finish ends the transformers' input, so that they hand on
    what they held back. The source is resumed once all of that is delivered.
    """
    ended, given = False, Batch()

    def up_to_last() -> Iterator[Batch]:
        nonlocal ended, given
        for batch in batches:
            ended = batch.wait_for == "run finished"
            given = batch if batch.records else given
            yield replace(batch, wait_for=None) if ended else batch
            if ended:
                return

    with ExitStack() as stages:
        for batch in _chained(choices, up_to_last(), context, stages):
            if choices and batch.refused:
                refused = [it for refusal in batch.refused for it in _as_read(refusal, given)]
                yield replace(batch, refused=refused)
            else:
                yield batch
    if ended:
        yield Batch(wait_for="run finished")
        yield from batches


def _as_read(refusal: Refusal, given: Batch) -> list[Refusal]:
    """A timeseries value cannot be read again, so its letter keeps it as the source gave it."""
    failed, reason = refusal
    is_from_event = is_event(failed) or failed.source_key[1] in TIMESERIES
    if not (is_from_event and reason.startswith(TRANSFORMER_FAILED)):
        return [refusal]
    of_key = [record for record in given.records if record.key == failed.source_key]
    same = [record for record in of_key if event_id(record) == event_id(failed)]
    return [Refusal(record, reason) for record in same or of_key] or [refusal]


def _with_patches_noted(batch: Batch) -> Batch:
    keys = {record.key for record in batch.records if record.change_type == "PATCH"}
    return replace(batch, source_patches=keys) if keys else batch


def _chained(
    choices: Sequence[TransformerChoice],
    batches: Iterator[Batch],
    context: SourceContext,
    stages: ExitStack,
) -> Iterator[Batch]:
    patches = False
    if choices:
        batches = map(_with_patches_noted, batches)
    for is_official, group in groupby(choices, lambda choice: choice.is_official):
        if is_official:  # Neighbours share a process.
            from metadata_assets.transformers import official

            blocks = [choice.official_block for choice in group]
            batches = stages.enter_context(closing(official.applied(blocks, batches, context)))
            continue
        for choice in group:
            if isinstance(choice.config, TransformerConfig):
                batches = choice.config.apply(batches, context)
                patches |= choice.config.patches
            else:
                batches = custom.applied(choice.type, choice.config.root, batches)
    if not (server := context.target_api):
        return batches
    if choices:
        batches = with_stored_roles(batches, server, context.report)
    if patches:
        batches = merged(batches, server)
    return keeping_other_domains(batches, server, context.report)


def overwritten_aspects(choices: Sequence[TransformerChoice]) -> set[str]:
    """Names the aspects for which a transformer states `semantics: OVERWRITE`."""
    found = set[str]()
    for choice in choices:
        if isinstance(choice.config, TransformerConfig):
            found.update(filter(None, [choice.config.overwrites]))
        elif str(choice.config.root.get("semantics")).upper() == "OVERWRITE":
            # An official transformer's name says what it adds, as in `extract_dataset_tags`.
            name = choice.type.rpartition(".")[2].lower()
            found.update([aspect for word, aspect in _NAMED.items() if word in name][:1])
    return found


def source_urns(choices: Sequence[TransformerChoice]) -> Callable[[str], list[str]]:
    """Returns a function that lists the URNs which built-in transformers turn into a given one."""
    configs = [it.config for it in reversed(choices) if isinstance(it.config, TransformerConfig)]
    inverses = [config.source_urns() for config in configs]

    def find(urn: str) -> list[str]:
        found = [urn]
        for inverse in inverses:
            found = [earlier for name in found for earlier in inverse(name)]
        return found

    return find
