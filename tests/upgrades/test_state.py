"""A state store of each released format opens whole. These files never change."""

import json
import lzma
from pathlib import Path

import pytest

from metadata_assets import StateResource
from metadata_assets.sources.datahub.cursor import Cursor
from metadata_assets.state import tables
from tests.pipeline import invoke

STORED = sorted(Path(__file__).parent.glob("state-*.sqlite.xz"))


def holds(now, then):
    """Later releases may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_todays_format_is_stored():
    assert f"state-{tables.VERSION}.sqlite.xz" in [file.name for file in STORED]


@pytest.mark.parametrize("stored", STORED, ids=lambda file: file.name)
def test_it_opens_whole_and_can_be_written_to(stored, tmp_path, monkeypatch):
    (tmp_path / "state").write_bytes(lzma.decompress(stored.read_bytes()))
    monkeypatch.setenv("METADATA_ASSETS_STATE_URL", f"sqlite:///{tmp_path}/state")
    stem = stored.with_suffix("")
    recipe, then = stem.with_suffix(".yml"), json.loads(stem.with_suffix(".json").read_bytes())

    state = json.loads(invoke("state", "show", recipe, "--json").stdout)
    letters = invoke("dead-letters", "list", recipe, "--json").stdout.splitlines()
    assert holds({"state": state, "dead_letters": list(map(json.loads, letters))}, then)
    positions = {it["stream"]: it["position"] for it in state["checkpoints"] if it["in_use"]}
    assert Cursor.read(positions["versioned_aspects"]).createdon.year == 2024
    assert positions["timeseries_aspects"]
    assert StateResource().get("stored", "watermark") == {"day": "2024-01-01"}

    assert invoke("dead-letters", "drop", recipe, "--all").returncode == 0
    assert json.loads(invoke("state", "show", recipe, "--json").stdout)["dead_letters"] == 0
