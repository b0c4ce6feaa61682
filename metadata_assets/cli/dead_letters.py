"""`metadata-assets dead-letters`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import checks, output, report
from metadata_assets.cli.options import RecipeCommand, RecipeFile, ReportFile, Verbose
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport
    from metadata_assets.recipe.loader import Pipeline

app = typer.Typer(
    help="See, retry or drop the records that could not be delivered.", no_args_is_help=True
)


@app.command("list", cls=RecipeCommand)
def list_(
    recipe: RecipeFile,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each with its value, as JSON Lines.")
    ] = False,
) -> None:
    """Show the dead letters, grouped by reason."""
    from metadata_assets.engine import maintenance
    from metadata_assets.engine.last_start import opened_where_it_ran

    group, count = None, 0
    with opened_where_it_ran(recipe) as run:
        for letter in maintenance.letters(run, values=as_json):
            count += 1
            if as_json:
                print(json.dumps(letter))
                continue
            if letter["reason_group"] != group:
                group = letter["reason_group"]
                output.say(letter["reason"], "yellow")
            output.say(f"  {letter['id']}  {letter['aspect']}  {letter['urn']}")
    if not as_json:
        output.say(f"Dead letters: {count:,}")


@app.command(cls=RecipeCommand)
def retry(recipe: RecipeFile, report_to: ReportFile = None, verbose: Verbose = False) -> None:
    """Send the dead letters again now, at the source's current value."""
    from metadata_assets.engine.last_start import opened_where_it_ran
    from metadata_assets.engine.run import Run

    def work(pipeline: "Pipeline") -> "RunReport":
        with opened_where_it_ran(pipeline) as context, checks.kept_true(context):
            return report.executed(Run.retry(context))

    report.perform(recipe, "retry", work, report_to, verbose)


@app.command(cls=RecipeCommand)
def drop(
    recipe: RecipeFile,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Ids from `list`, or URNs.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Those whose reason has this text.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of them.")] = False,
) -> None:
    """Give up on dead letters. They are sent again only if they change at the source."""
    from metadata_assets.engine import maintenance
    from metadata_assets.engine.last_start import opened_where_it_ran

    if everything == bool(ids or reason):
        raise UsageError("Say which to drop: ids or URNs, --reason, or else --all.")
    with opened_where_it_ran(recipe) as run, checks.kept_true(run):
        dropped = maintenance.drop_letters(run, ids or (), reason)
    output.say(f"Dropped: {dropped:,}")
    raise typer.Exit(int(not dropped and not everything))
