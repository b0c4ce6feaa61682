"""What the transformers that add to an aspect have in common."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec.structs import replace
from pydantic import Field

from metadata_assets.config.base import AnyCase, Config, Regex, suggest
from metadata_assets.model import aspects, urn
from metadata_assets.model.patch import operations, path_steps
from metadata_assets.model.proposal import Batch, Proposal
from metadata_assets.sources.base import Scan
from metadata_assets.transformers.base import TransformerConfig, changed
from metadata_assets.transformers.edit import Edit, edited, prefixes, scratch_database
from metadata_assets.transformers.shapes import Shape

T = TypeVar("T")
Things = Callable[[str], Any]
"""What to add to the entity with this URN."""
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


class Adding(TransformerConfig):
    SHAPE: ClassVar[Shape]

    replace_existing: bool = False
    """Discard what the source gives for the aspect."""
    semantics: Annotated[Literal["OVERWRITE", "PATCH"], AnyCase] = "OVERWRITE"
    """`OVERWRITE` replaces the target's aspect. `PATCH` adds to it, and keeps people's edits."""

    @property
    def concerned(self) -> Collection[str]:
        """The entity types to add to."""
        return ("dataset",)

    @property
    def also_containers(self) -> bool:
        return False

    @property
    def patches(self) -> bool:
        return self.semantics == "PATCH" or self.also_containers

    def warnings(self) -> Iterable[str]:
        for kind in self.concerned:
            if kind not in _STANDARD_TYPES:  # No error, since a custom model may have it.
                yield (
                    f"entity_types: `{kind}` is not a standard type with owners or domains. "
                    f"{suggest(kind, _STANDARD_TYPES)}"
                )

    def things(self, scan: Scan) -> Things:
        raise NotImplementedError

    def apply(self, batches: Iterator[Batch], scan: Scan) -> Iterator[Batch]:
        things = self.things(scan)

        def create(name: str) -> Proposal | None:
            if not (new := things(name)):
                return None
            if self.semantics == "PATCH":
                return self._patch(name, new)
            return Proposal.of(name, self.SHAPE.aspect, self._only(new))

        def change(record: Proposal) -> list[Proposal]:
            return self._changed(record, things(record.urn))

        batches = edited(Edit(self.SHAPE.aspect, self.concerned, change, create), batches, scan)
        return self._to_containers(batches, things) if self.also_containers else batches

    def _changed(self, record: Proposal, new: Any) -> list[Proposal]:
        shape = self.SHAPE
        if record.change_type == "PATCH":  # A whole value after it would undo the source's patch.
            kept = self._without_things(record) if self.replace_existing else [record]
            return [*kept, self._patch(record.urn, new)] if new else kept
        if not (new or self.replace_existing or self.semantics == "PATCH"):
            return [record]
        before = record.json()
        after = shape.added(shape.emptied(before) if self.replace_existing else before, new)
        if self.semantics == "PATCH" and record.change_type not in ("CREATE", "CREATE_ENTITY"):
            patch = shape.patch(after)
            return [replace(record.with_value(patch), change_type="PATCH")] if patch else []
        return [record if after == before else record.with_value(after)]

    def _without_things(self, record: Proposal) -> list[Proposal]:
        """What a patch does to the aspect's other fields, if anything."""
        patch = record.json()
        steps = operations(patch)
        kept = [step for step in steps if path_steps(step["path"])[0] not in self.SHAPE.fields]
        if kept == steps:
            return [record]
        steps[:] = kept
        return [record.with_value(patch)] if kept else []

    def _only(self, new: Any) -> aspects.Json:
        return self.SHAPE.added(self.SHAPE.emptied({}), new)

    def _patch(self, name: str, new: Any) -> Proposal:
        value = aspects.dumps(self.SHAPE.patch(self._only(new)))
        return Proposal(name, self.SHAPE.aspect, value, change_type="PATCH")

    def _to_containers(self, batches: Iterator[Batch], things: Things) -> Iterator[Batch]:
        """Always as patches, since each of a container's entities has its own to add."""
        starts = prefixes(self.concerned)

        def change(record: Proposal) -> Iterator[Proposal]:
            yield record
            if record.change_type == "PATCH":
                return
            if record.aspect == self.SHAPE.aspect and record.entity_type == "container":
                # The container's own value has just replaced what its entities gave it.
                yield from (self._patch(record.urn, new) for new in given.to(record.urn))
            is_path = record.aspect == "browsePathsV2" and record.change_type != "DELETE"
            if is_path and record.urn.startswith(starts) and (new := things(record.urn)):
                for name in [step.get("urn", "") for step in record.json()["path"]]:
                    if urn.entity_type(name) == "container" and given.add(name, new):
                        yield self._patch(name, new)

        with closing(_Given()) as given:
            yield from (changed(batch, change) for batch in batches)


class _Given:
    """What each container has been given. It spills to disk."""

    def __init__(self) -> None:
        self._db = scratch_database(
            "CREATE TABLE given (container BLOB, things BLOB, UNIQUE (container, things))"
        )

    def add(self, container: str, things: Any) -> bool:
        """Whether these are new to it."""
        row = aspects.dumps(container), aspects.dumps(things)
        return bool(self._db.execute("INSERT OR IGNORE INTO given VALUES (?, ?)", row).rowcount)

    def to(self, container: str) -> list[Any]:
        query = "SELECT things FROM given WHERE container = ? ORDER BY rowid"
        rows = self._db.execute(query, [aspects.dumps(container)])
        return [aspects.loads(things) for (things,) in rows]

    def close(self) -> None:
        self._db.close()
