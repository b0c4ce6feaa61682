"""A plan as lines of text, with what is dangerous first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from metadata_assets.core.model.changes import Changes
from metadata_assets.core.model.report import REMOVALS
from metadata_assets.engine.changes import wording
from metadata_assets.engine.changes.items import EFFECTS
from metadata_assets.engine.changes.plan import NAMED_DANGERS, Plan

LEFT = "aspects_changed_since"
_LINES_PER_EXAMPLE = 8


def danger_lines(plan: Plan) -> Iterator[str]:
    for kind in filter(plan.danger_counts.get, wording.DANGERS):
        count, named = plan.danger_counts[kind], plan.named_dangers[kind]
        yield f"{kind.capitalize()}: {count:,}"
        yield from (f"  {name} of {urn}" if name else f"  {urn}" for urn, name in named)
        yield from _more(count - len(named), "  ")
    if needs_advice(plan):
        yield plan.advice


def reach_lines(plan: Plan) -> Iterator[str]:
    """Lists the breaking changes that reach something, or may. `danger_lines` has the others."""
    breaking = [
        it
        for it in plan.summary.breaking
        if it.reach and (it.reach.dependents or it.reach.cut_short)
    ]
    if breaking:
        yield "What the breaking changes reach:"
        reaching = Changes(breaking=breaking, breaking_counts=Counter(it.kind for it in breaking))
        yield from (f"  {line}" for line in reaching.breaking_lines(NAMED_DANGERS))


def summary_lines(plan: Plan) -> Iterator[str]:
    if plan.summary:
        yield f"Changes: {plan.summary.sentence}."


def held_lines(plan: Plan) -> Iterator[str]:
    if held := plan.held:
        yield f"Removals that wait for `run --force`: {len(held):,}"
    for it in held:
        aspect = f"{it['aspect']} of " if it["aspect"] else ""
        yield f"  {aspect}{it['urn']} ({it['removal']} deletion)"


def needs_advice(plan: Plan) -> bool:
    return (
        bool(plan.advice)
        and not plan.is_undo
        and any(plan.danger_counts[kind] for kind in wording.LOSSES)
    )


def count_lines(plan: Plan) -> Iterator[str]:
    rows = [
        (f"{group.entity_type} {group.aspect}", *(f"{counts[it]:,}" for it in EFFECTS))
        for group, counts in sorted(plan.aspects.items())
    ]
    yield from _aligned([("", *EFFECTS), *rows]) if rows else ()


def example_lines(plan: Plan) -> Iterator[str]:
    for (group, effect), examples in sorted(plan.examples.items()):
        count = plan.aspects[group][effect]
        yield f"{group.entity_type} {group.aspect}, {effect}:"
        for urn, lines in examples:
            yield f"  {urn}"
            yield from (f"    {line}" for line in lines[:_LINES_PER_EXAMPLE])
            yield from _more(len(lines) - _LINES_PER_EXAMPLE, "    ")
        yield from _more(count - len(examples), "  ")


def conclusion(plan: Plan) -> str:
    """Sums the plan up. It repeats the dangers, which a long plan scrolls out of sight."""
    totals, sentences = plan.totals, list[str]()
    faults = [
        it for it in plan.report.problems if it.severity == "failure" and it.check != REMOVALS
    ]
    if is_incomplete := bool(faults) and not plan.is_undo:
        sentences.append("The plan is incomplete, since some of the source gave errors.")
    if plan.has_changes or is_incomplete or plan.held:
        sentences.append(
            f"Aspects: {totals['created']:,} to create, {totals['changed']:,} to change, "
            f"{totals['removed']:,} to remove, {totals['unchanged']:,} left as they are."
        )
    else:
        sentences.append(f"No changes. Aspects left as they are: {totals['unchanged']:,}.")
    if plan.entities:
        created, removed = (
            sum(it[effect] for it in plan.entities.values()) for effect in ("created", "removed")
        )
        sentences.append(f"Entities: {created:,} to create, {removed:,} to remove.")
    if plan.timeseries_values:
        sentences.append(f"Timeseries values to add: {plan.timeseries_values:,}.")
    for kind in filter(plan.danger_counts.get, wording.DANGERS):
        sentences.append(f"{kind.capitalize()}: {plan.danger_counts[kind]:,}.")
    if held := plan.held:
        sentences.append(f"Removals held: {len(held):,}.")
    if left := plan.report.source.get(LEFT):
        sentences.append(f"Aspects that stay, since they differ from the run's: {left:,}.")
    return " ".join(sentences)


def _more(count: int, indent: str) -> list[str]:
    return [f"{indent}and {count:,} more"] if count > 0 else []


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *numbers in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)])
