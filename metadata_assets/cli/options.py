"""Arguments that several commands share."""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from metadata_assets.cli import output
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.core.model.results import Window
    from metadata_assets.recipe.loader import Pipeline


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("give a time such as 2025-03-01 or 2025-03-01T12:00Z") from None


class RecipeCommand(TyperCommand):
    """Also takes its first argument, the recipe, as `datahub ingest` does: `-c` or `--config`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("-c", "--config", action="append", default=[])
        try:
            named, others = parser.parse_known_args(args)
        except argparse.ArgumentError:
            raise UsageError("-c or --config needs the path of a recipe after it.") from None
        return super().parse_args(ctx, [*named.config, *others])


RecipeFile = Annotated[
    Path,
    typer.Argument(metavar="RECIPE", help="A YAML, JSON or TOML file. Also as -c or --config."),
]
Start = Annotated[
    datetime | None,
    typer.Option(
        "--from",
        parser=moment,
        metavar="TIME",
        help="A window's start, such as 2025-03-01; UTC by default.",
    ),
]
End = Annotated[
    datetime | None,
    typer.Option(
        "--to", parser=moment, metavar="TIME", help="The window's end, which it does not include."
    ),
]
ReportFile = Annotated[
    Path | None, typer.Option("--report-to", metavar="FILE", help="Write the report as JSON.")
]
Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=output.show_connector_log,
        help="Also print each step's figures, and an official connector's log.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def window_of(
    pipeline: "Pipeline", start: datetime | None, end: datetime | None
) -> "Window | None":
    from metadata_assets.core.model.results import Window

    if not start and not end:
        return None
    if not start or not end:
        raise UsageError("A window needs both --from and --to.")
    if start >= end:
        raise UsageError("--from must be before --to. For one day, give the next day as --to.")
    if not any(stream.windowed for stream in pipeline.streams):
        raise UsageError(
            f"{pipeline.path} reads nothing that has a time. Leave out --from and --to."
        )
    return Window(start, end)
