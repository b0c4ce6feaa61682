"""`plan` and `undo` on a mirror, which keeps only its deletions."""

import json

from tests.mirror import named, tags
from tests.pipeline import deliver, invoke
from tests.table import START, dataset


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
    assert line.split()[3:] == ["7", "changes", "7", "deletions", run_id]
    result = invoke("undo", mirror.recipe, run_id, "--yes")
    assert (result.returncode, "`verify --repair`" in result.stdout) == (0, True)
    mirror.run()
    assert {key: gms.aspects.get(key) for key in before} == before
