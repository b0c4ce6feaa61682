"""Runs a recipe the three ways a test may want: bare, through Dagster, or as a command.

recipe = write_recipe(tmp_path, source("file", path=...), rest(gms), transformers=[...])
step = deliver(recipe)["steps"]["records"]   # the engine's run in this process, without Dagster
report = materialize(load(recipe))           # from orchestration.launch, through Dagster
result = cli("run", recipe)                  # a CompletedProcess
result = invoke("state", "show", recipe)     # the same, in this process
"""

import contextlib
import io
import signal
import subprocess
import sys
from unittest import mock

import yaml

from metadata_assets.cli import main
from metadata_assets.engine import maintenance
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run

COMMAND = [sys.executable, "-m", "metadata_assets"]
DEFAULTS = {}
"""Top-level keys for every recipe that `write_recipe` writes."""


def source(type, **config):
    return {"type": type, "config": config}


def rest(gms, **config):
    return {"type": "datahub-rest", "config": {"server": gms.url, **config}}


def lite(file):
    return {"type": "datahub-lite", "config": {"config": {"file": str(file)}}}


def write_recipe(folder, source, sink, name="copy", **top_level):
    path = folder / f"{name}.yml"
    path.write_text(yaml.safe_dump({"source": source, "sink": sink, **DEFAULTS, **top_level}))
    return path


def deliver(recipe, window=None, stop_time=None):
    """The run's report. An error that stops a step is raised."""
    with opened(recipe) as run:
        run.stop_time = stop_time or run.stop_time
        return Run.copy(run, window).execute_all().to_json()


def letters(recipe):
    with opened(recipe) as run:
        return list(maintenance.letters(run, values=True))


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def invoke(*arguments):
    arguments = [str(argument) for argument in arguments]
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["metadata-assets", *arguments]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        on_terminate, code = signal.getsignal(signal.SIGTERM), 0
        try:
            main()
        except SystemExit as exit:
            code = exit.code or 0
        finally:
            signal.signal(signal.SIGTERM, on_terminate)
    texts = (stream.buffer.getvalue().decode() for stream in (out, err))
    return subprocess.CompletedProcess(arguments, code, *texts)
