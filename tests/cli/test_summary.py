"""The sentences that a run prints, from the reports of real runs."""

import json
import logging
import re
from contextlib import suppress

import pytest

from metadata_assets.cli import output, summary
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import Report
from metadata_assets.engine import steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from scripts import reference
from tests.support.pipeline import deliver, invoke, source, write_recipe
from tests.support.table import dataset


def said(recipe):
    """A run's lines, as if it took 2 s."""
    with opened(recipe) as context:
        run = Run.copy(context)
        with suppress(Error):
            run.execute_all()
        lines = summary.of_run(run.report(), context.pipeline, 2)
        return [line.text.replace(context.id, "ID") for line in lines]


def test_a_clean_run_and_then_an_idle_one(table, gms, copy_recipe):
    table.fill(3)
    recipe = copy_recipe(urn_pattern={"deny": [".*t2,"]})
    assert said(recipe) == [
        "Read 2 aspects.",
        "Skipped 1 record by `urn_pattern`.",
        f"Stored 2 records in {gms.url}.",
        "Succeeded in 2.0 s. The run's id is ID.",
    ]
    assert said(recipe)[:-1] == ["Found nothing new at the source."]


def test_what_is_refused_is_not_stored(table, gms, copy_recipe):
    table.fill(2)
    gms.faults.refuse(lambda it: it.urn == dataset(1))
    assert said(recipe := copy_recipe(top={"undo": {"enabled": True}}))[1:] == [
        f"Stored 1 record in {gms.url}.",
        "Error: Not delivered, for example:\n"
        f"status of {dataset(1)}: 422: Failed to validate record",
        "1 refused or unreadable record waits as a dead letter.",
        "Later runs try again, and `metadata-assets dead-letters list` shows them all.",
        "Changes: 1 table added.",
        f"Ended incomplete after 2.0 s. To take this run back: metadata-assets undo {recipe} ID",
    ]


def test_dead_letters_are_counted_once(table, gms, copy_recipe):
    table.fill(7)
    gms.faults.refuse(lambda _: True)
    deliver(recipe := copy_recipe())
    result = invoke("dead-letters", "retry", recipe)
    assert len(re.findall(r"\b7 re", result.stdout + result.stderr)) == 1
    assert result.stdout.startswith("7 refused or unreadable records wait as dead letters.\n")
    assert result.stderr.count("422: Failed to validate record") == 1


def test_a_file_that_is_left_empty_is_named(tmp_path, table):
    (file := tmp_path / "out.json").write_text("The last run's records.")
    lines = said(write_recipe(tmp_path, table.source(), source("file", filename=str(file))))
    assert json.loads(file.read_text()) == []
    assert f"Stored 0 records in {file}." in lines


def test_a_scan_that_finds_nothing_does_not_pass_for_an_idle_copy(tmp_path):
    scan = source("flink", connection={"rest_api_url": "http://127.0.0.1:8081"})  # Never called.
    with opened(write_recipe(tmp_path, scan, {"type": "blackhole"})) as run:
        report = Run(run, "run", [steps.Step("records", "run", lambda *_: None)]).execute_all()
        [first, _] = summary.of_run(report, run.pipeline, 2)
    assert first.text == "Read nothing from the source."


def test_what_is_unconfirmed_is_not_stored(table, copy_recipe):
    table.fill(2)
    assert said(copy_recipe({"mode": "ASYNC_BATCH", "confirm": False}))[1:-1] == [
        "Sent 2 records that are unconfirmed: the target may not have kept what it took."
    ]


@pytest.mark.slow
def test_a_file_that_was_not_finished_is_not_stored(tmp_path, table, monkeypatch):
    def fail(_):
        raise Error("It broke.")

    table.fill(2)
    monkeypatch.setattr("metadata_assets.engine.delivery.incremental.Incremental.finish", fail)
    file = tmp_path / "out.json"
    lines = said(write_recipe(tmp_path, table.source(), source("file", filename=str(file))))
    assert not file.exists()
    assert lines[1:] == [
        f"Prepared 2 records for {file}, but did not finish writing it.",
        "Error: It broke.",
        "Failed after 2.0 s. The run's id is ID.",
    ]


