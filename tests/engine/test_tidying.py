"""Nothing that we keep on disk grows without bound."""

import os
import tempfile
import time
from datetime import UTC, datetime, timedelta

from metadata_assets.core.home import home
from metadata_assets.core.model.results import StepReport
from metadata_assets.core.scratch import scratch_folder
from metadata_assets.engine import maintenance
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.engine.tidying import tidy_if_due
from metadata_assets.engine.verify import findings
from metadata_assets.state.changes import AspectChange
from metadata_assets.state.inventory import Entry, Mark
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import supplied_elements
from tests.support.pipeline import deliver
from tests.support.table import dataset


def tidy_after(*days):
    with StateStore() as store:
        for count in days:
            tidy_if_due(store, datetime.now(UTC) + timedelta(days=count))


def test_a_retired_pipeline_loses_only_what_has_expired(table, gms, copy_recipe):
    table.fill(2)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    recipe = copy_recipe(top={"undo": {"enabled": True, "keep_days": 30}})
    first, last = (deliver(recipe)["run_id"] for _ in range(2))
    with opened(recipe) as run:
        large = AspectChange(dataset(9), "status", b"x" * 5_000_000, None)
        run.state.changes.of_run(first).add([large])
    with opened(recipe) as run:
        before = maintenance.describe(run)["checkpoints"][0]["position"]
        tidy_after(20, 22)
        assert first in run.state.changes.counts()
        tidy_after(500, 502)
        assert (run.state.changes.counts(), run.state.changes.runs()) == ({}, [])
        assert [report.run_id for report in run.state.runs.latest(9)] == [last]
        assert maintenance.describe(run)["checkpoints"][0]["position"] == before
        assert run.dead_letters().count() == 1
        assert (home() / "state.sqlite").stat().st_size < 1_000_000


def test_no_lock_leaves_a_file():
    folder = home() / "state.sqlite.locks"
    with StateStore() as store, store.lock("in use").held(0):
        with store.lock("one run's").held(0):
            assert not store.lock("never taken").is_taken()
        assert len(list(folder.iterdir())) == 1
        (folder / "of a killed run").touch()
        tidy_after(0, 2)
        assert len(list(folder.iterdir())) == 1 and store.lock("in use").is_taken()


def test_the_oldest_findings_of_any_pipeline_go_past_a_size(table, copy_recipe, monkeypatch):
    monkeypatch.setattr(findings, "BYTES_KEPT", 150)
    (retired := home() / "findings" / "retired").mkdir(parents=True)
    for days in (1, 2):
        (file := retired / f"{days}.jsonl").write_text("x" * 100)
        os.utime(file, (time.time() - days * 86_400,) * 2)
    with opened(copy_recipe()) as run:
        Run.verify(run).execute_all()
    assert [file.name for file in retired.iterdir()] == ["1.jsonl"]


def test_a_killed_runs_scratch_folder_goes_and_a_live_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as live:
        (dead := live.with_name(f"{live.name}-dead")).mkdir()
        for folder in (live, dead):
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert (live.exists(), dead.exists()) == (True, False)


def test_an_inventory_goes_400_days_after_its_pipelines_last_run(table, gms, copy_recipe):
    table.fill(1)
    deliver(recipe := copy_recipe())
    with opened(recipe) as run:
        plain, holding = (run.state.inventory(target) for target in ("plain", "holding"))
        plain.put([Entry(dataset(1), "status")])
        plain.put_supplied({(dataset(1), "globalTags"): {"urn:li:tag:a": True}})
        holding.put([Entry(dataset(1), "status", Mark.TO_SOFT_DELETE)])
        failed = run.report_of("run", {"aspects": StepReport("run", "failed")})
        run.state.runs.record(failed, datetime.now(UTC) + timedelta(days=300))
        tidy_after(500, 502)
        assert list(plain.pages())
        tidy_after(702, 704)
        assert not list(plain.pages()) and list(holding.pages())
        assert not run.state.store.rows(supplied_elements.select())
