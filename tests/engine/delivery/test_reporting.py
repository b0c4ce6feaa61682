"""Runs on DataHub's Ingestion page, and in the `file` reporter's file."""

import json

import pytest

from metadata_assets.core.errors import UsageError
from metadata_assets.orchestration.launch import materialize
from metadata_assets.recipe.loader import load
from tests.support.pipeline import rest, source, write_recipe

pytestmark = pytest.mark.slow

DATASET = "urn:li:dataset:(urn:li:dataPlatform:mysql,a,PROD)"
INFO, INPUT = "dataHubIngestionSourceInfo", "dataHubExecutionRequestInput"
RESULT = "dataHubExecutionRequestResult"


@pytest.fixture
def records(tmp_path):
    entry = {"entityUrn": DATASET, "changeType": "UPSERT", "aspectName": "status"}
    entry |= {"entityType": "dataset", "aspect": {"json": {"removed": False}}}
    (tmp_path / "in.json").write_text(json.dumps([entry]))
    return source("file", path=str(tmp_path / "in.json"))


@pytest.fixture
def run(tmp_path, records, gms):
    def once(sink=None, **top):
        return materialize(load(write_recipe(tmp_path, records, sink or rest(gms), **top)))

    return once


def stored(gms, aspect):
    return {name: value for (name, found), value in gms.runs.items() if found == aspect}


def test_a_run_is_listed_under_the_official_clients_source(official, postgres, gms, tmp_path):
    login = {
        key: it for key, it in postgres.create_database().connection.items() if key != "scheme"
    }
    block = source("postgres", **login, platform_instance="zürich")
    theirs = write_recipe(tmp_path, block, rest(gms), pipeline_name="shop")
    assert official.run_cli("ingest", "-c", theirs).returncode == 0
    [(listed, info)] = stored(gms, INFO).items()
    connector = {"python": str(official.python)}
    materialize(
        load(write_recipe(tmp_path, block, rest(gms), pipeline_name="shop", connector=connector))
    )

    assert stored(gms, INFO).keys() == {listed}
    assert stored(gms, INFO)[listed] | {"config": 0} == info | {"config": 0}
    first, second = (it | {"args": 0, "requestedAt": 0} for it in stored(gms, INPUT).values())
    assert first == second
    reports = [
        json.loads(it["structuredReport"]["serializedValue"]) for it in stored(gms, RESULT).values()
    ]
    first, second = (it["source"]["report"]["aspects_by_subtypes"] for it in reports)
    assert first == second != {}
    assert login["password"] not in json.dumps(list(gms.stored.values()))


def test_an_entry_has_the_recipe_the_report_and_a_link(run, gms, monkeypatch):
    monkeypatch.setenv("METADATA_ASSETS_UI_URL", "https://dagster.example/")
    gms.token = "t0ken-4711"
    more = {"options": {"a": "b"}, "license_key": "c"}
    report = run(rest(gms, token=gms.token), run_id="nightly", flags=more)
    entry = f"urn:li:dataHubExecutionRequest:{report.run_id}"
    recipe = json.loads(gms.runs[entry, INPUT]["args"]["recipe"])
    assert recipe["sink"]["config"] == {"server": gms.url, "token": "***"}
    assert recipe["flags"] == {"options": "***", "license_key": "***"}
    result = gms.runs[entry, RESULT]
    assert result["status"] == "SUCCESS"
    assert f"https://dagster.example/runs/{report.run_id}" in result["report"]
    sink = json.loads(result["structuredReport"]["serializedValue"])["sink"]["report"]
    assert sink["total_records_written"] == 1
    assert {it.aspect for it in gms.proposals[:2]} == {INFO, INPUT}  # It is listed while it runs.


@pytest.mark.parametrize("fault", ["refusal", "error"])
def test_a_failure_is_shown_with_its_cause(run, gms, tmp_path, fault):
    if fault == "refusal":
        gms.faults.refuse(lambda it: it.urn == DATASET, 422, "no")
    else:
        (tmp_path / "in.json").unlink()
    run()
    [result] = stored(gms, RESULT).values()
    [failure] = json.loads(result["structuredReport"]["serializedValue"])["source"]["report"][
        "failures"
    ]
    assert result["status"] == "FAILURE"
    assert ("not delivered" if fault == "refusal" else "in.json") in failure["message"]


@pytest.mark.parametrize(("required", "outcome"), [(False, "succeeded"), (True, "incomplete")])
def test_failing_to_report_is_a_warning_unless_it_is_required(run, gms, required, outcome):
    gms.faults.refuse(lambda it: it.aspect == RESULT, 403, "no privilege")
    report = run(reporting=[{"type": "datahub", "required": required}])
    step = report.steps["records"]
    assert report.outcome == outcome and (DATASET, "status") in gms.aspects
    assert "Ingestion page" in (step.failures if required else step.warnings)[0]


def test_an_idle_incremental_run_adds_no_entry(copy_recipe, table, gms):
    table.write(DATASET, "status", {"removed": False})
    recipe = copy_recipe(top={"verification": {"after_run": True, "wait_seconds": 0}})
    for _ in range(2):
        assert materialize(load(recipe)).outcome == "succeeded"
    [result] = stored(gms, RESULT).values()
    steps = json.loads(result["structuredReport"]["serializedValue"])["steps"]
    assert list(steps) == ["versioned_aspects", "verification"]


def test_the_settings(run, gms, tmp_path):
    run(reporting=[source("datahub", enabled=False), source("file", filename=str(tmp_path / "r"))])
    assert not stored(gms, INFO)
    assert json.loads((tmp_path / "r").read_text())["sink"]["report"]["total_records_written"] == 1
    file = source("file", filename=str(tmp_path / "out.json"))
    run(file, reporting=[source("datahub", report_recipe=False, sink=rest(gms))])
    assert [it["config"]["recipe"] for it in stored(gms, INFO).values()] == [""]
    assert "dataHub" not in (tmp_path / "out.json").read_text()


@pytest.mark.parametrize(
    ("reporter", "words"),
    [
        (source("datahub", report_recip=False), "config.report_recip: unknown key"),
        (source("file"), "config.filename: Field required"),
        (source("acme.Reporter"), "type: a reporter class of your own"),
    ],
)
def test_a_wrong_reporter_is_skipped_unless_it_is_required(tmp_path, records, reporter, words):
    pipeline = load(write_recipe(tmp_path, records, source("console"), reporting=[reporter]))
    [warning] = pipeline.warnings
    assert warning.startswith(f"reporting.0.{words}") and not pipeline.recipe.reporting[0].config
    required = [reporter | {"required": True}]
    with pytest.raises(UsageError, match=r"reporting\.0"):
        load(write_recipe(tmp_path, records, source("console"), reporting=required))


def test_a_kafka_sink_carries_the_entry_of_an_unconfirmed_copy(table, inbox, tmp_path):
    table.write(DATASET, "status", {"removed": False})
    recipe = write_recipe(tmp_path, table.source(), inbox.sink())
    assert materialize(load(recipe)).steps["versioned_aspects"].sink["unconfirmed"] == 1
    assert {aspect for _, aspect in inbox.values()} == {"status", INFO, INPUT, RESULT}
