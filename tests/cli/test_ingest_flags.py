"""A command line that was written for `datahub ingest`."""

import io
import json

import pytest

from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.recipe.loader import load
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.table import dataset

pytestmark = pytest.mark.slow

STATEFUL = {"stateful_ingestion": {"enabled": True}}


@pytest.fixture
def listing(tmp_path, gms, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(numbers, sink=None, top=(), **config):
        records = (Proposal.of(dataset(n), "status", {"removed": False}) for n in numbers)
        (tmp_path / "in.json").write_bytes(b"\n".join(map(encode_entry, records)))
        block = source("file", **{"path": "in.json"} | config)
        return write_recipe(tmp_path, block, sink or rest(gms), **dict(top))

    return write


@pytest.fixture
def pipe(monkeypatch):
    def piped(recipe):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(recipe.read_bytes())))
        return "-"

    return piped


def live(gms):
    return {name for (name, _), value in gms.aspects.items() if value.get("removed") is False}


def test_a_recipe_on_standard_input(listing, pipe, gms):
    result = invoke("run", "-c", pipe(listing([1])))
    assert (result.returncode, live(gms)) == (0, {dataset(1)}), result.stderr
    assert invoke("follow", pipe(listing([1]))).returncode == 2


def test_piped_recipes_share_state_only_by_name(listing, pipe):
    one, same, other = (load(pipe(listing([], aspect=it))).name for it in ("a", "a", "b"))
    assert one == same != other
    result = invoke("run", "-c", pipe(listing([1], **STATEFUL)))
    assert result.returncode == 2 and "needs a `pipeline_name`" in result.stderr
    assert load(pipe(listing([1], top={"pipeline_name": "own"}, **STATEFUL))).name == "own"


def test_a_preview_removes_nothing(listing, gms):
    deliver(listing(range(100, 103), **STATEFUL))
    recipe = listing([*range(12), 100, 101], top={"verification": {"after_run": True}}, **STATEFUL)
    assert invoke("run", recipe, "--preview").returncode == 0
    assert live(gms) == set(map(dataset, [*range(10), 100, 101, 102]))
    deliver(recipe)
    assert live(gms) == set(map(dataset, [*range(12), 100, 101]))


def test_a_preview_moves_no_checkpoint(table, gms, copy_recipe):
    table.fill(5)
    recipe = copy_recipe(lookback_seconds=0)
    for count, stored in ((2, 2), (99, 5)):
        assert invoke("run", recipe, "--preview", "--preview-workunits", count).returncode == 0
        assert len([name for name, _ in gms.aspects if ":dataset:" in name]) == stored
    assert sum(it["sink"]["total_records_written"] for it in deliver(recipe)["steps"].values()) == 5
    assert (
        invoke("run", recipe, "--preview", "--from", "2024-01-01", "--to", "2024-01-02").returncode
        == 2
    )


def test_a_preview_does_not_replace_a_whole_file(listing, tmp_path):
    deliver(recipe := listing(range(12), source("file", filename="out.json")))
    assert invoke("run", recipe, "--preview").returncode == 0
    files = (tmp_path / name for name in ("out.json", "out.json.incomplete"))
    assert [len(json.loads(file.read_text())) for file in files] == [12, 10]


@pytest.mark.parametrize("flags", [(), ("-n",)])
def test_strict_warnings(listing, tmp_path, flags):
    assert invoke("run", listing([1]), "--strict-warnings", *flags).returncode == 0
    recipe = listing([1], read_mode="BATCH")
    assert invoke("run", recipe, "--no-strict-warnings", *flags).returncode == 0
    assert (
        invoke("run", recipe, "--strict-warnings", "--report-to", "r.json", *flags).returncode == 1
    )
    assert json.loads((tmp_path / "r.json").read_text())["outcome"] == "incomplete"


def test_the_default_report_and_progress(listing, gms, tmp_path, monkeypatch):
    for name in ("_TICK_SECONDS", "_LINE_SECONDS"):
        monkeypatch.setattr(f"metadata_assets.engine.delivery.progress.{name}", 0)

    def run(*flags):
        result = invoke("run", listing([1]), *flags)
        assert result.returncode == 0
        return "a second" in result.stderr, bool(gms.runs)

    assert run("--no-default-report", "--no-progress", "--no-spinner") == (False, False)
    assert run("--report-to", "datahub") == (True, True)
    assert not (tmp_path / "datahub").exists()


@pytest.mark.parametrize(("path", "code"), [("in.json", 0), ("absent.json", 1)])
def test_only_the_source_is_tested(listing, gms, tmp_path, path, code):
    listing([1])
    recipe = write_recipe(tmp_path, source("file", path=path), None)
    result = invoke("run", recipe, "--test-source-connection", "--report-to", "r.json")
    connection = json.loads((tmp_path / "r.json").read_text())["basic_connectivity"]
    assert (result.returncode, connection["capable"]) == (code, not code)
