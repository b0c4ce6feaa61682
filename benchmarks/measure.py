"""Times a whole command, ours or the official client's, and reads its peak memory."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import metadata_assets
from tests.services.official import official_client
from tests.support.pipeline import COMMAND, write_recipe

_SAMPLE_SECONDS = 0.25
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
    """The memory is that of all its processes together."""
    with tempfile.NamedTemporaryFile("r") as usage, ThreadPoolExecutor(1) as pool:
        started = time.monotonic()
        launcher = psutil.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *map(str, command)],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        together = pool.submit(_most_memory_of_children, launcher)
        output, _ = launcher.communicate()
        seconds = time.monotonic() - started
        if launcher.returncode != exit_code:
            raise SystemExit(f"It exited with {launcher.returncode}:\n{output[-3000:]}")
        cpu, largest = map(float, usage.read().split())
    largest *= 1 if sys.platform == "darwin" else 2**10
    return Measured(seconds, cpu, max(largest, together.result()) / 2**20, output)


def _most_memory_of_children(launcher):
    """The system keeps each process's own peak, but not their sum, so that is sampled."""
    most = 0
    while launcher.returncode is None:
        with suppress(psutil.Error):
            children = launcher.children(recursive=True)
            most = max(most, sum(child.memory_info().rss for child in children))
        time.sleep(_SAMPLE_SECONDS)
    return most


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


def on_fewer_records(copy, count, few):
    """The official client's time for `count` records, from `copy(few)` and `copy(0)`.

    Its start-up counts once, as it would in a whole run.
    """
    idle, run = copy(0), copy(few)
    seconds = idle.seconds + (run.seconds - idle.seconds) * count / few
    cpu = idle.cpu_seconds + (run.cpu_seconds - idle.cpu_seconds) * count / few
    print(f"The official client copied {few:,} records in {run}, and none in {idle}.")
    return run._replace(seconds=seconds, cpu_seconds=cpu)


def compare(work: str, count: int, we: Measured, they: Measured):
    print(f"{work}: {they.seconds / we.seconds:.1f} times as fast")
    for name, run in (("metadata-assets", we), ("datahub ingest", they)):
        rate = f"{count / run.seconds:,.0f} a second"
        print(f"  {name:16}{count:,} records in {run}, {rate}", flush=True)


def size_argument(default: int) -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=default)
    return parser.parse_args().size
