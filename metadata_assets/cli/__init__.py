"""The `metadata-assets` command. Commands import what they need, which keeps `--help` quick."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

from metadata_assets.cli import (
    catalog,
    connectors,
    dead_letters,
    demo,
    follow,
    output,
    plan,
    run,
    state,
    status,
)
from metadata_assets.cli.options import RecipeCommand
from metadata_assets.core.errors import Error, UsageError, describe
from metadata_assets.core.redaction import redact

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Its help would give each flag the type `<bool>`.
    context_settings={"max_content_width": 100, "help_option_names": ["--help", "-h"]},
)
app.command()(demo.demo)
app.command()(demo.ui)
for command in (
    run.check,
    plan.plan,
    run.run,
    follow.follow,
    run.verify,
    plan.undo,
    status.status,
):
    app.command(cls=RecipeCommand)(command)
app.add_typer(state.app, name="state")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(connectors.app, name="connectors")
app.add_typer(catalog.app, name="catalog")
for group in (app, state.app, dead_letters.app, connectors.app, catalog.app):
    for info in group.registered_commands:  # A list of commands would cut it at the line's end.
        info.short_help = info.callback.__doc__


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("metadata-assets"))
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show an error's traceback.")] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """DataHub metadata ingestion as Dagster assets.

    Exit 0: all was delivered. Exit 1: something was not. Exit 2: the recipe or command is wrong.
    """


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = len(arguments) < len(sys.argv) - 1  # It may stand after the command too.
    gc.set_threshold(50_000)  # A page of records would otherwise start many collections.
    atexit.register(gc.freeze)
    sys.setswitchinterval(0.001)  # A thread that reads ahead waits this long after each packet.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with output.showing_log(debug):
            app(arguments, prog_name="metadata-assets")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if debug:
            output.say(redact(traceback.format_exc()), error=True)
        hint = "" if debug or isinstance(error, Error) else "\nAdd --debug to see where."
        output.say(f"Error: {describe(error)}{hint}", "red", error=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
