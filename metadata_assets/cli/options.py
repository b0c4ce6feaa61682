"""Defines the arguments and options that several commands share."""

import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from metadata_assets.cli import output
from metadata_assets.core import environment
from metadata_assets.core.errors import UsageError
from metadata_assets.recipe.address import RecipeAddress

if TYPE_CHECKING:
    from metadata_assets.core.model.results import Window
    from metadata_assets.recipe.loader import Pipeline


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("give a time such as 2025-03-01 or 2025-03-01T12:00Z") from None


def _option_of(declaration: Callable[..., None]) -> Any:
    """Builds the option that a function declares, so that it can be added to any command."""
    app = typer.Typer(add_completion=False)
    app.command()(declaration)
    return typer.main.get_command(app).params[0]


def _config(
    config: Annotated[
        list[str] | None,
        typer.Option("--config", "-c", metavar="RECIPE", help="The recipe, given as an option."),
    ] = None,
) -> None: ...


Select = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Only the pipelines whose names match, such as 'pg_*'."),
]


def _select(select: Select = None) -> None: ...


def _choose_environment(name: str | None) -> str | None:
    if name is not None:
        if not name.strip():  # A script's unset variable must not choose the default one.
            raise typer.BadParameter("give a name")
        os.environ[environment.VARIABLE] = name
    return environment.name()


Env = Annotated[
    str | None,
    typer.Option(
        "--env",
        metavar="NAME",
        callback=_choose_environment,
        help="Also read .env.NAME, and use that environment's own state.",
    ),
]


def _env(env: Env = None) -> None: ...


class RecipeCommand(TyperCommand):
    """A command whose first argument, the recipe, may also be given as `-c` or `--config`.

    It takes `--env`, and gives a single recipe to its function together with `--select`.
    """

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._adds_select = any(param.name == "recipe" for param in self.params)
        self.params += [_option_of(_select)] if self._adds_select else []
        self.params += _option_of(_env), _option_of(_config)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parses the options, and then the remaining words with the recipe in front of them."""
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        options = [param for param in self.params if param not in arguments]
        ctx.allow_extra_args = True
        words = TyperCommand(self.name, params=options).parse_args(ctx, args)
        ctx.allow_extra_args = False
        recipes = ctx.params.pop("config") or ()
        rest = TyperCommand(self.name, params=arguments).parse_args(ctx, ["--", *recipes, *words])
        del ctx.params["env"]
        if self._adds_select:
            select = tuple(ctx.params.pop("select") or ())
            ctx.params["recipe"] = ctx.params["recipe"]._replace(select=select)
        return rest


def _start_debugging(asked: bool) -> None:
    if asked:
        logging.getLogger("metadata_assets").setLevel(logging.DEBUG)
        output.show_connector_log(True)


def is_debugging() -> bool:
    return logging.getLogger("metadata_assets").level == logging.DEBUG


def _debug(
    debug: Annotated[
        bool,
        typer.Option(
            "--debug",
            callback=_start_debugging,
            expose_value=False,
            help="Show an error's traceback.",
        ),
    ] = False,
) -> None: ...


def add_debug_option(command: Any) -> None:
    """Adds `--debug` to a command and to all the commands under it."""
    command.params.append(_option_of(_debug))
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            add_debug_option(subcommand)


def _address(text: str) -> RecipeAddress:
    if not text:  # It would stand for the working directory.
        raise typer.BadParameter("give a recipe or a folder")
    return RecipeAddress(Path(text))


RecipeFile = Annotated[
    RecipeAddress,
    typer.Argument(
        metavar="RECIPE",
        parser=_address,
        help="A YAML, JSON or TOML file, a folder of them, or - for standard input.",
    ),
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
