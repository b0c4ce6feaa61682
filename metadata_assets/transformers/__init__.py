"""The transformers a recipe can name, and the chain that applies them."""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from pydantic import RootModel

from metadata_assets.config.plugins import Choice
from metadata_assets.model.proposal import Batch
from metadata_assets.sources.base import Scan
from metadata_assets.transformers import custom
from metadata_assets.transformers.base import TransformerConfig
from metadata_assets.transformers.domain_patches import keeping_other_domains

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


class TransformerChoice(Choice):
    """A change to make to records on their way: a built-in name, or a class's dotted path."""

    TABLE = TRANSFORMERS

    @classmethod
    def find(cls, name: str) -> Any:
        if "." in name or ":" in name:
            custom.load(name)
            return SimpleNamespace(config=RootModel[dict[str, Any]])
        return SimpleNamespace(config=super().find(name))


def transform(
    choices: Sequence[TransformerChoice], batches: Iterator[Batch], scan: Scan
) -> Iterator[Batch]:
    """The batches after each transformer in turn, with their positions and flags kept."""
    patches = False
    for choice in choices:
        if isinstance(choice.config, TransformerConfig):
            batches = choice.config.apply(batches, scan)
            patches |= choice.config.patches
        else:
            batches = custom.applied(choice.type, choice.config.root, batches)
    if patches and scan.target_api:
        from metadata_assets.transformers.merge import merged

        batches = merged(batches, scan.target_api)
    return keeping_other_domains(batches, scan.target_api) if scan.target_api else batches


def source_urns(choices: Sequence[TransformerChoice]) -> Callable[[str], list[str]]:
    """A function that gives every URN which the built-in transformers turn into a given one."""
    configs = [it.config for it in reversed(choices) if isinstance(it.config, TransformerConfig)]
    inverses = [config.source_urns() for config in configs]

    def find(urn: str) -> list[str]:
        found = [urn]
        for inverse in inverses:
            found = [earlier for name in found for earlier in inverse(name)]
        return found

    return find
