"""`metadata-assets changes`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from metadata_assets.cli import output
from metadata_assets.cli.options import AsJson, RecipeFile, moment
from metadata_assets.cli.startup import gc_paused

_DEFAULT_SPAN = timedelta(days=7)


def changes(
    recipe: RecipeFile,
    since: Annotated[
        datetime | None,
        typer.Option(
            parser=moment,
            metavar="TIME",
            help="Such as 2025-03-01; UTC by default. Without it, the last seven days.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what past runs changed, with breaking changes and what they reach first."""
    with gc_paused():
        from metadata_assets.engine.changes import past

    since = since or datetime.now(UTC) - _DEFAULT_SPAN
    found = past.runs(recipe, since)
    if as_json:
        output.as_json([run.to_json() for run in found])
    elif found:
        if breaking := "\n".join(past.breaking_lines(found)):
            output.say(f"Breaking changes:\n{breaking}\n", "red")
        output.say("\n".join(["All changes:", *past.summary_lines(found)]))
    else:
        output.say(f"No change is recorded since {since:%Y-%m-%d %H:%M} UTC.")