def test_a_database_scan(tmp_path, mysql):
    database = mysql.create_database()
    with database.engine.begin() as connection:
        for name in ("t", "denied", "unprofiled"):
            connection.exec_driver_sql(f"CREATE TABLE {name} (id int)")
        connection.exec_driver_sql("CREATE VIEW v AS SELECT id FROM t")
    login = {key: it for key, it in database.connection.items() if key != "scheme"}
    patterns = {"table_pattern": {"deny": [".*denied"]}, "profile_pattern": {"deny": [".*unprof"]}}
    scan = source("mysql", **login, **patterns, profiling={"enabled": True})
    *read, stored, _ = said(write_recipe(tmp_path, scan, {"type": "blackhole"}))
    assert read == [
        "Read 1 database, 2 tables and 1 view.",
        "Skipped 1 table by pattern.",
        "Profiled 1 table.",
        "Did not profile 1 table that a pattern leaves out.",
    ]
    assert re.fullmatch(r"Discarded \d+ records\.", stored)


@pytest.mark.slow
def test_a_verdict_is_said_once_and_verbose_adds_the_figures(table, copy_recipe):
    table.fill(12)
    result = invoke("verify", copy_recipe(), "--verbose")
    assert (result.stdout + result.stderr).count("not the same as the source: 12 missing.") == 1
    assert "  missing: 12\n  different: 0\n" in result.stdout
    assert "By aspect:\n    status: 12 missing\n" in result.stdout
    assert "verify --repair" in result.stderr


@pytest.mark.slow
def test_an_undo_that_was_refused_does_not_claim_its_changes(table, gms, copy_recipe):
    table.fill(1)
    gms.put(dataset(0), "status", {"removed": True})
    run_id = deliver(recipe := copy_recipe(top={"undo": {"enabled": True}}))["run_id"]
    with gms.faults.refuse(lambda _: True):
        refused = invoke("undo", recipe, run_id, "--yes")
    assert (refused.returncode, "Restored 1 aspect." in refused.stdout) == (1, False)
    assert "Restored 1 aspect." in invoke("undo", run_id, "-c", recipe, "--yes").stdout


@pytest.mark.slow
def test_a_retry_that_meets_an_outage_still_reports(tmp_path, table, gms, copy_recipe):
    table.fill(1)
    gms.faults.refuse(lambda _: True)
    deliver(recipe := copy_recipe())
    assert "unless `undo.enabled` is set" in invoke("undo", recipe).stdout
    gms.stop()
    result = invoke("dead-letters", "retry", recipe, "--report-to", file := tmp_path / "r.json")
    assert (result.returncode, result.stderr.count("Cannot reach")) == (1, 1)
    assert "It is safe to start it again." in result.stdout
    assert json.loads(file.read_text())["outcome"] == "failed"


def test_an_official_connectors_log_takes_verbose(tmp_path, official):
    columns = "resource,subresource,glossary_terms,tags,owners,ownership_type,description,domain"
    (file := tmp_path / "tags.csv").write_text(f'{columns}\n"{dataset(1)}",,,[urn:li:tag:a],,,,\n')
    block = source("csv-enricher", filename=str(file), write_semantics="OVERRIDE")
    python = {"python": str(official.python)}
    recipe = write_recipe(tmp_path, block, {"type": "blackhole"}, connector=python)
    assert "configured successfully" in invoke("run", recipe, "--dry-run", "-v").stderr
    result = invoke("run", recipe, "--dry-run")
    assert result.stderr == ""
    assert re.match(r"Read (\d) records\.\nA run would send \1 records:", result.stdout)
    file.write_text("resource\nurn:li:tag:a\n")
    errors = invoke("run", recipe).stderr
    assert "KeyError: 'subresource'" in errors and "Traceback" not in errors
    assert errors.count("Pipeline Error") == 1


def test_a_warning_that_each_step_repeats_is_shown_once_in_a_run(capsys):
    level = logging.getLogger("metadata_assets").level
    with output.showing_log(debug=False):
        for _ in range(2):
            Report().warn("Odd.")
            Report().warn("Odd.")
            output.begin_run()
    logging.getLogger("metadata_assets").setLevel(level)
    assert capsys.readouterr().err == "Warning: Odd.\n" * 2


@pytest.mark.parametrize("form", ["-c {}", "--config {}", "--config={}"])
def test_the_recipe_may_be_named_as_for_the_official_client(copy_recipe, form):
    result = invoke("dead-letters", "retry", *form.format(copy_recipe()).split())
    assert (result.returncode, result.stdout) == (0, "There are no dead letters.\n")


def test_each_command_with_a_recipe_takes_the_option_and_no_flag_shows_a_type():
    for name, command in reference.commands():
        assert "<bool>" not in invoke(*name.split(), "--help").stdout
        if any(it.name == "recipe" for it in command.params):
            result = invoke(*name.split(), "-c")
            assert (result.returncode, "'-c' requires an argument" in result.stderr) == (2, True)
