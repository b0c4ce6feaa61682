"""A state store of each released format opens whole.

For each, `state-N.sqlite.xz` is the store, `state-N.yml` its recipes, and `state-N.json` what that
release read from it. Never make them again: a new format gets a new set.
"""

import json
import lzma
from pathlib import Path

import msgspec
import pytest
import yaml

from metadata_assets import StateResource
from metadata_assets.core.model.proposal import Refusal
from metadata_assets.engine.context import opened
from metadata_assets.sources.datahub.cursor import Cursor
from metadata_assets.sources.datahub.offsets import Bookmark
from metadata_assets.sources.flink import snapshot
from metadata_assets.state import checkpoints, tables

STORED = sorted(Path(__file__).parent.glob("state-*.sqlite.xz"))
UNREAD = {"witness", "likely"}
"""Fields that an earlier release stored, and that no later one read."""
POSITIONS = {"versioned_aspects": Cursor.read, "timeseries_aspects": Bookmark.read}


@pytest.fixture(params=STORED, ids=lambda file: file.name)
def stem(request, tmp_path, monkeypatch):
    (tmp_path / "state").write_bytes(lzma.decompress(request.param.read_bytes()))
    monkeypatch.setenv("METADATA_ASSETS_STATE_URL", f"sqlite:///{tmp_path}/state")
    return request.param.with_suffix("")


def opened_runs(recipes, folder):
    for recipe in yaml.safe_load_all(recipes.read_text()):
        (path := folder / "recipe.yml").write_text(yaml.safe_dump(recipe))
        with opened(path) as run:
            yield run


def routes(run):
    return list(map(run.pipeline.route, run.all_streams))


def letters(run, route):
    return list(run.state.dead_letters(route))


def pending(run, route):
    kinds = [run.state.pending(route, kind) for kind in ("queued", "held")]
    return [list(records.pages(records.last_seq())) for records in kinds]


def contents(run):
    """What a run of this recipe finds, each part decoded as the run would decode it."""
    state, name, notes = run.state, run.pipeline.name, run.state.notes
    kept = {
        f"{route.stream} {kind}": checkpoint
        for route in routes(run)
        for kind, checkpoint in state.checkpoints(route).by_name().items()
    }
    for stream in (it for it in run.pipeline.streams if it.is_full_listing):
        entries = [
            it for page in state.inventory(run.pipeline.target.identity).pages() for it in page
        ]
        if urns := [entry.urn for entry in entries if entry.aspect == "status"]:
            kept[f"{stream.name} listed"] = checkpoints.Checkpoint({"urns": urns})
    reports = [run.to_json() for run in state.runs.latest(10)]
    made = [[it, *state.changes.of_run(it.id).pages()] for it in state.changes.runs()]
    found = {
        "checkpoints": kept,
        "positions": {k: POSITIONS.get(k.split()[0], dict)(it.position) for k, it in kept.items()},
        "letters": [it._asdict() for route in routes(run) for it in letters(run, route)],
        "pending": [pending(run, route) for route in routes(run)],
        "snapshots": [snapshot.load(notes, step) for step in (snapshot.JOBS, snapshot.LINEAGE)],
        "watermark": StateResource().get(name, "watermark"),
        "runs": reports,
        "changes": made,
    }
    return json.loads(msgspec.json.encode(found))


def holds(now, then):
    """Later releases may say more."""
    if isinstance(then, dict) and isinstance(now, dict):
        if "urns" in then:  # A listing has become the inventory, which has its own order.
            return sorted(then["urns"]) == sorted(now["urns"])
        return all(
            key in now and holds(now[key], value)
            for key, value in then.items()
            if key not in UNREAD
        )
    if isinstance(then, list) and isinstance(now, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_todays_format_is_stored():
    assert f"state-{tables.VERSION}.sqlite.xz" in [file.name for file in STORED]


def test_it_opens_whole(stem, tmp_path):
    then = json.loads(stem.with_suffix(".json").read_bytes())
    now = {it.pipeline.name: contents(it) for it in opened_runs(stem.with_suffix(".yml"), tmp_path)}
    assert [name for name in then if not holds(now[name], then[name])] == []


def test_it_can_be_written_to(stem, tmp_path):
    moved = checkpoints.Checkpoint({"moved": True})
    for run in opened_runs(stem.with_suffix(".yml"), tmp_path):
        for route in routes(run):
            before = letters(run, route)
            run.state.checkpoints(route).save(moved)
            assert run.state.checkpoints(route).load() == moved
            again = [Refusal(letter.record, "again") for letter in before]
            run.state.dead_letters(route).add(route, run.id, again, readable=True)
            # A record that fails again must find its old letter.
            attempts = {letter.id: letter.attempts for letter in letters(run, route)}
            assert attempts == {letter.id: letter.attempts + 1 for letter in before}
