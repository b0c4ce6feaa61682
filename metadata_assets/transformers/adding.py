"""What the transformers that add to an aspect have in common."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec.structs import replace
from pydantic import Field

from metadata_assets.model import aspects, urn
from metadata_assets.model.proposal import Batch, Proposal
from metadata_assets.recipe.config import AnyCase, Config, Regex
from metadata_assets.sources.base import Scan
from metadata_assets.transformers.base import TransformerConfig, changed
from metadata_assets.transformers.edit import Edit, edited, prefixes
from metadata_assets.transformers.shapes import Shape

T = TypeVar("T")
Things = Callable[[str], Any]
"""What to add to the entity with this URN."""
EntityTypes = Annotated[tuple[str, ...], Field(min_length=1)]

ASSETS = ("dataset", "dataJob", "dataFlow", "chart", "dashboard")
_REMEMBERED_CONTAINERS = 10_000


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

    def things(self, scan: Scan) -> Things:
        raise NotImplementedError

    def apply(self, batches: Iterator[Batch], scan: Scan) -> Iterator[Batch]:
        things = self.things(scan)
        if self.also_containers:
            batches = self._to_containers(batches, things)

        def create(name: str) -> Proposal | None:
            if not (new := things(name)):
                return None
            if self.semantics == "PATCH":
                return self._patch(name, new)
            return Proposal.of(name, self.SHAPE.aspect, self._only(new))

        def change(record: Proposal) -> list[Proposal]:
            return self._changed(record, things(record.urn))

        return edited(Edit(self.SHAPE.aspect, self.concerned, change, create), batches, scan)

    def _changed(self, record: Proposal, new: Any) -> list[Proposal]:
        shape = self.SHAPE
        if record.change_type == "PATCH":  # A whole value after it would undo the source's patch.
            return [record, self._patch(record.urn, new)] if new else [record]
        if not (new or self.replace_existing or self.semantics == "PATCH"):
            return [record]
        before = record.json()
        after = shape.added(shape.emptied(before) if self.replace_existing else before, new)
        if self.semantics == "PATCH" and record.change_type not in ("CREATE", "CREATE_ENTITY"):
            patch = shape.patch(after)
            return [replace(record.with_value(patch), change_type="PATCH")] if patch else []
        return [record if after == before else record.with_value(after)]

    def _only(self, new: Any) -> aspects.Json:
        return self.SHAPE.added(self.SHAPE.emptied({}), new)

    def _patch(self, name: str, new: Any) -> Proposal:
        value = aspects.dumps(self.SHAPE.patch(self._only(new)))
        return Proposal(name, self.SHAPE.aspect, value, change_type="PATCH")

    def _to_containers(self, batches: Iterator[Batch], things: Things) -> Iterator[Batch]:
        """Always as patches, since each of a container's entities has its own to add."""
        starts = prefixes(self.concerned)

        # A repeat gets the same generator back, which is spent.
        @lru_cache(_REMEMBERED_CONTAINERS)
        def unsent(container: str, new: bytes) -> Iterator[Proposal]:
            yield self._patch(container, aspects.loads(new))

        def change(record: Proposal) -> Iterator[Proposal]:
            yield record
            whole = record.change_type not in ("PATCH", "DELETE")
            if whole and record.urn.startswith(starts) and (new := things(record.urn)):
                for step in record.json()["path"]:
                    if urn.entity_type(step.get("urn", "")) == "container":
                        yield from unsent(step["urn"], aspects.dumps(new))

        return (changed(batch, change, only="browsePathsV2") for batch in batches)
