"""What is dropped between the official client's last run and our first is still removed."""

import pytest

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


@pytest.mark.parametrize(("server", "provider"), [("mysql", "datahub"), ("mariadb", "file")])
def test_a_table_dropped_during_the_switch(request, server, provider, official, gms, tmp_path):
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

    assert "Took over" in invoke("state", "import", recipe).stdout
    assert deliver(recipe)["outcome"] == "succeeded"
    assert removed(gms) == {
        f"urn:li:dataset:(urn:li:dataPlatform:{server},{database.name}.old,PROD)"
    }


def test_a_flink_job_is_removed_and_its_datasets_stay(official, gms, tmp_path):
    with cluster(copy("kept"), copy("old", "b", "c")) as flink:
        scan = source("flink", connection=flink.connection, stateful_ingestion=STATEFUL)
        recipe = write_recipe(tmp_path, scan, rest(gms), pipeline_name="jobs")
        run_officially(official, recipe)
        assert any(name.startswith("urn:li:dataset:") for name, _ in gms.aspects)
        flink.jobs.pop()

        assert invoke("state", "import", recipe).returncode == 0
        assert deliver(recipe)["outcome"] == "succeeded"
    flow = "urn:li:dataFlow:(flink,old,PROD)"
    assert removed(gms) == {flow, f"urn:li:dataJob:({flow},old)"}


def test_a_recipe_that_removes_nothing_is_refused(gms, tmp_path):
    recipe = write_recipe(tmp_path, source("mysql"), rest(gms), pipeline_name="shop")
    result = invoke("state", "import", recipe)
    assert (result.returncode, "stateful_ingestion.enabled" in result.stderr) == (2, True)
