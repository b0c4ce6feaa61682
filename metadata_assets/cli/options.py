"""Arguments that several commands share."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.common.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.recipe.loader import Pipeline
    from metadata_assets.sources.base import Window


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("give a time such as 2025-03-01 or 2025-03-01T12:00Z") from None


RecipeFile = Annotated[Path, typer.Argument(metavar="RECIPE", help="A YAML, JSON or TOML recipe.")]
Start = Annotated[
    datetime | None,
    typer.Option("--from", parser=moment, metavar="TIME", help="A window's start; UTC by default."),
]
End = Annotated[
    datetime | None,
    typer.Option("--to", parser=moment, metavar="TIME", help="Its end, which is left out."),
]
ReportFile = Annotated[
    Path | None, typer.Option("--report-to", metavar="FILE", help="Write the report as JSON.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def window_of(
    pipeline: "Pipeline", start: datetime | None, end: datetime | None
) -> "Window | None":
    from metadata_assets.sources.base import Window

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
