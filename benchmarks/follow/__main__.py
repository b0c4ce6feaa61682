"""Measures the lag, then kills `follow` while messages are lost and reordered, and compares.

`--size` is the number of aspects. The target is the tests' strict stand-in, in this process.
"""

import gc
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from benchmarks import data
from benchmarks.follow.lag import lags
from benchmarks.follow.writer import PROFILE, Writer
from benchmarks.measure import ours, own_home, size_argument
from tests.services.gms import GMS
from tests.services.kafka import kafka_broker
from tests.services.mysql import mysql_server
from tests.services.topics import Topic
from tests.support.mirror import Mirror, let_an_hour_pass
from tests.support.pipeline import COMMAND, invoke

SECONDS = float(os.environ.get("LAG_SECONDS", 90))
KILLS = int(os.environ.get("KILLS", 20))
LOST_SHARE = 0.01
# Fields that the stand-in derives, as a server does.
_DERIVED = ("ownerTypes", "domainAssociations")


def main(size):
    sys.setswitchinterval(0.0002)  # Or the stand-in's threads keep the writer below its rate.
    with (
        mysql_server("--innodb-buffer-pool-size=1G") as mysql,
        kafka_broker() as kafka,
        GMS() as gms,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ.update(own_home(Path(folder)))
        table = data.load_table(mysql.create_database(), size)
        changes, log = (Topic(kafka, gms.registry, partitions=3) for _ in range(2))
        mirror = Mirror(Path(folder), table, changes, log, gms)
        no_limit = {"verification": {"max_delete_percent": 100}}  # The writer deletes that much.
        mirror.configure({"retry_max_times": 3, "max_threads": 4}, no_limit)
        keys = {urn: key for (urn, name), key in table.current.items() if name == "datasetKey"}
        writer = Writer(table.database, keys, changes, log)
        if SECONDS:
            _measure_lag(mirror, writer)
        if KILLS:
            _kill(mirror, writer)
            _compare(mirror, writer)


@contextmanager
def _following(mirror):
    with subprocess.Popen([*COMMAND, "follow", mirror.recipe], stderr=subprocess.PIPE) as process:
        try:
            said = list(takewhile(lambda line: b"Following" not in line, process.stderr))
            if process.poll() is not None or any(b"Error" in line for line in said):
                raise SystemExit(f"`follow` failed:\n{b''.join(said).decode()}")
            yield process
        finally:
            process.kill()


def _measure_lag(mirror, writer):
    began = time.monotonic()
    with _following(mirror) as process:
        print(f"The first copy took {time.monotonic() - began:.0f} s.", flush=True)
        mirror.gms.requests.clear()
        gc.freeze()  # A collection over the stand-in's contents would pause it, and count as lag.
        with writer.writing() as changes:
            memory = []
            for _ in range(3):
                time.sleep(SECONDS / 3)
                memory.append(f"{_megabytes(process.pid):.0f}")
        _stop_when_caught_up(mirror, process, ["changes", "timeseries_aspects"])
    seconds = lags(changes, mirror.gms.requests)
    median, high = (seconds[int(len(seconds) * share)] for share in (0.5, 0.99))
    print(f"{len(changes) / SECONDS:.0f} changes a second for {SECONDS:.0f} s: {dict(writer.made)}")
    print(f"  lag: median {median:.2f} s, 99th percentile {high:.2f} s, most {seconds[-1]:.2f} s")
    print(f"  memory after each third: {', '.join(memory)} MB; load {_load():.1f}")


def _load():
    return os.getloadavg()[0]


def _megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def _kill(mirror, writer):
    pauses, began = random.Random(1), time.monotonic()
    with _following(mirror):  # The first copy, if the lag was not measured.
        pass
    with writer.writing(lost_share=LOST_SHARE, reordered=True) as changes:
        for _ in range(KILLS):
            with _following(mirror):
                time.sleep(pauses.uniform(0, 3))
    print(
        f"Killed {KILLS} times in {time.monotonic() - began:.0f} s and {len(changes):,} changes. "
        f"All messages were shuffled, and {len(writer.log.lost)} lost; load {_load():.1f}",
        flush=True,
    )
    with _following(mirror) as process:
        _stop_when_caught_up(
            mirror, process, ["versioned_aspects", "changes", "timeseries_aspects"]
        )


def _stop_when_caught_up(mirror, process, streams):
    now = datetime.now(UTC)
    while process.poll() is None:
        shown = json.loads(invoke("state", "show", mirror.recipe, "--json", "--runs", 0).stdout)
        times = [it["caught_up_to"] for it in shown["checkpoints"] if it["stream"] in streams]
        if all(datetime.fromisoformat(moment) >= now for moment in times):
            break
        time.sleep(1)
    process.terminate()
    if code := process.wait():
        raise SystemExit(f"`follow` exited with {code}:\n{process.stderr.read().decode()}")


def _compare(mirror, writer):
    """Follows once more, as if an hour had passed, and then compares without the product."""
    differing = {urn for urn, _ in _differences(mirror)} | _differing_profiles(mirror, writer)
    print(f"Before the hourly comparison, {len(differing)} entities differed.", flush=True)
    let_an_hour_pass(mirror.recipe)
    with _following(mirror) as process:
        _stop_when_caught_up(mirror, process, ["changes"])
    if differences := _differences(mirror):
        raise SystemExit(f"The stores differ. The source's values: {differences}")
    differing = _differing_profiles(mirror, writer)
    missing = {n for urn in differing for n in writer.profiles[urn] - _profiles(mirror, urn)}
    extra = {n for urn in differing for n in _profiles(mirror, urn) - writer.profiles[urn]}
    stale = extra - _sent_after_silent_deletion(mirror, writer)
    if missing or stale:
        raise SystemExit(f"Profiles differ, by row count. Missing: {[*missing]}; stale: {[*stale]}")
    profiles = sum(map(len, writer.profiles.values()))
    print(f"After it the stores are equal, and the target has all {profiles:,} profiles.")
    print(f"  It has {len(extra)} more, sent after a deletion whose message was lost.")
    proof = ours(mirror.recipe, "--exact", command="verify")
    print(f"verify --exact: exit 0 in {proof}\n  {proof.output.splitlines()[-1]}")


def _profiles(mirror, urn):
    return {value["rowCount"] for value in mirror.gms.timeseries(urn, PROFILE)}


def _differing_profiles(mirror, writer):
    urns = {*writer.profiles, *(urn for urn, _ in mirror.gms.all_timeseries)}
    return {urn for urn in urns if writer.profiles[urn] != _profiles(mirror, urn)}


def _sent_after_silent_deletion(mirror, writer):
    """A mirror cannot tell these profiles from those of the entity's next creation."""
    return {
        sent.value["rowCount"]
        for request in mirror.gms.requests
        for sent in request.proposals
        if sent.aspect == PROFILE
        and request.time > writer.silently_deleted.get(sent.value["rowCount"], math.inf)
    }


def _differences(mirror):
    """The source's value for each key that differs. An entity's key has no aspect name."""
    (entities, source), (their_entities, target) = mirror.states()
    target = {
        key: {name: field for name, field in value.items() if name not in _DERIVED}
        for key, value in target.items()
    }
    keys = {key for key in source.keys() | target.keys() if source.get(key) != target.get(key)}
    keys |= {(urn, "") for urn in entities ^ their_entities}
    return {key: source.get(key) for key in keys}


if __name__ == "__main__":
    main(size_argument(100_000))
