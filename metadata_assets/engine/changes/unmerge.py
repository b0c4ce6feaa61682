"""The merge, backwards: takes a run's elements out of a list, and puts back those it removed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from metadata_assets.core.model import aspects
from metadata_assets.core.model.elements import EDITABLE, Elements, elements_of, with_elements
from metadata_assets.state.changes import AspectChange


@dataclass
class Unmerged:
    """One aspect without a run's changes."""

    value: bytes
    elements: Elements
    has_shared: bool = False
    """An element of the run stays, since another pipeline supplies it too."""
    has_conflict: bool = False
    """An element does not come back, since someone has chosen another in its place."""


def reversed_steps(
    steps: Sequence[AspectChange], now: bytes, theirs: Collection[str], *, was_complete: bool
) -> Unmerged:
    """Goes step by step, since someone may have written between two of them.

    `theirs` is what other pipelines supply. Raises ValueError for a value of the wrong shape.
    """
    aspect = steps[0].aspect
    result = Unmerged(now, elements_of(aspect, now))
    steps = _stored_steps(steps)
    for step in reversed(_joined(steps) if was_complete else steps):
        before, after = elements_of(aspect, step.before), elements_of(aspect, step.after)
        added = (after.keys() - before.keys()) & result.elements.keys()
        result.has_shared |= any(name in theirs for name in added)
        kept = {
            name: before.get(name, element) if element == after.get(name) else element
            for name, element in result.elements.items()
            if name not in added or name in theirs
        }
        taken = {element.slot for name, element in kept.items() if name not in before} - {None}
        for name in before.keys() - after.keys() - kept.keys():
            if before[name].slot in taken:
                result.has_conflict = True
            else:
                kept[name] = before[name]
        result.elements = {name: kept[name] for name in (*before, *kept) if name in kept}
        value = _with_earlier_fields(step, result.value)
        result.value = with_elements(aspect, value, result.elements, step.before)
    return result


def _joined(steps: Sequence[AspectChange]) -> list[AspectChange]:
    """Joins writes with no edit between them. What one added and the next removed is not ours."""
    found = [steps[0]]
    for step in steps[1:]:
        values = (found[-1].after, step.before)
        left, met = (elements_of(step.aspect, it).keys() for it in values)
        if left == met:
            found[-1] = step._replace(before=found[-1].before)
        else:
            found.append(step)
    return found


def _stored_steps(steps: Sequence[AspectChange]) -> list[AspectChange]:
    """Leaves out each write whose condition failed. The next one found none of what it added."""
    stored = list[AspectChange]()
    for step, following in pairwise(steps):
        values = (step.before, step.after, following.before)
        before, after, found = (elements_of(step.aspect, it).keys() for it in values)
        if not (added := after - before) or added & found:
            stored.append(step)
    return [*stored, steps[-1]]


def _with_earlier_fields(step: AspectChange, now: bytes) -> bytes:
    """Restores the fields beside the lists, such as a chart's title, unless they changed since."""
    if step.before is None or step.after is None:
        return now
    before, after, value = map(aspects.loads, (step.before, step.after, now))
    for name in {*before, *after} - EDITABLE[step.aspect].keys():
        if value.get(name) == after.get(name):
            if name in before:
                value[name] = before[name]
            else:
                value.pop(name, None)
    return aspects.dumps(value)
