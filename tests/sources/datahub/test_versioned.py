"""Which rows a run copies, and what it does to them."""

from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.core.model.results import Window
from tests.support.pipeline import deliver, invoke, letters
from tests.support.table import START, dataset, definition, now

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
PROPERTY = "urn:li:structuredProperty:tier"
VALUE = {"properties": [{"propertyUrn": PROPERTY, "values": [{"string": "gold"}]}]}
POLICY = {
    "displayName": "",
    "description": "",
    "type": "PLATFORM",
    "state": "ACTIVE",
    "privileges": [],
    "actors": {},
}


def step(report):
    [only] = report["steps"].values()
    return only


def written(report):
    return step(report)["sink"]["total_records_written"]


def test_a_late_commit_is_found_and_an_idle_source_sends_nothing(table, gms, copy_recipe):
    table.write(dataset(1), "status", {})
    deliver(recipe := copy_recipe())
    table.write(dataset("late"), "status", {}, at=now() - 4 * MINUTE)
    assert written(deliver(recipe)) == 1
    assert gms.aspects == table.current
    assert written(deliver(recipe)) == 0
    assert written(deliver(recipe, stop_time=datetime.now(UTC) + 6 * MINUTE)) == 0
    assert step(deliver(recipe))["source"]["num_database_aspects_ingested"] == 0


def test_stop_time_bounds_a_run_and_the_next_takes_the_rest(table, gms, copy_recipe):
    table.fill(10, step=DAY)
    report = deliver(recipe := copy_recipe(), stop_time=START.replace(tzinfo=UTC) + 4 * DAY)
    assert (written(report), step(report)["stop_time"]) == (5, "2024-01-05T00:00:00+00:00")
    assert written(deliver(recipe)) == 5


def test_the_lookback_widens_when_clocks_go_back(table, gms, copy_recipe):
    recipe = copy_recipe(database_timezone="Europe/Berlin")
    table.write(dataset("summer"), "status", {}, at=datetime(2024, 10, 27, 2, 55))
    deliver(recipe, stop_time=datetime(2024, 10, 27, 0, 58, tzinfo=UTC))
    table.write(dataset("winter"), "status", {}, at=datetime(2024, 10, 27, 2, 5))
    deliver(recipe, stop_time=datetime(2024, 10, 27, 1, 10, tzinfo=UTC))
    assert gms.aspects == table.current


def test_a_wrong_zone_delays_rows_and_check_says_so(table, gms, copy_recipe):
    table.write(dataset(1), "status", {}, at=now() + 8 * 60 * MINUTE)
    assert "database_timezone" in invoke("check", recipe := copy_recipe()).stdout
    assert written(deliver(recipe)) == 0
    assert written(deliver(recipe, stop_time=datetime.now(UTC) + DAY)) == 1


@pytest.mark.parametrize("windowed", [False, True])
def test_a_definition_is_stored_before_an_older_value(table, gms, copy_recipe, windowed):
    table.write(dataset(1), "structuredProperties", VALUE, at=START)
    table.write(PROPERTY, "propertyDefinition", definition("tier"), at=START + 9 * DAY)
    start = START.replace(tzinfo=UTC)
    deliver(copy_recipe(), Window(start, start + DAY) if windowed else None)
    first = gms.writes[0]
    assert ([it.urn for it in first.proposals], first.is_async) == ([PROPERTY], False)
    assert gms.aspects == table.current


def test_the_cache_pause_follows_only_definitions_that_were_sent(table, copy_recipe, monkeypatch):
    pauses = []
    monkeypatch.setattr("metadata_assets.sources.datahub.rules.time.sleep", pauses.append)
    table.write(PROPERTY, "propertyDefinition", definition("tier"))
    for _ in range(2):
        deliver(copy_recipe(structured_properties_template_cache_invalidation_interval=7))
    assert pauses.count(7) == 1


