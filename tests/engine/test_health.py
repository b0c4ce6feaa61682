"""What `status` says when names, clocks and processes misbehave."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from metadata_assets import Error, UsageError
from metadata_assets.core import cron
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine import steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery.selection import claim_state
from metadata_assets.engine.health import health
from metadata_assets.engine.run import Run
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.state.notes import LAST_RUN_OF_FOLLOW
from tests.services.gms import GMS
from tests.support.jobs import execute
from tests.support.pipeline import deliver, invoke, lite, rest, source, write_recipe
from tests.support.status import status
from tests.support.table import dataset

pytestmark = pytest.mark.slow

DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)


def kinds(recipe):
    return [concern["kind"] for concern in status(recipe)["concerns"]]


def verify(recipe):
    with opened(recipe) as run:
        Run.verify(run).execute_all()


def fail(recipe, name="versioned_aspects", message="It is down."):
    def work(*_):
        raise TransientError(message)

    with opened(recipe) as run, pytest.raises(TransientError):
        Run(run, "run", [steps.Step(name, "run", work)]).execute_all()


def in_folder(tmp_path, folder, *blocks, **top):
    (tmp_path / folder).mkdir(exist_ok=True)
    return write_recipe(tmp_path / folder, *blocks, verification={"wait_seconds": 0}, **top)


def test_recipes_of_one_name_have_their_own_runs_and_proofs(tmp_path, table, gms, monkeypatch):
    monkeypatch.setattr("metadata_assets.state.runs.KEPT_STEPS", 1)
    table.fill(1)
    with GMS() as other:
        prod = in_folder(tmp_path, "prod", table.source(), rest(gms))
        test = in_folder(tmp_path, "test", table.source(), rest(other))
        gms.faults.fail(401, times=None)
        with pytest.raises(Error):
            deliver(prod)
        deliver(test), verify(test)
    found = status(prod)
    assert (found["outcome"], found["last_proof"], kinds(prod)) == ("failed", None, ["failed"])
    assert (status(test)["last_proof"]["result"], kinds(test)) == ("equal", [])
    assert "succeeded" not in invoke("state", "show", prod).stdout


def test_a_refused_namesake_neither_borrows_nor_spoils_the_others_health(tmp_path, table, gms):
    table.fill(1)
    sales = in_folder(tmp_path, "sales", table.source(), rest(gms))
    hr = in_folder(tmp_path, "hr", table.source(urn_pattern={"allow": ["hr"]}), rest(gms))
    deliver(sales)
    with pytest.raises(UsageError, match="are both the pipeline"):
        deliver(hr)
    assert (kinds(sales), kinds(hr), status(hr)["outcome"]) == ([], ["broken"], "never run")


@pytest.mark.parametrize("sink", ["server", "file"])
def test_stateful_official_sources_of_one_name_do_not_share_their_state(tmp_path, gms, sink):
    def claim(folder, server=gms.url):
        block = source("postgres", database=folder, stateful_ingestion={"enabled": True})
        to = {"server": source("datahub-rest", server=server)}
        to["file"] = source("file", filename=str(tmp_path / f"{folder}.json"))
        recipe = in_folder(tmp_path, folder, block, to[sink], datahub_api={"server": server})
        with opened(recipe) as run:
            claim_state(run, run.pipeline.streams[0])
        return recipe

    claim("sales").unlink()  # As when it is on another machine that shares the store.
    with pytest.raises(UsageError, match="`pipeline_name` of its own"):
        claim("hr")
    claim("hr", f"{gms.url}/another")


def test_state_under_an_old_address_needs_attention_and_history_moves(table, gms, copy_recipe):
    table.fill(2)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    deliver(copy_recipe())
    recipe = copy_recipe(sink={"server": gms.url.replace("127.0.0.1", "localhost")})
    assert kinds(recipe) == ["broken"]
    invoke("state", "move", recipe)
    assert (status(recipe)["outcome"], kinds(recipe)) == ("incomplete", ["dead_letters"])


def test_a_failure_before_the_catalog_is_made_is_forgotten_by_a_success(tmp_path, table):
    table.fill(1)
    fail(recipe := write_recipe(tmp_path, table.source(), lite(tmp_path / "a.duckdb")))
    assert kinds(recipe) == ["failed"]
    deliver(recipe)
    assert (status(recipe)["outcome"], kinds(recipe)) == ("succeeded", [])


def test_a_clock_that_was_ahead_hides_no_failure_and_erases_nothing(
    table, gms, copy_recipe, monkeypatch
):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + 30 * DAY

    table.fill(1)
    first = deliver(recipe := copy_recipe(top={"undo": {"enabled": True}}))["run_id"]
    with monkeypatch.context() as patch:
        patch.setattr("metadata_assets.engine.run.datetime", Ahead)
        for _ in range(2):
            deliver(recipe, stop_time=Ahead.now(UTC))
    assert kinds(recipe) == ["clock"]
    fail(recipe)
    assert (status(recipe)["outcome"], kinds(recipe)) == ("failed", ["failed", "clock"])
    deliver(recipe)
    assert kinds(recipe) == []
    assert first in invoke("undo", recipe).stdout


def test_a_run_of_one_stream_does_not_hide_anothers_failure(tmp_path, gms):
    block = source("mysql", host_port=gms.url.removeprefix("http://"), profiling={"enabled": True})
    fail(recipe := write_recipe(tmp_path, block, rest(gms)), "profiles")
    with opened(recipe) as run:
        Run(run, "run", [steps.Step("schemas", "run", lambda *_: None)]).execute_all()
    assert status(recipe)["attention"] == ["profiles failed: It is down."]


@pytest.mark.parametrize("has_copied", [True, False])
def test_a_frozen_follow_needs_attention_after_minutes(table, copy_recipe, has_copied):
    table.fill(1)
    recipe, now = copy_recipe(), datetime.now(UTC)
    if has_copied:
        deliver(recipe)
    with opened(recipe) as run:
        run.hold_pipeline()
        run.state.notes.write(LAST_RUN_OF_FOLLOW, run.id)
        with (copy := Run.copy(run)).recording(copy.steps[0]):
            found = [health(run, now + minutes * MINUTE).concerns for minutes in (10, 20)]
    assert [[it.kind for it in concerns] for concerns in found] == [[], ["overdue"]]
    assert "frozen" in found[1][0].cause


def test_a_verification_that_gives_no_proof_needs_attention(table, gms, copy_recipe):
    table.fill(1)
    deliver(recipe := copy_recipe())
    verify(recipe)
    gms.faults.fail(401, times=None, when=lambda _: True)
    with pytest.raises(Error):
        verify(recipe)
    gms.faults.clear()
    deliver(recipe)
    [concern] = status(recipe)["concerns"]
    assert "401" in concern["cause"] and "verify" in concern["next_step"]
    assert "equal" not in invoke("status", recipe).stdout
    metrics = invoke("status", recipe, "--prometheus").stdout.splitlines()
    assert [it[-3:] for it in metrics if "last_proof_passed{" in it] == ["0.0"]
    assert [it[-3:] for it in metrics if 'kind="unverified"' in it] == ["1.0"]
    verify(recipe)
    assert kinds(recipe) == []


def test_a_verification_is_under_way_or_was_killed(table, copy_recipe, monkeypatch, tmp_path):
    def look(_):
        seen.append(status(recipe)["attention"])
        for lock in (tmp_path / ".metadata-assets/state.sqlite.locks").iterdir():
            lock.unlink()
        seen.append(status(recipe)["attention"])

    recipe, seen = copy_recipe(), []
    monkeypatch.setattr(Audit, "compare_all", look)
    verify(recipe)
    assert seen == [[], ["The last verification was killed."]]


def test_the_cause_is_shown_and_no_proof_is_asked_of_a_scan(tmp_path, gms):
    recipe = write_recipe(tmp_path, source("dbt", manifest_path="gone.json"), rest(gms))
    fail(recipe, "records", "dbt stopped early.\nPipeline Error\n  No such file: gone.json")
    shown = invoke("status", recipe).stdout + invoke("state", "show", recipe).stdout
    assert "No such file: gone.json" in shown
    assert "proof" not in shown.lower() and "`verify`" not in shown


@pytest.mark.parametrize(
    ("schedule", "gap"),
    [
        ("0 0 1-15 * *", 17 * DAY),
        ("@monthly", 31 * DAY),
        ("* * * * *", MINUTE),
        ("0 1,23 * * *", timedelta(hours=22)),
        ("*/5 9-17 * * mon-fri", timedelta(days=2, hours=15, minutes=5)),
        ("0 0 * 1-11 *", 32 * DAY),
        ("0 0 29 2 *", 1461 * DAY),
        ("0 0 * * 1#1", 35 * DAY),
    ],
)
def test_lateness_goes_by_the_longest_gap(schedule, gap):
    assert cron.age_after_missing(schedule, 1) - cron.age_after_missing(schedule, 0) == gap


def test_relative_paths_are_judged_where_the_recipe_ran(tmp_path, gms, monkeypatch):
    entry = encode_entry(Proposal.of(dataset(1), "status", {"removed": False}))
    recipe = write_recipe(tmp_path, source("file", path="in.json"), rest(gms))
    for name in ("first", "second", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "in.json").write_bytes(entry)
    monkeypatch.chdir(tmp_path / "first")
    deliver(recipe)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    monkeypatch.chdir(tmp_path / "second")
    deliver(recipe)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert kinds(recipe) == ["dead_letters"]
    for command in (("state", "show"), ("dead-letters", "list")):
        assert "Dead letters: 1" in invoke(*command, recipe).stdout
    assert invoke("dead-letters", "retry", recipe).returncode == 1
    assert invoke("dead-letters", "drop", recipe, "--all").stdout == "Dropped: 1\n"
    assert Path.cwd().name == "elsewhere"
    monkeypatch.chdir(tmp_path / "first")
    assert status(recipe)["outcome"] == "succeeded"


@pytest.mark.parametrize(("host", "lacking"), [("cli", "GMS"), ("cli", "NAME"), ("job", "GMS")])
def test_a_run_that_cannot_load_its_recipe_has_failed(tmp_path, gms, monkeypatch, host, lacking):
    (tmp_path / "in.json").write_text("[]")
    block, sink = source("file", path=str(tmp_path / "in.json")), rest(gms, server="${GMS}")
    recipe = write_recipe(tmp_path, block, sink, pipeline_name="${NAME}")
    monkeypatch.setenv("GMS", gms.url)
    monkeypatch.setenv("NAME", "copy")
    deliver(recipe)
    with monkeypatch.context() as under_cron:
        under_cron.delenv(lacking)
        assert invoke("run", recipe, "--dry-run").returncode == 2
    assert kinds(recipe) == []
    with monkeypatch.context() as under_cron:
        under_cron.delenv(lacking)
        assert invoke("run", recipe).returncode if host == "cli" else not execute(recipe).success
    found = status(recipe)
    assert found["outcome"] == "failed" and f"{lacking} is not set" in found["attention"][0]
    deliver(recipe)
    assert kinds(recipe) == []


def test_environments_do_not_share_a_connectors_state(tmp_path, gms, monkeypatch):
    def claim(environment, sink, **top):
        monkeypatch.setenv("METADATA_ASSETS_ENV", environment)
        block = source("postgres", database="${DB}", stateful_ingestion={"enabled": True})
        monkeypatch.setenv("DB", f"shop_{environment}")
        with opened(write_recipe(tmp_path, block, sink, **top)) as run:
            claim_state(run, run.pipeline.streams[0])

    claim("prod", rest(gms))
    for other in ("dev", ""):
        with pytest.raises(UsageError, match="has run with --env prod"):
            claim(other, rest(gms))
    assert kinds(tmp_path / "copy.yml") == ["broken"]
    claim("prod", rest(gms))
    claim("dev", rest(gms), pipeline_name="copy_dev")
    claim("dev", rest(gms, server=f"{gms.url}/another"))
    for environment in ("prod", "dev"):
        claim(environment, lite(tmp_path / "catalog.duckdb"))
