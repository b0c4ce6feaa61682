"""What we keep on disk is private, and a plan shows no password."""

import json
import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from metadata_assets.core.home import home
from metadata_assets.recipe.loader import load
from tests.support.pipeline import invoke, lite, rest, source, write_recipe

pytestmark = pytest.mark.slow

URN = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.orders,PROD)"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def records(tmp_path):
    properties = {"url": "jdbc:mysql://etl:hunter2@db", "password": "hunter3"}
    entry = {"entityType": "dataset", "entityUrn": URN, "changeType": "UPSERT"}
    entry |= {
        "aspectName": "datasetProperties",
        "aspect": {"json": {"customProperties": properties}},
    }
    (tmp_path / "in.json").write_text(json.dumps([entry]))
    return source("file", path=str(tmp_path / "in.json"))


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_plan_masks_the_passwords_in_an_aspect(tmp_path, records, gms, options):
    gms.put(URN, "datasetProperties", {"customProperties": {"url": "jdbc:mysql://etl:hunter1@a"}})
    shown = invoke("plan", write_recipe(tmp_path, records, rest(gms)), *options).stdout
    assert "etl:***@db" in shown and "hunter" not in shown


@pytest.mark.parametrize("kind", ["file", "catalog"])
def test_new_output_is_private(tmp_path, records, kind):
    file = tmp_path / "new" / "out"
    sink = lite(file) if kind == "catalog" else source("file", filename=str(file))
    assert invoke("run", write_recipe(tmp_path, records, sink)).returncode == 0
    assert (mode(file.parent), mode(file)) == (0o700, 0o600)


@pytest.mark.parametrize(("other", "expected"), [("findings", 0o700), ("notes.txt", 0o755)])
def test_an_existing_home_is_closed_if_it_is_ours_alone(tmp_path, monkeypatch, other, expected):
    (folder := tmp_path / "old").mkdir()
    folder.chmod(0o755)
    for name in ("state.sqlite", other):
        (folder / name).touch()
        (folder / name).chmod(0o644)
    monkeypatch.setenv("METADATA_ASSETS_HOME", str(folder))
    assert (mode(home()), mode(folder / "state.sqlite")) == (expected, 0o600)


def test_an_inline_key_has_one_copy_and_a_killed_runs_is_cleared(tmp_path, records, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    program = (
        "import os; from metadata_assets.recipe import key_files;"
        "print(key_files.save('KEY'), flush=True); os.kill(os.getpid(), 9)"
    )
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    killed = subprocess.run(
        [sys.executable, "-c", program], env=variables, capture_output=True, text=True, check=False
    )
    left = Path(killed.stdout.strip())
    assert (killed.returncode, left.read_text()) == (-signal.SIGKILL, "KEY")
    settings = {"server": "http://localhost", "__DATAHUB_TO_FILE_ca_certificate_path": "KEY"}
    recipe = write_recipe(tmp_path, records, source("datahub-rest", **settings))

    [own] = {Path(load(recipe).recipe.sink.config.ca_certificate_path) for _ in range(3)}

    assert (own.read_text(), mode(own), mode(own.parent)) == ("KEY", 0o600, 0o700)
    assert not left.parent.exists()


def test_a_secret_in_an_address_stays_out_of_reports_and_dagster(tmp_path, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "planted1")
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    (tmp_path / "planted1.json").write_text("[]")
    block = source("file", path=str(tmp_path / "${FEED_TOKEN}.json"))
    recipe = write_recipe(tmp_path, block, source("file", filename="${OUT}/${FEED_TOKEN}.json"))
    run, proof = tmp_path / "run.json", tmp_path / "proof.html"
    commands = [f"run --report-to {run}", f"verify --report-to {proof}", "status --json"]
    results = [invoke(*it.split(), recipe) for it in (*commands, "state show --json")]
    assert [it.returncode for it in results] == [0] * 4
    files = [run, proof, *(it for it in (home() / "dagster").rglob("*") if it.is_file())]
    assert [it.args for it in results if "planted1" in it.stdout + it.stderr] == []
    assert [it.name for it in files if b"planted1" in it.read_bytes()] == []
    assert f"{tmp_path}/out/***.json" in run.read_text()
