"""`metadata-assets status`."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from metadata_assets.cli import output
from metadata_assets.cli.options import AsJson, Select
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.engine.status import Status

_HEADINGS = ("PIPELINE", "LAST RUN", "LAG", "DEAD LETTERS", "LAST PROOF", "NEXT RUN")
_UNITS = {"d": 86_400, "h": 3600, "min": 60}

# By the end of its name, each gauge's help and its value, which is None where there is none.
_GAUGES: dict[str, tuple[str, Callable[["Status"], float | datetime | None]]] = {
    "needs_attention": ("1 if `status` exits 1 for it.", lambda it: bool(it.attention)),
    "broken": ("1 if its recipe cannot be loaded.", lambda it: it.outcome == "broken"),
    "running": ("1 while a run is under way.", lambda it: it.running),
    "last_run_succeeded": (
        "1 if the last run delivered everything.",
        lambda it: it.last_run and it.outcome == "succeeded",
    ),
    "last_run_timestamp_seconds": ("When the last run began.", lambda it: it.last_run),
    "lag_seconds": ("How far it is behind its source.", lambda it: it.lag_seconds),
    "dead_letters": ("Records that wait to be delivered.", lambda it: it.dead_letters),
    "removals_held": ("Removals that wait for approval.", lambda it: it.removals_held),
    "last_proof_passed": (
        "1 if the last verification passed.",
        lambda it: False if _is_unverified(it) else True if it.last_proof else None,
    ),
    "last_proof_timestamp_seconds": (
        "When the last verification began.",
        lambda it: it.last_proof.time if it.last_proof else None,
    ),
    "next_run_timestamp_seconds": ("When its schedule is next due.", lambda it: it.next_run),
}


def status(
    recipes: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RECIPE",
            help="Recipes or folders. By default those that `ui` takes.",
        ),
    ] = None,
    select: Select = None,
    as_json: AsJson = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print metrics for Prometheus.")
    ] = False,
    notify: Annotated[
        bool,
        typer.Option("--notify", help="Also send the notifications that are due, as for a kill."),
    ] = False,
) -> None:
    """Show how each pipeline is doing. Exit 1 if any needs attention."""
    import msgspec

    from metadata_assets.engine.status import statuses

    if as_json and prometheus:
        raise UsageError("Give --json or --prometheus, not both.")
    found = statuses(recipes or (), select or (), notifies=notify)
    if as_json:
        output.as_json(msgspec.to_builtins(found))
    elif prometheus:
        typer.echo(_exposition(found), nl=False)
    else:
        _show(found)
    raise typer.Exit(int(any(it.attention for it in found)))


def _show(found: Sequence["Status"]) -> None:
    rows = [_HEADINGS, *map(_row, found)]
    if not any(it.verifiable for it in found):
        rows = [(*row[:4], *row[5:]) for row in rows]
    output.table(rows, [None, *("red" if it.attention else None for it in found)])
    names = Counter(it.pipeline for it in found)
    for it in found:
        name = it.pipeline if names[it.pipeline] == 1 else f"{it.pipeline} ({it.recipe})"
        for concern in it.concerns:
            output.say(f"\n{name}: {concern.cause}", "yellow")
            output.say(f"  {concern.next_step}")


def _row(it: "Status") -> tuple[str, ...]:
    from metadata_assets.recipe.members import title

    proof, now = it.last_proof, datetime.now(UTC)

    def when(moment: datetime) -> str:
        seconds = (now - moment).total_seconds()
        return f"{_duration(seconds)} ago" if seconds >= 0 else f"in {_duration(-seconds)}"

    proved = f"{proof.result} {when(proof.time)}" if proof else "-"
    return (
        title(it.pipeline, it.recipe),
        f"{it.outcome} {when(it.last_run)}" if it.last_run else it.outcome,
        "-" if it.lag_seconds is None else _duration(it.lag_seconds),
        "-" if it.outcome == "broken" else f"{it.dead_letters:,}",
        "unfinished" if _is_unverified(it) and (not proof or proof.passed) else proved,
        "running" if it.running else when(it.next_run) if it.next_run else "-",
    )


def _is_unverified(it: "Status") -> bool:
    return any(concern.kind == "unverified" for concern in it.concerns)


def _duration(seconds: float) -> str:
    for unit, size in _UNITS.items():
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _exposition(found: Sequence["Status"]) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    from metadata_assets.engine.health import ConcernKind

    registry = CollectorRegistry()
    for name, (text, read) in _GAUGES.items():
        gauge = Gauge(f"metadata_assets_{name}", text, ["pipeline", "recipe"], registry=registry)
        for it in found:
            if (value := read(it)) is not None:
                number = value.timestamp() if isinstance(value, datetime) else value
                gauge.labels(it.pipeline, it.recipe).set(number)
    labels, text = ["pipeline", "recipe", "kind"], "Its concerns of one kind."
    gauge = Gauge("metadata_assets_concerns", text, labels, registry=registry)
    for it in found:
        counts = Counter(concern.kind for concern in it.concerns)
        for kind in get_args(ConcernKind):
            gauge.labels(it.pipeline, it.recipe, kind).set(counts[kind])
    return generate_latest(registry)
