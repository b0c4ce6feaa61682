"""A plan: its counts, its dangers and a few examples in memory, and every change on disk."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.changes import Changes
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.engine.changes import reach, wording
from metadata_assets.engine.changes.items import EFFECTS, Effect, Group, Item, net_effects
from metadata_assets.engine.changes.summary import Tally
from metadata_assets.sinks.target import Target
from metadata_assets.state.changes import KeptChanges

HELD = "held"
EXAMPLES = 3
NAMED_DANGERS = 10


class Plan:
    """What would change in one place of the target. `items` works only while it is open."""

    def __init__(
        self,
        kept: KeptChanges,
        place: Target,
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
        self._place, self._tally = place, Tally()
        for items in self._items_by_entity():
            self._tally.add(items)
            for item in items:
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
        return (item for items in self._items_by_entity() for item in items)

    def _items_by_entity(self) -> Iterator[list[Item]]:
        for page in self._kept.pages():
            for changes in page:
                yield list(net_effects(changes, server=self.target.is_server))

    @cached_property
    def summary(self) -> Changes:
        """The changes in the user's terms, with what the breaking ones would reach."""
        return reach.looked_up(self._tally.changes, self._place)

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
            "summary": self.summary.to_json(),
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
