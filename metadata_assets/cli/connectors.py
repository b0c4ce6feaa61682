"""Defines the `metadata-assets connectors` commands."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from metadata_assets.cli import output
from metadata_assets.cli.options import RecipeCommand, Select

app = typer.Typer(help="Manage the environments that official code runs in.", no_args_is_help=True)


@app.command(cls=RecipeCommand)
def install(
    recipes: Annotated[
        list[Path], typer.Argument(metavar="RECIPE", help="Recipes, or folders of recipes.")
    ],
    select: Select = None,
) -> None:
    """Build the environments that these recipes need. Only `connector` needs its variables."""
    from metadata_assets.connectors import environments
    from metadata_assets.recipe.finder import Finder
    from metadata_assets.recipe.installing import connector_to_install, install_side_by_side
    from metadata_assets.recipe.members import selected

    members = selected(Finder().listing(recipes).members, select or ())
    connectors, compiled = [(it.path, connector_to_install(it)) for it in members], set[Path]()
    install_side_by_side(members)
    for path, connector in connectors:
        if not connector:
            output.say(f"{path.name}: all native")
        elif connector.config.python:
            output.say(f"{path.name}: nothing to install, since it names `connector.python`")
        else:
            with connector.config.interpreter(connector.source_type) as python:
                if python not in compiled:
                    environments.compile_modules(python)
                    compiled.add(python)
                output.say(f"{path.name}: {python}")


@app.command("list")
def list_() -> None:
    """Show each environment, with its requirements and when it was last used."""
    from metadata_assets.connectors import environments

    found = environments.built()
    for environment in found:
        size, used = environment.size / 1e6, environment.last_used
        output.say(f"{environment.path}  {size:,.0f} MB  used {used:%Y-%m-%d}", "cyan")
        output.say("\n".join(f"  {line}" for line in environment.requirements))
    if not found:
        output.say(f"There is no environment in {environments.folder()}.")


@app.command()
def prune(
    days: Annotated[
        int,
        typer.Option(min=0, max=36500, metavar="NUMBER", help="Keep those used in this many days."),
    ] = 30,
) -> None:
    """Remove the environments that were not used lately. One that is in use stays."""
    from metadata_assets.connectors import environments

    removed = environments.prune(datetime.now(UTC) - timedelta(days=days))
    for environment in removed:
        output.say(f"Removed {environment.path}")
    if not removed:
        output.say("Nothing to remove.")
