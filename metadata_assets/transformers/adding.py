"""What the transformers that add to an aspect have in common."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec.structs import replace
from pydantic import Field

from metadata_assets.core.config.base import AnyCase, Config, Regex, suggest
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.patch import operations, path_steps
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.scratch import scratch_database
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers.base import TransformerConfig, changed
from metadata_assets.transformers.edit import Edit, edited, prefixes
from metadata_assets.transformers.fields import ListField

T = TypeVar("T")
Additions = Callable[[str], Any]
"""Gives the items to add to the entity with this URN."""
EntityTypes = Annotated[tuple[str, ...], Field(min_length=1)]

ASSETS = ("dataset", "dataJob", "dataFlow", "chart", "dashboard")
# The types that can have owners or domains in DataHub's own model.
_STANDARD_TYPES = (
    *ASSETS,
    *("agentSkill", "aiAgent", "api", "application", "assertion", "businessAttribute"),
    *("container", "corpGroup", "dataHubIngestionSource", "dataPlatformInstance", "dataProcess"),
    *("dataProduct", "document", "domain", "erModelRelationship", "form", "glossaryNode"),
    *("glossaryTerm", "metric", "mlFeature", "mlFeatureTable", "mlModel", "mlModelDeployment"),
    *("mlModelGroup", "mlPrimaryKey", "notebook", "repository", "schemaField", "semanticModel"),
    *("service", "tag"),
)


class Rules(Config, Generic[T]):
    """Values for the entities whose URN matches."""

    rules: dict[Regex, tuple[T, ...]] = Field(default_factory=dict)
    """Each regular expression, matched from the start of the URN, with its values."""
    first_match_only: bool = True
    """Stop at the first rule that matches."""

    def values(self, name: str) -> list[T]:
        found: list[T] = []
        for rule, values in self._compiled:
            if rule.match(name):
                found += values
                if self.first_match_only:
                    break
        return found

    @property
    def all_values(self) -> list[T]:
        return [value for values in self.rules.values() for value in values]

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], tuple[T, ...]]]:
        return [(re.compile(rule), values) for rule, values in self.rules.items()]


class AddingTransformer(TransformerConfig):
    """Adds items to one field. A subclass names the field, and implements `additions`."""

    FIELD: ClassVar[ListField]

    replace_existing: bool = False
    """Discard what the source gives for the aspect."""
    semantics: Annotated[Literal["OVERWRITE", "PATCH"], AnyCase] = "OVERWRITE"
    """Stated, `OVERWRITE` replaces the target's aspect, people's edits included. `PATCH` only adds
    to it. Left out, a scan keeps people's edits and takes back what the recipe no longer gives."""

    @property
    def target_types(self) -> Collection[str]:
        """The entity types to add to."""
        return ("dataset",)

    @property
    def adds_to_containers(self) -> bool:
        return False

    @property
    def patches(self) -> bool:
        return self.semantics == "PATCH" or self.adds_to_containers

    @property
    def overwrites(self) -> str | None:
        is_stated = "semantics" in self.model_fields_set and self.semantics == "OVERWRITE"
        return self.FIELD.aspect if is_stated else None

    def warnings(self) -> Iterable[str]:
        for kind in self.target_types:
            if kind not in _STANDARD_TYPES:  # No error, since a custom model may have it.
                yield (
                    f"entity_types: `{kind}` is not a standard type with owners or domains. "
                    f"{suggest(kind, _STANDARD_TYPES)}"
                )

    def additions(self, context: SourceContext) -> Additions:
        raise NotImplementedError

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        additions = self.additions(context)

        def create(name: str) -> Proposal | None:
            if not (new := additions(name)):
                return None
            if self.semantics == "PATCH":
                return self._patch(name, new)
            return Proposal.of(name, self.FIELD.aspect, self._value_with_only(new))

        def change(record: Proposal) -> list[Proposal]:
            return self._changed(record, additions(record.urn))

        batches = edited(
            Edit(self.FIELD.aspect, self.target_types, change, create), batches, context
        )
        return self._to_containers(batches, additions) if self.adds_to_containers else batches

    def _changed(self, record: Proposal, new: Any) -> list[Proposal]:
        field = self.FIELD
        if record.change_type == "PATCH":  # A whole value after it would undo the source's patch.
            kept = self._without_our_field(record) if self.replace_existing else [record]
            return [*kept, self._patch(record.urn, new)] if new else kept
        if not (new or self.replace_existing or self.semantics == "PATCH"):
            return [record]
        before = record.json()
        after = field.added(field.emptied(before) if self.replace_existing else before, new)
        if self.semantics == "PATCH" and record.change_type not in ("CREATE", "CREATE_ENTITY"):
            patch = field.patch(after)
            return [replace(record.with_value(patch), change_type="PATCH")] if patch else []
        return [record if after == before else record.with_value(after)]

    def _without_our_field(self, record: Proposal) -> list[Proposal]:
        """Drops the patch's operations on our field, and the patch itself if no others are left."""
        patch = record.json()
        steps = operations(patch)
        kept = [step for step in steps if path_steps(step["path"])[0] not in self.FIELD.fields]
        if kept == steps:
            return [record]
        steps[:] = kept
        return [record.with_value(patch)] if kept else []

    def _value_with_only(self, new: Any) -> aspects.Json:
        return self.FIELD.added(self.FIELD.emptied({}), new)

    def _patch(self, name: str, new: Any) -> Proposal:
        value = aspects.dumps(self.FIELD.patch(self._value_with_only(new)))
        return Proposal(name, self.FIELD.aspect, value, change_type="PATCH")

    def _to_containers(self, batches: Iterator[Batch], additions: Additions) -> Iterator[Batch]:
        """Gives each entity's items to its containers too, as patches, so that they add up."""
        urn_prefixes = prefixes(self.target_types)

        def change(record: Proposal) -> Iterator[Proposal]:
            yield record
            if record.change_type == "PATCH":
                return
            if record.aspect == self.FIELD.aspect and record.entity_type == "container":
                # This value replaces the items that its entities added, so add them again.
                yield from (self._patch(record.urn, new) for new in given.items_of(record.urn))
            is_path = record.aspect == "browsePathsV2" and record.change_type != "DELETE"
            if is_path and record.urn.startswith(urn_prefixes) and (new := additions(record.urn)):
                for name in [step.get("urn", "") for step in record.json()["path"]]:
                    if urn.entity_type(name) == "container" and given.add(name, new):
                        yield self._patch(name, new)

        with closing(_ContainerItems()) as given:
            yield from (changed(batch, change) for batch in batches)


class _ContainerItems:
    """The items that were added to each container. They move to disk when there are many."""

    def __init__(self) -> None:
        self._db = scratch_database(
            "CREATE TABLE given (container BLOB, items BLOB, UNIQUE (container, items))"
        )

    def add(self, container: str, items: Any) -> bool:
        """Notes the items, and returns whether the container did not have them yet."""
        row = aspects.dumps(container), aspects.dumps(items)
        return bool(self._db.execute("INSERT OR IGNORE INTO given VALUES (?, ?)", row).rowcount)

    def items_of(self, container: str) -> list[Any]:
        query = "SELECT items FROM given WHERE container = ? ORDER BY rowid"
        rows = self._db.execute(query, [aspects.dumps(container)])
        return [aspects.loads(items) for (items,) in rows]

    def close(self) -> None:
        self._db.close()