def test_what_belongs_to_the_instance_is_skipped_and_counted(table, gms, copy_recipe):
    for urn, aspect, value in [
        ("urn:li:dataHubSecret:s", "dataHubSecretValue", {"name": "s", "value": "x"}),
        ("urn:li:globalSettings:0", "globalSettingsInfo", {}),
        ("urn:li:corpuser:robot", "corpUserInfo", {"active": True, "system": True}),
        ("urn:li:corpuser:robot", "status", {}),
        ("urn:li:corpuser:analyst", "corpUserCredentials", {}),
        ("urn:li:dataHubPolicy:0", "dataHubPolicyInfo", POLICY | {"editable": False}),
        ("urn:li:dataHubPolicy:ours", "dataHubPolicyInfo", POLICY | {"editable": True}),
        ("urn:li:corpuser:analyst", "corpUserInfo", {"active": True}),
        ("urn:li:tag:scratch", "tagProperties", {"name": "scratch"}),
        (dataset(1), "testResults", {}),
    ]:
        table.write(urn, aspect, value)
    report = deliver(copy_recipe(urn_pattern={"deny": ["urn:li:tag:"]}))
    assert {urn for urn, _ in gms.aspects} == {
        "urn:li:dataHubPolicy:ours",
        "urn:li:corpuser:analyst",
    }
    assert step(report)["source"]["skipped"] == {
        "instance_entities": 6,
        "urn_pattern": 1,
        "exclude_aspects": 1,
        "soft_deleted": 0,
    }
    again = {"ignore_old_state": True}
    deliver(copy_recipe(include_instance_entities=["dataHubSecret"], stateful_ingestion=again))
    assert ("urn:li:dataHubSecret:s", "dataHubSecretValue") in gms.aspects


def test_an_entity_that_is_restored_brings_its_skipped_aspects(table, gms, copy_recipe):
    table.write(dataset(1), "subTypes", {"typeNames": []}, at=START)
    table.write(dataset(1), "status", {"removed": True}, at=START + DAY)
    recipe = copy_recipe(include_soft_deleted_entities=False)
    assert step(deliver(recipe))["source"]["skipped"]["soft_deleted"] == 2
    table.write(dataset(1), "status", {"removed": False})
    deliver(recipe)
    assert gms.aspects == table.current


@pytest.mark.usefixtures("no_ingestion_page")
def test_what_a_server_added_is_not_sent_back(table, gms, copy_recipe):
    marks = {"isNoOp": "true", "telemetryTraceId": "1", "appSource": "ui", "ours": "kept"}
    member = {"versionSet": "urn:li:versionSet:(a,dataset)", "version": {}, "sortId": "1"}
    table.write(
        dataset(1), "versionProperties", member | {"isLatest": True}, system={"properties": marks}
    )
    deliver(copy_recipe())
    [sent] = gms.proposals
    assert (sent.value, sent.system_metadata) == (member, {"properties": {"ours": "kept"}})


@pytest.mark.usefixtures("no_ingestion_page")
def test_options_that_alter_records(table, gms, copy_recipe):
    column = {"type": {"type": {"com.linkedin.schema.StringType": {}}}}
    fields = [
        column | {"fieldPath": path, "nativeDataType": str(n)} for n, path in enumerate("aba")
    ]
    schema = {
        "schemaName": "",
        "platform": "urn:li:dataPlatform:mysql",
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.Schemaless": {}},
        "fields": fields,
    }
    table.write(dataset(1), "schemaMetadata", schema, system={"runId": "theirs"})
    options = {"drop_duplicate_schema_fields": True, "preserve_system_metadata": False}
    deliver(copy_recipe(top={"run_id": "ours"}, **options))
    [sent] = gms.proposals
    assert (sent.value["fields"], sent.system_metadata["runId"]) == (fields[:2], "ours")


def test_an_unparsable_row_holds_the_checkpoint_while_the_others_go(table, gms, copy_recipe):
    table.fill(10, step=DAY)
    table.write(dataset("bad"), "status", '{"cut', at=START + 4.5 * DAY)
    recipe = copy_recipe(commit_state_interval=2)
    report = step(deliver(recipe))
    assert len(gms.aspects) == 10
    assert "commit_with_parse_errors" in report["failures"][0]
    [sample] = report["source"]["database_parse_errors"]
    assert (sample["aspect"], sample["urns"]) == ("status", [dataset("bad")])
    assert step(deliver(recipe))["source"]["num_database_parse_errors"] == 1
    table.execute("UPDATE metadata_aspect_v2 SET metadata = '{}' WHERE metadata LIKE '%cut'")
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects == table.current


def test_an_unparsable_row_becomes_a_dead_letter_if_asked(table, gms, copy_recipe):
    table.write(dataset("bad"), "status", '{"cut', at=START)
    table.write(dataset(1), "status", {})
    deliver(recipe := copy_recipe(commit_with_parse_errors=True))
    assert step(deliver(recipe))["source"]["num_database_parse_errors"] == 0
    assert [it["value"] for it in letters(recipe)] == ['{"cut']
    table.execute("UPDATE metadata_aspect_v2 SET metadata = '{}'")
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects == table.current
