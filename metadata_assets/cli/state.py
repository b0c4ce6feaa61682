"""`metadata-assets state`."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metadata_assets.cli import options, output
from metadata_assets.cli.options import AsJson, RecipeCommand, RecipeFile
from metadata_assets.core.redaction import redact_all

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport

app = typer.Typer(help="See or change what a pipeline remembers.", no_args_is_help=True)


@app.command(cls=RecipeCommand)
def show(
    recipe: RecipeFile,
    runs: Annotated[
        int, typer.Option(min=0, max=1000, metavar="NUMBER", help="How many past runs.")
    ] = 10,
    as_json: AsJson = False,
) -> None:
    """Show each stream's position and lag, the last proof, and the last runs."""
    from metadata_assets.engine import maintenance
    from metadata_assets.engine.health import health
    from metadata_assets.engine.last_start import opened_where_it_ran
    from metadata_assets.engine.verify.step import can_be_verified

    with opened_where_it_ran(recipe) as run:
        doubts = [it.cause for it in health(run).concerns if it.kind == "unverified"]
        summary, reports = maintenance.describe(run), run.state.runs.latest(runs)
        elsewhere = maintenance.kept_elsewhere(run)
    if as_json:
        return output.as_json(redact_all(summary) | {"runs": [it.to_json() for it in reports]})
    for checkpoint in summary["checkpoints"]:
        _show_checkpoint(checkpoint)
    if elsewhere:
        output.say(elsewhere)
    elif not summary["checkpoints"]:
        output.say("No checkpoint: the next run starts at the beginning.")
    output.say(f"Dead letters: {summary['dead_letters']:,}")
    if can_be_verified(run.pipeline):
        _show_proof(proof := summary["last_proof"])
        if doubts and (not proof or proof["passed"]):
            output.say(f"  {doubts[0]}", "red")
    return _show_runs(reports)


def _show_proof(proof: dict[str, Any] | None) -> None:
    if not proof:
        return output.say("Last proof: none. Caught up is not equal: only `verify` shows that.")
    when = f"{datetime.fromisoformat(proof['time']):%Y-%m-%d %H:%M:%S} UTC"
    colour = "green" if proof["passed"] else "red"
    return output.say(f"Last proof: {proof['result']}, as of {when}\n  {proof['summary']}", colour)


def _show_checkpoint(checkpoint: dict[str, Any]) -> None:
    from datetime import timedelta

    unused = "" if checkpoint["in_use"] else ", not used: made for another source or target"
    output.say(f"{checkpoint['stream']} ({checkpoint['name']}{unused})", "cyan")
    output.say(f"  from {checkpoint['source']}\n  to {checkpoint['target']}")
    for name, value in checkpoint["position"].items():
        output.say(f"  {name}: {value}")
    if checkpoint["caught_up_to"]:
        lag = timedelta(seconds=checkpoint["lag_seconds"])
        output.say(f"  lag: {lag} (caught up to {checkpoint['caught_up_to']})")


def _show_runs(runs: list["RunReport"]) -> None:
    import yaml

    for run, earlier in zip(runs, [*runs[1:], None], strict=False):
        when = f"{run.stop_time:%Y-%m-%d %H:%M:%S}"
        output.say(
            f"{when} UTC  {run.kind:8} {run.outcome:10} {run.written:>11,} written  {run.run_id}"
        )
        if not earlier or earlier.recipe != run.recipe:
            recipe = yaml.safe_dump(run.recipe, sort_keys=False, allow_unicode=True)
            output.say("  The recipe since then:\n    " + recipe.strip().replace("\n", "\n    "))


@app.command(cls=RecipeCommand)
def reset(
    recipe: RecipeFile,
    to: Annotated[
        datetime | None,
        typer.Option(
            parser=options.moment, metavar="TIME", help="Go on from here, such as a backfill's end."
        ),
    ] = None,
) -> None:
    """Make the next run start at the beginning. Dead letters and past runs stay."""
    from metadata_assets.engine import maintenance
    from metadata_assets.engine.context import opened

    with opened(recipe) as run:
        losses = maintenance.reset(run, to)
    for loss in losses:
        output.say(f"Left behind. {loss.words}")
    starts = f"The next run of {run.pipeline.name} starts at {to or 'the beginning'}."
    output.say(maintenance.kept_elsewhere(run) or starts)


@app.command(cls=RecipeCommand)
def move(
    recipe: RecipeFile,
    old: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="ADDRESS", help="Which old address, if there are several."),
    ] = None,
) -> None:
    """Carry the state over to a new address of the same source and target."""
    from metadata_assets.engine import move as moving
    from metadata_assets.engine.context import opened

    with opened(recipe) as run:
        moved = moving.move(run, old or ())
    output.say(f"Moved the state of {run.pipeline.name}.")
    for before, now in moved:
        output.say(f"  from {before}\n  to {now}")


@app.command("import", cls=RecipeCommand)
def import_(
    recipe: RecipeFile,
    file: Annotated[
        Path | None, typer.Option(help="The file of its `file` state provider, if it used one.")
    ] = None,
) -> None:
    """Go on from the checkpoint that `datahub ingest` left for this recipe."""
    from metadata_assets.engine import import_checkpoint
    from metadata_assets.engine.context import opened

    with opened(recipe) as run:
        if import_checkpoint.scans(run.pipeline):
            count = import_checkpoint.take_over_entities(run, file)
            output.say(f"Took over {count:,} entities. The next run removes those that are gone.")
            return
        starts = import_checkpoint.take_over(run, file)
    for stream, start in starts.items():
        output.say(f"{stream} starts at {start}.")
    output.say(
        "That client saves its checkpoint before it writes, so earlier records may be missing. "
        f"After the next run, find them with:\n"
        f"  metadata-assets verify {shlex.join(recipe.arguments)}"
    )
