"""Scans a fleet of Flink deployments on a real Kubernetes API server, and then changes it.

    python -m benchmarks.flink_fleet [--size 200] [--recording FILE] [--no-sensor]

One deployment is a real application-mode cluster. The others replay the jobs of a recording that
`flink_generate --scripts` made. Each has its SQL in a ConfigMap. The target is the strict stand-in.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.flink_generator.scripts import VARIABLES
from benchmarks.measure import ours, own_home
from tests.services.dagster_ui import UNFINISHED, dagster_ui, wait_until
from tests.services.flink import application_cluster
from tests.services.gms import GMS
from tests.services.kubernetes import kubernetes_server
from tests.sources.flink import harness, recordings
from tests.sources.flink.operated import Operated, replay, script
from tests.support.pipeline import rest, source

REAL_SQL = """
CREATE TEMPORARY TABLE taps (id BIGINT, gate STRING)
WITH ('connector' = 'datagen', 'rows-per-second' = '1');
CREATE TEMPORARY TABLE gates (tap BIGINT, gate STRING) WITH ('connector' = 'blackhole');
INSERT INTO gates SELECT id, UPPER(gate) FROM taps;
"""
TILES = """{ assetNodes(group: {groupName: "fleet_lineage", repositoryName: "__repository__",
    repositoryLocationName: "metadata_assets.definitions"}) { assetKey { path } kinds } }"""
CHECKS = """query($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { ... on AssetNode {
    assetChecksOrError { ... on AssetChecks { checks {
        name executionForLatestMaterialization { status } } } } } } }"""


def deploy_replays(fleet, recording, count):
    """Repeats the recording's jobs in as many namespaces as it takes. Returns them by place."""
    entries = {}
    for number in range(count):
        turn, index = divmod(number, len(recording["jobs"]))
        entry = recording["jobs"][index]
        entry = entry | {"job": entry["job"] | {"jid": f"{number:032x}"}}
        served = replay(entry)
        served.recording["version"] = recording["version"]
        entries[place := f"team{turn}/{entry['job']['name']}"] = entry
        fleet.deploy(place, entry["script"], served)
    return entries


def write_recipe(folder, fleet, gms):
    settings = {
        "discover": fleet.discover(),
        "jobs": {"*": {"sql_variables": VARIABLES}},
        "operator_granularity": "sink",
        "stateful_ingestion": {"enabled": True},
    }
    document = {"source": source("flink", **settings), "sink": rest(gms)}
    document["orchestration"] = {"sensor_interval_seconds": 5}
    (path := folder / "fleet.yml").write_text(yaml.safe_dump(document, default_flow_style=None))
    return path


def show_accuracy(entries, real_id, gms):
    found = harness.found((urn, name, value) for (urn, name), value in gms.aspects.items())
    counts, _ = harness.score({"jobs": list(entries.values())}, found)
    for kind, words in (("ends", "inputs and outputs"), ("columns", "column links")):
        right, true, wrong = (counts[kind, it] for it in ("right", "true", "wrong"))
        print(f"  Replays: {right} of {true} {words}, and {wrong} wrong")
    print(f"  The real cluster: {len(found[real_id]['columns'])} of 2 column links")


def follow(fleet, entries, recipe, gms):
    """Makes four changes at once under Dagster's daemon, and waits until its UI shows each."""
    failed, stopped, deleted = list(entries)[:3]

    def tiles():
        return {it["assetKey"]["path"][-1]: it["kinds"] for it in ui.ask(TILES)}

    def shows(place, badge, check):
        key = place.replace("/", ".")
        node = ui.ask(CHECKS, key={"path": ["fleet", "jobs", key]})
        results = {
            it["name"]: (it["executionForLatestMaterialization"] or {}).get("status")
            for it in node["assetChecksOrError"]["checks"]
        }
        return results[check] == "FAILED" and badge in tiles()[key]

    def is_deleted():
        key = deleted.replace("/", ".")
        status = gms.aspects[f"urn:li:dataFlow:(flink,{key},PROD)", "status"]
        return status["removed"] and key not in tiles()

    with dagster_ui(recipe, own_home(recipe.parent)) as ui:
        wait_until(lambda: (runs := ui.runs()) and runs[-1]["status"] not in UNFINISHED)
        started = time.monotonic()
        fleet.deploy("team0/added", script())
        entries[failed]["job"]["state"] = "FAILED"
        fleet.suspend(stopped)
        fleet.delete(deleted)
        for words, condition in {
            "added": lambda: "team0.added" in tiles(),
            "failed": lambda: shows(failed, "failed", "not_failed"),
            "stopped": lambda: shows(stopped, "stopped", "not_stopped"),
            "deleted": is_deleted,
        }.items():
            wait_until(condition, pause=2)
            print(f"  The {words} one was shown within {time.monotonic() - started:.0f} s")
        print(f"  Scans: {', '.join(run['status'] for run in ui.runs())}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument("--recording", type=Path, default=recordings.FOLDER / "scripts/2.3.0.json")
    parser.add_argument("--no-sensor", action="store_true", help="only time the scans")
    arguments = parser.parse_args()
    recording = json.loads(arguments.recording.read_text(encoding="utf-8"))
    with (
        kubernetes_server() as kubernetes,
        application_cluster("gates", REAL_SQL) as flink,
        Operated(kubernetes) as fleet,
        GMS() as gms,
        tempfile.TemporaryDirectory() as folder,
    ):
        entries = deploy_replays(fleet, recording, arguments.size - 1)
        fleet.deploy("real/gates", REAL_SQL, flink.url)
        recipe = write_recipe(Path(folder), fleet, gms)
        print(
            f"{arguments.size} deployments, {len(recipe.read_text().splitlines())} lines of recipe"
        )
        for words in ("First scan", "Second scan"):
            fleet.requests.clear()
            print(f"{words}: {ours(recipe)}, {len(fleet.requests)} requests to Flink", flush=True)
        show_accuracy(entries, flink.get("/jobs/overview")["jobs"][0]["jid"], gms)
        if not arguments.no_sensor:
            follow(fleet, entries, recipe, gms)


if __name__ == "__main__":
    main()
