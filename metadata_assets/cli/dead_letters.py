"""`metadata-assets dead-letters`."""

import json
from typing import Annotated

import typer

from metadata_assets.cli import output, report
from metadata_assets.cli.options import RecipeCommand, RecipeFile, ReportFile, Verbose
from metadata_assets.core.errors import UsageError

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
    from metadata_assets.engine import maintenance as state

    group, count = None, 0
    with state.opened(recipe) as run:
        for letter in state.letters(run, values=as_json):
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
    from metadata_assets.engine import maintenance as state

    with state.opened(recipe) as run:
        report.reserve(report_to)
        with report.keeping_error(run):
            state.retry_letters(run)
        result = run.report()
    report.conclude(result, run.pipeline, report_to, verbose)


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
    from metadata_assets.engine import maintenance as state

    if everything == bool(ids or reason):
        raise UsageError("Say which to drop: ids or URNs, --reason, or else --all.")
    with state.opened(recipe) as run:
        dropped = state.drop_letters(run, ids or (), reason)
    output.say(f"Dropped: {dropped:,}")
    raise typer.Exit(int(not dropped and not everything))
