import pytest

from benchmarks.flink_accuracy import official_aspects
from metadata_assets.core.model import urn
from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import recordings
from tests.sources.flink.harness import Scanned, short
from tests.sources.flink.made_up import START, cluster, copy

FLOW = "urn:li:dataFlow:(flink,j,PROD)"


def recorded(*cases, **settings):
    with Replay(recordings.load("basics-1.20.5", *cases)) as flink:
        return Scanned(flink.connection, **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"operator_granularity": "vertex", "platform_instance": "eu", "env": "DEV"}]
)
def test_urns_and_properties_are_the_official_sources(official, settings):
    recording = recordings.load("basics-1.20.5", "projection", "regular_join", "batch_overwrite")
    recording["jobs"][0]["job"]["name"] = "orders (EU), März"
    for job in recording["jobs"]:
        if job["checkpoints"]:
            job["checkpoints"]["interval"] = 60_000
    with Replay(recording) as flink:
        ours = Scanned(flink.connection, **settings)
        theirs = official_aspects(flink.connection, **settings)

    def entities(names):
        return {name for name in names if urn.entity_type(name) != "dataset"}

    assert entities(r.urn for r in ours.records) == entities(name for name, _, _ in theirs)
    fields = {
        "dataFlowInfo": ("name", "description", "env", "customProperties"),
        "dataJobInfo": ("name", "type", "flowUrn", "customProperties"),
        "browsePathsV2": ("path",),
        "dataPlatformInstance": ("platform", "instance"),
        "dataProcessInstanceProperties": ("name", "type"),
        "dataProcessInstanceRelationships": ("parentTemplate",),
    }
    if not settings:  # The official source does not describe a vertex.
        fields["dataJobInfo"] += ("description",)
    compared = [(name, aspect, value) for name, aspect, value in theirs if aspect in fields]
    assert {aspect for _, aspect, _ in compared} == set(fields)
    for name, aspect, value in compared:
        mine = ours.aspects(aspect)[name]
        for side in (mine, value):  # Theirs is the raw text, with any password in its hints.
            side.get("customProperties", {}).pop("operator_description", None)
        assert [mine.get(f) for f in fields[aspect]] == [value.get(f) for f in fields[aspect]]
    print_table = "urn:li:dataset:(urn:li:dataPlatform:print,mart.projection_out,"
    assert any(name.startswith(print_table) for name in ours.aspects("datasetKey"))
    assert any(name.startswith(print_table) for name, _, _ in theirs)


def test_a_flow_has_its_settings_and_a_link():
    job = copy("j")
    job["job"]["maxParallelism"] = 128
    job["checkpoints"] = {"mode": "exactly_once", "interval": 500, "state_backend": "RocksDB"}
    job["checkpoints"]["externalization"] = {"enabled": True}
    with cluster(job) as flink:
        scanned = Scanned(flink.connection)
    info = scanned.aspects("dataFlowInfo")[FLOW]
    assert info["externalUrl"] == f"{flink.url}/#/job/running/{job['job']['jid']}/overview"
    assert info["customProperties"] == {
        "flink_job_id": job["job"]["jid"],
        "job_state": "RUNNING",
        "flink_version": "1.20.3",
        "job_type": "STREAMING",
        "max_parallelism": "128",
        "start_time": str(START),
        "duration_ms": "5000",
        "state_backend": "RocksDB",
        "checkpoint_interval_ms": "500",
        "checkpoint_mode": "exactly_once",
        "externalized_checkpoints": "true",
    }
    assert set(map(short, scanned.aspects("datasetKey"))) == {"kafka:a", "kafka:b"}


def test_a_job_without_checkpoints_has_a_mode_but_no_interval():
    [info] = recorded("projection").aspects("dataFlowInfo").values()
    assert "checkpoint_interval_ms" not in info["customProperties"]
    assert {"checkpoint_mode", "externalized_checkpoints"} <= info["customProperties"].keys()


def test_every_run_is_published_with_its_own_result_and_datasets():
    states = {"FINISHED": "a", "FAILED": "b", "CANCELED": "c", "RUNNING": "a"}
    jobs = [copy("j", t, state=s, start=START + n) for n, (s, t) in enumerate(states.items())]
    with cluster(*jobs) as flink:
        scanned = Scanned(flink.connection)
    events = [r.json() for r in scanned.records if r.aspect == "dataProcessInstanceRunEvent"]
    assert [(e["timestampMillis"] - START, e.get("result", {}).get("type")) for e in events] == [
        *((0, None), (5000, "SUCCESS")),
        *((1, None), (5001, "FAILURE")),
        *((2, None), (5002, "SKIPPED")),
        (3, None),
    ]
    read = scanned.aspects("dataProcessInstanceInput").values()
    assert [short(*run["inputs"]) for run in read] == [f"kafka:{t}" for t in states.values()]


def test_lineage_and_runs_can_be_switched_off():
    with cluster(copy("j")) as flink:
        scanned = Scanned(flink.connection, include_lineage=False, include_run_history=False)
    assert {record.entity_type for record in scanned.records} == {"dataFlow", "dataJob"}
    assert (scanned.aspects("dataJobInputOutput"), flink.statements) == ({}, [])


def test_vertices_are_linked_to_each_other():
    tasks = recorded("regular_join", operator_granularity="vertex").aspects("dataJobInputOutput")
    [join] = [task for task in tasks.values() if task["outputDatasets"]]
    assert join["inputDatasets"] == []
    read = [short(*tasks[name]["inputDatasets"]) for name in join["inputDatajobs"]]
    assert sorted(read) == ["datagen:shop.orders", "datagen:shop.payments"]


@pytest.mark.parametrize("granularity", ["job", "vertex", "sink"])
def test_any_job_name_gives_urns_that_datahub_takes(granularity):
    names = ["", " a, (b) ", "订单" * 200, "x" * 600, "x" * 600 + "y", "a␟b"]
    with cluster(*map(copy, names)) as flink:
        scanned = Scanned(flink.connection, operator_granularity=granularity)
    assert [r.urn for r in scanned.records if urn.problem(r.urn)] == []
    assert len(scanned.aspects("dataFlowInfo")) == len(scanned.aspects("dataJobInfo")) == len(names)
