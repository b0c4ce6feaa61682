"""What `metadata-assets ui` costs until it shows a project of many recipes, and a run's start."""

import compileall
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

import metadata_assets
from benchmarks.measure import own_home, size_argument
from tests.services.dagster_ui import UNFINISHED, dagster_ui, wait_until
from tests.support.definitions import REST, WHOLE_COPY
from tests.support.pipeline import source, write_recipe

_OFFICIAL = ("postgres", "snowflake", "bigquery", "looker", "kafka", "tableau")
_DAEMON = "{ instance { daemonHealth { allDaemonStatuses { required lastHeartbeatTime } } } }"


def write_project(folder: Path, size: int) -> None:
    """Of ten recipes one is a copy, three are MySQL scans and six are official connectors."""
    scan = source("mysql", host_port="${HOST}", profiling={"enabled": True})
    sources = [WHOLE_COPY, scan, scan, scan, *(source(it, env="PROD") for it in _OFFICIAL)]
    for number in range(size - 1):
        write_recipe(folder, sources[number % len(sources)], REST, name=f"recipe_{number}")
    (records := folder / "records.json").write_text("[]")
    write_recipe(folder, source("file", path=str(records)), {"type": "console"}, name="small")
    entries = [{"recipes": it.name, "schedule": "0 5 29 2 *"} for it in folder.glob("*.yml")]
    (folder / "metadata-assets.yml").write_text(yaml.safe_dump({"pipelines": entries}))


def usage():
    """Adds up the CPU seconds and the resident megabytes of all processes that this one started."""
    seconds = megabytes = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            megabytes += process.memory_info().rss / 2**20
    return seconds, megabytes


def has_loaded(ui):
    daemons = ui.ask(_DAEMON)["daemonHealth"]["allDaemonStatuses"]
    return all(it["lastHeartbeatTime"] for it in daemons if it["required"])


def main(size):
    compileall.compile_dir(Path(metadata_assets.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as tmp:
        (folder := Path(tmp) / "recipes").mkdir()
        write_project(folder, size)
        began = time.monotonic()
        with dagster_ui(folder, own_home(Path(tmp))) as ui:
            wait_until(lambda: has_loaded(ui))
            seconds, (cpu, megabytes) = time.monotonic() - began, usage()
            groups = [it["groupName"] for it in ui.ask("{ assetNodes { groupName } }")]
            if "broken_recipes" in groups:
                raise SystemExit("A recipe did not load.")
            print(f"{size:,} recipes, {len(groups):,} assets:")
            print(f"  loading      {seconds:.0f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB")
            began, run = time.time(), ui.launch("small_run")
            wait_until(lambda: ui.status(run) not in UNFINISHED)
            [ended] = (it for it in ui.runs() if it["id"] == run)
            if ended["status"] != "SUCCESS":
                raise SystemExit(f"The run ended as {ended['status']}.")
            print(f"  a run starts {ended['startTime'] - began:.1f} s after its launch", flush=True)


if __name__ == "__main__":
    main(size_argument(300))
