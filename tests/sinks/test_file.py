import json
from dataclasses import replace

import pytest

from metadata_assets.engine import steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from tests.support.pipeline import deliver, invoke, source, write_recipe
from tests.support.table import label, status

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new folder" / "out[1].json"


def to_file(out, **config):
    return {"type": "file", "config": {"filename": str(out), **config}}


def test_a_runs_steps_share_one_file_that_appears_at_the_end(tmp_path, table, out):
    table.fill(3)
    with opened(write_recipe(tmp_path, table.source(), to_file(out))) as run:
        first = steps.copy(run.pipeline.streams[0])
        twice = Run(run, "run", [first, replace(first, name="again")])
        twice.execute(first)
        assert not out.exists()
        twice.execute(twice.steps[1])
    assert [int(label(entry["aspect"]["json"])) for entry in json.loads(out.read_text())] == [
        0,
        1,
        2,
    ] * 2
    assert list(out.parent.iterdir()) == [out]


def test_a_failed_run_leaves_the_last_file(tmp_path, table, out):
    table.fill(3)
    recipe = write_recipe(tmp_path, table.source(), to_file(out))
    assert invoke("run", recipe).returncode == 0
    table.execute("DROP TABLE metadata_aspect_v2")
    assert invoke("run", recipe).returncode == 1
    assert len(json.loads(out.read_text())) == 3
    assert list(out.parent.iterdir()) == [out]


def test_the_legacy_form(tmp_path, table, out):
    table.fill(1)
    deliver(write_recipe(tmp_path, table.source(), to_file(out, legacy_nested_json_string=True)))
    [entry] = json.loads(out.read_text())
    assert entry["aspect"] == {"value": json.dumps(status(0)), "contentType": "application/json"}


def test_a_folder_is_refused(tmp_path, table):
    result = invoke("check", write_recipe(tmp_path, table.source(), to_file(tmp_path)))
    assert (result.returncode, "is not a file" in result.stdout) == (1, True)


def test_the_console_prints_only_records_on_standard_output(tmp_path, table):
    table.fill(2)
    result = invoke("run", write_recipe(tmp_path, table.source(), {"type": "console"}))
    assert [
        int(label(json.loads(line)["aspect"]["json"])) for line in result.stdout.splitlines()
    ] == [
        0,
        1,
    ]
    assert "Printed 2 records.\nSucceeded" in result.stderr


def test_retrying_dead_letters_does_not_replace_the_file(tmp_path, table):
    table.fill(3)
    table.write("urn:li:tag:cut", "status", "{cut")
    file, copy = tmp_path / "out.json", table.source(commit_with_parse_errors=True)
    deliver(recipe := write_recipe(tmp_path, copy, source("file", filename=str(file))))
    assert invoke("dead-letters", "retry", recipe).returncode == 2
    assert len(json.loads(file.read_text())) == 3


def test_blackhole_counts_the_records_and_keeps_no_checkpoint(tmp_path):
    entry = {"entityUrn": "urn:li:tag:a", "aspectName": "status", "aspect": {"json": {}}}
    (file := tmp_path / "in.json").write_text(json.dumps([entry | {"changeType": "UPSERT"}]))
    recipe = write_recipe(tmp_path, source("file", path=str(file)), {"type": "blackhole"})
    for _ in range(2):
        assert deliver(recipe)["steps"]["records"]["sink"]["total_records_written"] == 1
