"""The net effect of kept changes on each aspect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple, get_args

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal, entity_key, is_event, is_removed
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.changes import wording
from metadata_assets.engine.changes.wording import Danger
from metadata_assets.engine.delivery.effects import is_unchanged
from metadata_assets.state.changes import AspectChange

Effect = Literal["created", "changed", "unchanged", "removed"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)


class Group(NamedTuple):
    entity_type: str
    aspect: str


@dataclass(frozen=True)
class Item:
    """What becomes of one aspect. That of a key aspect stands for its entity."""

    urn: str
    aspect: str
    effect: Effect
    before: bytes | None
    after: bytes | None

    @property
    def group(self) -> Group:
        return Group(entity_type(self.urn), self.aspect)

    @property
    def is_entity(self) -> bool:
        return (self.urn, self.aspect) == entity_key(self.urn)

    @property
    def is_soft_deletion(self) -> bool:
        return self.effect == "removed" and self.after is not None

    @cached_property
    def values(self) -> tuple[Json, Json]:
        return wording.parsed(self.before), wording.parsed(self.after)

    def lines(self) -> list[str]:
        return wording.lines(*self.values)

    def dangers(self) -> list[Danger]:
        if self.effect == "created":
            return []
        if self.is_entity or self.is_soft_deletion:
            return [Danger(wording.HARD_DELETED if self.is_entity else wording.SOFT_DELETED, "")]
        return list(wording.dangers(self.aspect, *self.values))

    def to_json(self) -> Json:
        before, after = self.values
        return {
            "urn": self.urn,
            "aspect": self.aspect,
            "effect": self.effect,
            "differences": self.lines(),
            "dangers": [danger._asdict() for danger in self.dangers()],
            "before": None if self.before is None else before,
            "after": None if self.after is None else after,
        }


def net_effects(changes: Sequence[AspectChange], *, server: bool) -> Iterator[Item]:
    """Sums up one entity's changes. An aspect that ends as it began gives no item."""
    by_aspect = {name: list(steps) for name, steps in groupby(changes, lambda it: it.aspect)}
    urn, key_aspect = entity_key(changes[0].urn)
    existed = key_aspect not in by_aspect or by_aspect[key_aspect][0].before is not None
    for aspect, steps in by_aspect.items():
        before, after = steps[0].before, steps[-1].after
        if is_event(Proposal(urn, aspect, after or b"")):
            continue
        if aspect == key_aspect and (before is None) == (after is None):
            continue
        if len(steps) > 1 and is_unchanged((urn, aspect), before, after, server=server):
            continue
        effect: Effect = "removed" if after is None else "created" if before is None else "changed"
        if aspect == "status" and existed and hides(after) and not hides(before):
            effect = "removed"
        yield Item(urn, aspect, effect, before, after)


def hides(status: bytes | None) -> bool:
    return is_removed(Proposal("", "status", status or b"{}"))
