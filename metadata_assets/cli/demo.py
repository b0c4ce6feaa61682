"""Defines the commands `demo` and `ui`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from metadata_assets.cli import output, report, summary
from metadata_assets.cli.options import Env, Verbose

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where Dagster listens.")]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="NUMBER", help="Its port.")]


def demo(
    with_ui: Annotated[bool, typer.Option("--ui", help="Then open Dagster.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 3000,
    verbose: Verbose = False,
) -> None:
    """Tour a copy, Flink lineage, a dropped column and an undo. It needs no server."""
    from metadata_assets import demo

    with demo.set_up() as prepared:
        for number, (title, pipeline, run) in enumerate(demo.tour(prepared), 1):
            output.say(f"{number}. {title}", "cyan")
            result = run(pipeline)
            has_failed = result.outcome != "succeeded"
            if verbose or has_failed:
                report.show(report.of_run(result, pipeline, verbose, next_steps=False))
            else:
                report.show(summary.in_brief(result, pipeline))
            if has_failed:
                raise typer.Exit(1)
        output.say(f"\n{demo.next_steps(prepared, with_ui=with_ui)}")
        if with_ui:
            _serve([prepared.recipes], host, port)


def ui(host: Host = "127.0.0.1", port: Port = 3000, env: Env = None) -> None:
    """Open Dagster on the recipes in METADATA_ASSETS_RECIPES, this project, or ./recipes."""
    from metadata_assets.recipe.files import default_recipe_paths

    _serve(default_recipe_paths(), host, port)


def _serve(recipes: Sequence[Path], host: str, port: int) -> None:
    from metadata_assets.orchestration.ui import serve_ui

    output.say(f"Starting Dagster at http://{host}:{port}. Press Ctrl+C to stop it.")
    raise typer.Exit(serve_ui(recipes, host, port))
