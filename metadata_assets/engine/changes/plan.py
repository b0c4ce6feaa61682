"""A plan: its counts, its dangers and a few examples in memory, and every change on disk."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple, get_args

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal, entity_key, is_event, is_removed
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.changes import wording
from metadata_assets.engine.changes.wording import Danger
from metadata_assets.engine.delivery.effects import is_unchanged
from metadata_assets.state.changes import AspectChange, KeptChanges

Effect = Literal["created", "changed", "unchanged", "removed"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)
HELD = "held"
EXAMPLES = 3
NAMED_DANGERS = 10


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
    def _values(self) -> tuple[Json, Json]:
        return wording.parsed(self.before), wording.parsed(self.after)

    def lines(self) -> list[str]:
        return wording.lines(*self._values)

    def dangers(self) -> list[Danger]:
        if self.effect == "created":
            return []
        if self.is_entity or self.is_soft_deletion:
            return [Danger(wording.HARD_DELETED if self.is_entity else wording.SOFT_DELETED, "")]
        return list(wording.dangers(self.aspect, *self._values))

    def to_json(self) -> Json:
        before, after = self._values
        return {
            "urn": self.urn,
            "aspect": self.aspect,
            "effect": self.effect,
            "differences": self.lines(),
            "dangers": [danger._asdict() for danger in self.dangers()],
            "before": None if self.before is None else before,
            "after": None if self.after is None else after,
        }


class Plan:
    """What would change in one place of the target. `items` works only while it is open."""

    def __init__(
        self,
        kept: KeptChanges,
        target: AspectReader,
        sent: Mapping[Group, int],
        timeseries_values: int,
        report: Report,
    ) -> None:
        """`sent` counts the distinct keys that the records have or delete."""
        self._kept, self.target, self.report = kept, target, report
        self.timeseries_values, self.is_undo = timeseries_values, False
        self.advice = ""
        """How the recipe could keep what others have set."""
        self.aspects = defaultdict[Group, Counter[Effect]](Counter)
        self.entities = defaultdict[str, Counter[Effect]](Counter)
        """By entity type: those that are created, and those that are removed."""
        self.examples = defaultdict[tuple[Group, Effect], list[tuple[str, list[str]]]](list)
        """The URN and the differences of the first few."""
        self.danger_counts = Counter[str]()
        self.named_dangers = defaultdict[str, list[tuple[str, str]]](list)
        """By kind, the URN and the name of the first few."""
        for item in self.items():
            self._count(item)
        for group, count in sent.items():
            self.aspects[group]["unchanged"] = count - self.aspects[group].total()

    def _count(self, item: Item) -> None:
        if item.is_entity or item.is_soft_deletion:
            self.entities[item.group.entity_type][item.effect] += 1
        if not item.is_entity:
            self.aspects[item.group][item.effect] += 1
            if len(examples := self.examples[item.group, item.effect]) < EXAMPLES:
                examples.append((item.urn, item.lines()))
        for kind, name in item.dangers():
            self.danger_counts[kind] += 1
            if len(self.named_dangers[kind]) < NAMED_DANGERS:
                self.named_dangers[kind].append((item.urn, name))

    def items(self) -> Iterator[Item]:
        for page in self._kept.pages():
            for changes in page:
                yield from _net_effects(changes, server=self.target.is_server)

    @property
    def totals(self) -> Counter[Effect]:
        return sum(self.aspects.values(), Counter())

    @property
    def held(self) -> list[Json]:
        """The removals that a run would hold, each with its `urn`, `aspect` and `removal`."""
        return list(self.report.source.get(HELD, ()))

    @property
    def has_changes(self) -> bool:
        return bool(self.entities or self.examples)

    def to_json(self) -> Json:
        """Gives the public form, whose `changes` is an iterator."""
        return {
            "pipeline": self._kept.pipeline,
            "target": self.target.name,
            "has_changes": self.has_changes,
            "dangers": {kind: self.danger_counts[kind] for kind in wording.DANGERS},
            "totals": _each_effect(self.totals),
            "entities": [
                {"entity_type": name, "created": counts["created"], "removed": counts["removed"]}
                for name, counts in sorted(self.entities.items())
            ],
            "aspects": [
                group._asdict() | _each_effect(counts)
                for group, counts in sorted(self.aspects.items())
            ],
            "timeseries_values": self.timeseries_values,
            "held": self.held,
            "warnings": self.report.warnings,
            "failures": self.report.failures,
            "changes": (item.to_json() for item in self.items()),
        }


def plans_as_json(plans: Sequence[Plan]) -> Json:
    first, *forwarded = (plan.to_json() for plan in plans)
    has_changes = any(plan.has_changes for plan in plans)
    return first | {"has_changes": has_changes} | ({"forwarded": forwarded} if forwarded else {})


def _each_effect(counts: Counter[Effect]) -> Json:
    return {effect: counts[effect] for effect in EFFECTS}


def _net_effects(changes: Sequence[AspectChange], *, server: bool) -> Iterator[Item]:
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
        if aspect == "status" and existed and _hides(after) and not _hides(before):
            effect = "removed"
        yield Item(urn, aspect, effect, before, after)


def _hides(status: bytes | None) -> bool:
    return is_removed(Proposal("", "status", status or b"{}"))
