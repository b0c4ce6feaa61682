"""Scores Flink lineage on recordings of real clusters, beside the official source.

    python -m benchmarks.flink_accuracy [--faults] [--no-official] [PATH ...]

A path is a recording or a folder of them, by default the tests' own.
Both read the same replayed cluster and gateway. A dataset is right only under the URN that
DataHub's own source for its platform gives it. Ours runs with `operator_granularity: sink`.
Where a recording has its jobs' scripts, ours gets those by `sql_files`, and no gateway.
Otherwise `sinks_in` names its catalogs.
"""

import argparse
import json
import logging
import tempfile
from collections import Counter
from pathlib import Path

from metadata_assets.demo.flink_replay import Replay
from tests.services.official import official_client
from tests.sources.flink import harness, recordings

TITLES = {
    "ends": "inputs and outputs",
    "edges": "table edges",
    "columns": "column links",
    "read": "columns read",
}


def official_aspects(connection, **settings):
    """What the official source publishes, as (urn, name, value)."""
    with tempfile.TemporaryDirectory() as folder:
        recipe, output = Path(folder, "recipe.yml"), Path(folder, "output.json")
        source = {"type": "flink", "config": {"connection": connection, **settings}}
        sink = {"type": "file", "config": {"filename": str(output)}}
        recipe.write_text(json.dumps({"source": source, "sink": sink}))
        done = official_client().run_cli("ingest", "-c", recipe, "--no-default-report")
        if done.returncode:
            raise RuntimeError(done.stdout[-2000:] + done.stderr[-2000:])
        entries = json.loads(output.read_text())
    return [(entry["entityUrn"], entry["aspectName"], entry["aspect"]["json"]) for entry in entries]


def scan(recording, cluster):
    if not all("script" in entry for entry in recording["jobs"]):
        jobs = harness.in_its_catalogs(recording)
        return harness.Scanned(cluster.connection, operator_granularity="sink", jobs=jobs)
    with tempfile.TemporaryDirectory() as folder:
        connection = {"rest_api_url": cluster.url}
        return harness.with_scripts(
            recording, connection, Path(folder), operator_granularity="sink"
        )


def show(title, counts):
    for kind, words in TITLES.items():
        true, identified, right, wrong = (
            counts[kind, part] for part in ("true", "identified", "right", "wrong")
        )
        if not identified:
            continue
        print(
            f"{title:28}{words:20}{right:5} of {identified:4} ({right / identified:6.1%})"
            f"{wrong:5} wrong  ({true - identified} more that no response identifies)"
        )
    if warned := counts["warnings", "all"] + counts["warnings", "silent"]:
        silent, needless = counts["warnings", "silent"], counts["warnings", "needless"]
        print(
            f"{title:28}{warned - needless} incomplete columns, {silent} without a warning. "
            f"{needless} complete columns with one."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[recordings.FOLDER])
    parser.add_argument("--faults", action="store_true", help="list what we miss or get wrong")
    parser.add_argument("--no-official", action="store_true")
    arguments = parser.parse_args()
    logging.disable()
    ours, theirs = Counter(), Counter()
    for file in (f for p in arguments.paths for f in sorted(p.glob("*.json")) or [p]):
        recording = json.loads(file.read_text(encoding="utf-8"))
        with Replay(recording) as cluster:
            scanned = scan(recording, cluster)
            counts, faults = harness.score(recording, scanned.found())
            warnings, unwarranted = harness.score_warnings(recording, scanned)
            counts, faults = counts + warnings, faults + unwarranted
            ours += counts
            show(file.stem, counts)
            if arguments.faults and faults:
                print(*faults, sep="\n")
            if not arguments.no_official:
                found = harness.found(official_aspects(cluster.connection))
                theirs += harness.score(recording, found)[0]
    show("all, metadata-assets", ours)
    if theirs:
        show("all, acryl-datahub", theirs)


if __name__ == "__main__":
    main()
