"""The `metadata-assets` command. Commands import what they need, which keeps `--help` quick."""

import os
import sys
import traceback
from typing import Annotated

import typer

from metadata_assets.cli import (
    catalog,
    changes,
    connectors,
    dead_letters,
    demo,
    follow,
    output,
    plan,
    project,
    run,
    state,
    status,
)
from metadata_assets.cli.options import RecipeCommand, add_debug_option, is_debugging
from metadata_assets.cli.startup import prepare_process
from metadata_assets.core.errors import Error, UsageError, describe
from metadata_assets.core.redaction import redact

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help would give each flag the type `<bool>`.
    context_settings={"max_content_width": 100, "help_option_names": ["--help", "-h"]},
)
app.command()(demo.demo)
app.command()(project.init)
app.command()(demo.ui)
for command in (
    run.check,
    plan.plan,
    run.run,
    follow.follow,
    run.verify,
    plan.undo,
    status.status,
    changes.changes,
):
    app.command(cls=RecipeCommand)(command)
app.add_typer(state.app, name="state")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(connectors.app, name="connectors")
app.add_typer(catalog.app, name="catalog")
for group in (app, state.app, dead_letters.app, connectors.app, catalog.app):
    for info in group.registered_commands:  # Typer would cut a long summary short.
        info.short_help = info.callback.__doc__


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("metadata-assets"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """DataHub metadata ingestion as Dagster assets.

    Exit 0: all was delivered. Exit 1: something was not. Exit 2: the recipe or command is wrong.
    """


def main() -> None:
    prepare_process()
    command = typer.main.get_command(app)
    add_debug_option(command)
    try:
        with output.showing_log(debug=False):
            command(prog_name="metadata-assets")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if debug := is_debugging():
            output.say(redact(traceback.format_exc()), error=True)
        hint = "" if debug or isinstance(error, Error) else "\nAdd --debug to see where."
        output.say(f"Error: {describe(error)}{hint}", "red", error=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
