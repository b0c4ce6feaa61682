"""`metadata-assets init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import output
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.clients.gms.config import ServerConfig

_NAMES_SHOWN = 5


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="By default this one.")] = Path(),
    from_datahub: Annotated[
        bool,
        typer.Option(
            "--from-datahub",
            help="Also write out the recipes of the UI of DATAHUB_GMS_URL, or of ~/.datahubenv.",
        ),
    ] = False,
) -> None:
    """Write a project file for a folder of recipes, and list the variables that they need."""
    from metadata_assets.recipe import from_ui, starting

    folder = folder.expanduser().resolve()
    server = _server(folder) if from_datahub else None
    sources = from_ui.read(server) if server else []
    if server and not sources:
        output.say(f"The UI of {server.identity} has no recipe that this token may read.", "yellow")
    try:
        done = starting.start(folder, sources, server.server if server else None)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    for path in done.written:
        output.say(f"Wrote {path}" + ". Keep it out of version control." * (path.name == ".env"))
    for path in done.kept:
        output.say(f"Left {path} as it is.")
    if done.entries_to_add:
        output.say(f"\nAdd these to its `pipelines`:\n\n{done.entries_to_add}", "yellow")
    for note in done.notes:
        output.say(note, "yellow")
    if needed := starting.needed_variables(folder):
        rows = [("VARIABLE", "SET", "NEEDED BY")]
        for name, (is_set, users) in needed.items():
            more = f" and {len(users) - _NAMES_SHOWN} more" * (len(users) > _NAMES_SHOWN)
            rows.append((name, "yes" if is_set else "no", ", ".join(users[:_NAMES_SHOWN]) + more))
        output.say()
        output.table(rows, ["yellow" if row[1] == "no" else None for row in rows])
    if not all(is_set for is_set, _ in needed.values()):
        hidden = " DataHub does not give out the values of its secrets." * bool(sources)
        output.say(f"\nSet the missing ones in {folder / '.env'}, or under `secrets`.{hidden}")
    if scheduled := [it.title for it in sources if "schedule" in it.entry]:
        output.say("\nOnce they run here, turn these schedules off in DataHub's UI:", "yellow")
        output.say("\n".join(f"  {title}" for title in scheduled))


def _server(folder: Path) -> "ServerConfig":
    from pydantic import ValidationError

    from metadata_assets.clients.gms.config import ServerConfig, default_server
    from metadata_assets.recipe.faults import line_for
    from metadata_assets.recipe.lookup import Variables

    Variables.of_folder(folder).export(())
    if not (block := default_server()):
        raise UsageError("--from-datahub: set DATAHUB_GMS_URL and DATAHUB_GMS_TOKEN.")
    try:
        return ServerConfig.model_validate(block)
    except ValidationError as error:
        raise UsageError(f"--from-datahub: {line_for(error.errors()[0])}") from None
