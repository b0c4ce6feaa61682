"""Times a whole process, ours or the official client's, and reads its peak memory."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import metadata_assets
from tests.pipeline import COMMAND, write_recipe
from tests.services.official import official_client

# A child's peak memory starts at its parent's size, so a small process stands in between.
_LAUNCHER = """
import os, sys
pid = os.fork()
if not pid:
    os.execv(sys.argv[2], sys.argv[2:])
_, status, usage = os.wait4(pid, 0)
open(sys.argv[1], "w").write(f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.1f} s of CPU), {self.peak_mb:.0f} MB"


def measure(command, env=None, exit_code=0):
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *map(str, command)],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        seconds = time.monotonic() - started
        if done.returncode != exit_code:
            raise SystemExit(f"It exited with {done.returncode}:\n{done.stdout[-3000:]}")
        cpu, peak = map(float, usage.read().split())
    return Measured(
        seconds, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout
    )


def own_home(folder: Path):
    """An environment whose state and Dagster instance live in this folder."""
    (folder / "home" / "dagster").mkdir(parents=True, exist_ok=True)
    for name in ("DAGSTER_HOME", "METADATA_ASSETS_STATE_URL"):
        os.environ.pop(name, None)
    return {"METADATA_ASSETS_HOME": str(folder / "home"), "DATAHUB_SKIP_CONFIG": "true"}


def ours(recipe: Path, *arguments, command="run", exit_code=0):
    """State is kept beside the recipe. Our modules are compiled first, as an installer does."""
    compileall.compile_dir(Path(metadata_assets.__file__).parent, quiet=1)
    return measure([*COMMAND, command, recipe, *arguments], own_home(recipe.parent), exit_code)


def official(recipe: Path):
    arguments = ("ingest", "-c", recipe, "--no-progress", "--no-spinner", "--no-default-report")
    return measure(official_client().command(*arguments), {"DATAHUB_SKIP_CONFIG": "true"})


def measure_module(module, *arguments):
    return measure([sys.executable, "-m", module, *arguments])


def fresh_run(client, source, sink):
    """One run of `ours` or `official`, from no state."""
    if client is official:  # It keeps its checkpoint on a GMS, and there is none.
        source = source | {"config": source["config"] | {"stateful_ingestion": {"enabled": False}}}
    with tempfile.TemporaryDirectory() as folder:
        return client(write_recipe(Path(folder), source, sink, pipeline_name="benchmark"))


def expect(count, arrived):
    if arrived < count:  # The official client adds a few records of its own.
        raise SystemExit(f"{arrived:,} of {count:,} records arrived.")


def compare(work: str, count: int, we: Measured, they: Measured, their_count: int = 0):
    their_count = their_count or count
    print(f"{work}: {they.seconds / their_count / (we.seconds / count):.1f} times as fast")
    for name, run, records in (
        ("metadata-assets", we, count),
        ("datahub ingest", they, their_count),
    ):
        rate = f"{records / run.seconds:,.0f} a second"
        print(f"  {name:16}{records:,} records in {run}, {rate}", flush=True)


def size_argument(default: int) -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=default)
    return parser.parse_args().size
