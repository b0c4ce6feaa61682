"""Real processes, killed in the middle of a copy."""

import json
import os
import random
import signal
import subprocess
import time

import dagster as dg
import pytest

from metadata_assets.orchestration.launch import open_instance
from tests.support.pipeline import COMMAND, cli, invoke
from tests.support.table import dataset

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", 4))


def start_and_signal(recipe, gms, requests, how):
    """Returns the exit code of a run that is signalled once it has made so many writes."""
    until = len(gms.writes) + requests
    with subprocess.Popen([*COMMAND, "run", recipe], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(gms.writes) < until:
            time.sleep(0.002)
        process.send_signal(how)
    return process.returncode


def test_sigkill_loses_nothing_and_blocks_nothing(table, gms, copy_recipe):
    table.fill(1500 * KILLS)
    platform = {"name": "newest", "type": "OTHERS", "datasetNameDelimiter": "."}
    table.write("urn:li:dataPlatform:newest", "dataPlatformInfo", platform)
    sink = {"max_per_batch": 20, "max_pending_requests": 200}
    recipe, rng = copy_recipe(sink, commit_state_interval=50, lookback_seconds=0), random.Random(1)
    gms.faults.delay(lambda _: rng.random() * 0.02)
    with gms.faults.refuse(lambda proposal: proposal.urn in (dataset(10), dataset(700))):
        for _ in range(KILLS):
            assert start_and_signal(recipe, gms, rng.randint(1, 70), signal.SIGKILL) == -9
    result = cli("run", recipe)
    assert result.returncode == 0
    assert gms.aspects == table.current
    assert len(gms.proposals) < 1.5 * len(gms.aspects)
    with open_instance() as instance:
        statuses = [run.status for run in instance.get_runs()]
    assert statuses == [dg.DagsterRunStatus.SUCCESS] + [dg.DagsterRunStatus.FAILURE] * KILLS


def test_sigterm_stops_in_good_order(table, gms, copy_recipe):
    table.fill(5000)
    gms.faults.delay(0.02)
    recipe = copy_recipe({"max_per_batch": 20}, commit_state_interval=50)
    assert start_and_signal(recipe, gms, 30, signal.SIGTERM) not in (0, -15)
    state = json.loads(invoke("state", "show", recipe, "--json").stdout)
    assert state["runs"][0]["steps"]["versioned_aspects"]["error"] == "It was stopped."
    assert len(gms.aspects) < 5000
