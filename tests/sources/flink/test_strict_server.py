"""All that the Flink source emits is stored whole by a strict server."""

import pytest

from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import recordings
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy, job, table
from tests.support.strict import assert_stored_whole

SETTINGS = [{}, {"operator_granularity": "vertex", "platform_instance": "eu", "env": "DEV"}]


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", [name for name in recordings.names() if "basics" in name])
def test_recorded_jobs(name, settings):
    with Replay(recordings.load(name)) as flink:
        records = Scanned(flink.connection, **settings).records
    assert {"dataJobInputOutput", "dataProcessInstanceRunEvent"} < {r.aspect for r in records}
    assert_stored_whole(records)


@pytest.mark.parametrize("settings", SETTINGS)
def test_every_state_and_names_with_reserved_characters(settings):
    states = ["CREATED", "RUNNING", "RESTARTING", "FINISHED", "FAILED", "CANCELED", "SUSPENDED"]
    options = {"connector": "filesystem", "path": "s3://lake/Sales (EU), 订单"}
    odd = table("hub.db.odd", options, "`sum(x)` BIGINT, `a,b` STRING")
    jobs = [copy(f"copy ({state}), März", sink="odd", state=state) for state in states]
    with cluster(*jobs, job(" padded ", "Source: x"), tables=[odd]) as flink:
        records = Scanned(flink.connection, **settings).records
    assert any(b"Sales" in record.value for record in records)
    assert_stored_whole(records)
