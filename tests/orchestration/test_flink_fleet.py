"""One sensor and one graph for the deployments of a real Kubernetes API server."""

import threading

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.orchestration.flink import sensors
from metadata_assets.sources.flink.cluster import fleet as surveys
from tests.sources.flink.operated import DEPLOYMENT, Operated, job, script
from tests.support.pipeline import deliver, rest, source, write_recipe
from tests.support.ticker import Ticker


@pytest.fixture
def fleet(kubernetes):
    with Operated(kubernetes) as operated:
        for name in ("fails", "stopped", "deleted", "down"):
            operated.deploy(f"a/{name}", script(sink=name))
        yield operated


@pytest.fixture
def recipe(tmp_path, fleet, gms):
    flink = source("flink", discover=fleet.discover(), connection={"max_retries": 1})
    deliver(path := write_recipe(tmp_path, flink, rest(gms), "p"))
    return path


@pytest.fixture
def tick(recipe):
    with dg.DagsterInstance.ephemeral() as instance:
        ticker = Ticker(recipe, instance)
        assert ticker() == "run"
        yield ticker


def states(tick):
    observed = (it for it in tick.events if isinstance(it, dg.AssetObservation))
    return {it.asset_key.path[-1]: it.metadata["state"].value for it in observed}


def tiles(recipe):
    specs = build_definitions(recipe).resolve_all_asset_specs()
    return {it.key.path[-1]: it.kinds - {"flink"} for it in specs if it.key.path[1] == "jobs"}


def test_the_sensor_and_the_graph_follow_each_change(tick, fleet, recipe):
    def follow():
        assert tick() == "run"
        shown = states(tick)
        deliver(recipe)
        assert "has changed" in tick() and not tick.events
        return shown

    fleet.deploy("b/added", script())
    assert follow() == {}
    fleet.clusters["a/fails"].jobs[:] = [job("fails", state="FAILED")]
    assert follow() == {"a.fails": "FAILED"}
    fleet.suspend("a/stopped")
    assert follow() == {"a.stopped": "STOPPED"}
    del fleet.clusters["a/down"]
    assert follow() == {"a.down": "UNREACHABLE"}
    fleet.delete("a/deleted")
    assert tick() == "run" and states(tick) == {"a.deleted": "GONE"}
    deliver(recipe)
    assert tiles(recipe) == {
        "b.added": set(),
        "a.fails": {"failed"},
        "a.stopped": {"stopped"},
        "a.down": set(),
    }


def test_the_operator_explains_a_job_manager_that_is_away(tick, fleet):
    fleet.clusters.pop("a/fails"), fleet.clusters.pop("a/down")
    error = '{"type": "DeploymentFailedException", "message": "Back-off pulling image"}'
    failed = {"jobManagerDeploymentStatus": "ERROR", "error": error}
    fleet.kubernetes.patch(DEPLOYMENT, "a/fails", status=failed)
    fleet.kubernetes.patch(DEPLOYMENT, "a/down", status={"lifecycleState": "UPGRADING"})
    tick()
    assert states(tick) == {"a.fails": "FAILED", "a.down": "STARTING"}
    assert "FAILED: Back-off pulling image" in {it.description for it in tick.events}


def test_an_outage_that_only_the_scan_met_is_made_good(tick, fleet, recipe):
    served = fleet.clusters.pop("a/down")
    deliver(recipe)
    fleet.clusters["a/down"] = served
    assert tick() == "run"
    deliver(recipe)
    assert "has changed" in tick()


def test_clusters_that_hang_leave_time_for_the_others(tick, fleet, monkeypatch):
    monkeypatch.setattr(sensors, "LISTING_SECONDS", 4)
    monkeypatch.setattr(surveys, "CALLS_AT_ONCE", 2)
    answering = threading.Event()
    for place in ("a/deleted", "a/down"):  # They come first in the list.
        fleet.clusters[place].fault = lambda path: not answering.wait(70)
    fleet.clusters["a/fails"].jobs[:] = [job("fails", state="FAILED")]
    assert tick() == "run"
    answering.set()
    assert states(tick) == {
        "a.deleted": "UNREACHABLE",
        "a.down": "UNREACHABLE",
        "a.fails": "FAILED",
    }
