"""What is dropped between the official client's last run and our first is still removed."""

import json

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.engine.import_checkpoint import TAKEN_OVER
from tests.services.gms import everything
from tests.sources.flink.made_up import cluster, copy
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

STATEFUL = {"enabled": True}


def removed(gms):
    """Without the job that the official client keeps its checkpoint on."""
    gone = {name for (name, _), value in gms.aspects.items() if value.get("removed")}
    return {name for name in gone if "stale_entity_removal" not in name}


def run_officially(official, recipe):
    done = official.run_cli("ingest", "-c", recipe)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(("server", "provider"), [("mysql", "datahub"), ("mariadb", "file")])
def test_a_table_dropped_during_the_switch(
    request, server, provider, by_hand, official, gms, tmp_path
):
    database = request.getfixturevalue(server).create_database()
    database.execute(
        *(f"CREATE TABLE {name} (id INT)" for name in ("a", "b", "old")),
        "CREATE VIEW v AS SELECT id FROM a",
        "CREATE PROCEDURE p() INSERT INTO b SELECT id FROM a",
    )
    place = {"filename": str(tmp_path / "state.json")} if provider == "file" else {}
    stateful = STATEFUL | {"state_provider": {"type": provider, "config": place}}
    login = {key: it for key, it in database.connection.items() if key != "scheme"}
    scan = source(server, **login, stateful_ingestion=stateful)
    recipe = write_recipe(tmp_path, scan, rest(gms), pipeline_name="shop")
    run_officially(official, recipe)
    database.execute("DROP TABLE old")

    old = f"urn:li:dataset:(urn:li:dataPlatform:{server},{database.name}.old,PROD)"

    if by_hand:
        assert "Took over" in invoke("state", "import", recipe).stdout
    changes = json.loads(invoke("plan", recipe, "--json").stdout)["changes"]
    assert {it["urn"] for it in changes if it["effect"] == "removed"} == {old}
    report = deliver(recipe)
    assert (report["outcome"], removed(gms)) == ("succeeded", {old})
    assert (TAKEN_OVER in report["steps"]["schemas"]["source"]) != by_hand
    assert TAKEN_OVER not in deliver(recipe)["steps"]["schemas"]["source"]


def test_a_flink_job_is_removed_and_its_datasets_stay(official, gms, tmp_path):
    with cluster(copy("kept"), copy("old", "b", "c")) as flink:
        scan = source("flink", connection=flink.connection, stateful_ingestion=STATEFUL)
        recipe = write_recipe(tmp_path, scan, rest(gms), pipeline_name="jobs")
        run_officially(official, recipe)
        assert any(name.startswith("urn:li:dataset:") for name, _ in gms.aspects)
        flink.jobs.pop()

        assert deliver(recipe)["outcome"] == "succeeded"
    flow = "urn:li:dataFlow:(flink,old,PROD)"
    assert removed(gms) == {flow, f"urn:li:dataJob:({flow},old)"}


@pytest.fixture
def switched(official, gms, tmp_path):
    """Writes our recipe, after the official client has run and the job `old` has gone."""
    with cluster(copy("kept"), copy("old", "b", "c")) as flink:

        def write(top=(("pipeline_name", "jobs"),), stateful=(), **config):
            config["stateful_ingestion"] = STATEFUL | dict(stateful)
            scan = source("flink", connection=flink.connection, **config)
            sink = rest(gms, retry_max_times=1)
            return write_recipe(tmp_path, scan, sink, name="jobs", **dict(top))

        run_officially(official, write())
        flink.jobs.pop()
        yield write


def warnings_of(recipe):
    report = deliver(recipe)
    assert report["outcome"] == "succeeded"
    return [it for it in report["steps"]["flink_metadata"]["warnings"] if "state import" in it]


def test_without_the_right_to_read_that_state_the_run_warns(switched, gms):
    with gms.faults.fail(403, times=None, when=lambda it: it.action == "getTimeseriesAspectValues"):
        assert (len(warnings_of(switched())), removed(gms)) == (1, set())
    assert invoke("state", "import", switched()).returncode == 0
    assert (warnings_of(switched()), len(removed(gms))) == ([], 2)


def test_an_outage_leaves_that_state_for_the_next_run(switched, gms):
    with gms.faults.fail(503, times=None, when=everything), pytest.raises(TransientError):
        deliver(switched())
    assert (warnings_of(switched()), len(removed(gms))) == ([], 2)


def test_a_changed_env_is_held_in_the_first_run_too(switched, gms):
    result = invoke("run", switched(env="DEV"))
    assert (result.returncode, removed(gms)) == (1, set())
    assert "Removals held: 4" in result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"top": {"pipeline_name": "another"}},
        {"top": {}},  # The file's name is that pipeline's only by chance.
        {"stateful": {"ignore_old_state": True}},
    ],
)
def test_state_that_is_not_the_recipes_is_left_alone(switched, gms, settings):
    step = deliver(switched(**settings))["steps"]["flink_metadata"]
    assert (TAKEN_OVER in step["source"], step["warnings"], removed(gms)) == (False, [], set())


def test_a_recipe_that_removes_nothing_is_refused(gms, tmp_path):
    recipe = write_recipe(tmp_path, source("mysql"), rest(gms), pipeline_name="shop")
    result = invoke("state", "import", recipe)
    assert (result.returncode, "stateful_ingestion.enabled" in result.stderr) == (2, True)
