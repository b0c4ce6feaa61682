"""`plan` and `undo` on a mirror."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.engine.changes import undo
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import confirm
from metadata_assets.engine.run import Run
from tests.services.topics import until
from tests.support.mirror import named, tags
from tests.support.pipeline import deliver, invoke
from tests.support.table import START, dataset


def planned(mirror):
    totals = json.loads(invoke("plan", mirror.recipe, "--json").stdout)["totals"]
    return {effect: count for effect, count in totals.items() if count and effect != "unchanged"}


def test_its_deletions_are_planned_and_can_be_found_and_undone(mirror, table, gms, monkeypatch):
    monkeypatch.setattr("metadata_assets.state.runs.KEPT_STEPS", 2)
    for number in range(3):
        mirror.create(dataset(number), START, globalTags=tags("a"), datasetProperties=named(0))
    assert planned(mirror) == {"created": 9}
    mirror.run()
    assert "has no run that can be undone" in invoke("undo", mirror.recipe).stdout
    before = dict(gms.aspects)
    table.delete(dataset(0))
    table.delete(dataset(1), "globalTags")
    assert planned(mirror) == {"removed": 6}  # With the two aspects that a server adds.
    run_id = deliver(mirror.recipe)["run_id"]
    mirror.assert_equal()
    mirror.run()
    assert run_id not in invoke("state", "show", mirror.recipe).stdout
    [line] = invoke("undo", mirror.recipe).stdout.splitlines()
    assert line.split()[3:] == f"at most 7 changes and 7 deletions {run_id}".split()
    result = invoke("undo", mirror.recipe, run_id, "--yes")
    assert (result.returncode, "`verify --repair`" in result.stdout) == (0, True)
    mirror.run()
    assert {key: gms.aspects.get(key) for key in before} == before


def test_what_a_stopped_changes_step_left_in_the_queue_is_undone_too(
    mirror, table, gms, monkeypatch
):
    mirror.create(dataset(0), START, datasetProperties=named("old"))
    mirror.run()
    patient = {"undo": {"enabled": True}, "verification": {"wait_seconds": 20}}
    mirror.configure({"mode": "ASYNC_BATCH"}, top=patient, lookback_seconds=0)
    gms.backlog.hold()
    # The scan is past this time, so only the change log brings the value.
    table.write(dataset(0), "datasetProperties", named("new"), at=START - timedelta(days=1))
    with monkeypatch.context() as patched, pytest.raises(TransientError):
        patched.setattr(confirm, "STALLED_SECONDS", 0.1)
        deliver(mirror.recipe)

    with opened(mirror.recipe) as run, ThreadPoolExecutor() as pool:
        [stopped] = undo.undoable_runs(run)
        asked = len(gms.requests)
        undoing = pool.submit(Run.undo(run, stopped).execute_all)
        until(lambda: undoing.done() or len(gms.requests) > asked + 8)
        gms.backlog.release()
        undoing.result()
    assert gms.aspects[dataset(0), "datasetProperties"] == named("old")
