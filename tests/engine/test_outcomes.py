"""A run's outcome where features meet: transformers, forwarding, retries and refusals."""

import json
import os
import subprocess
import sys
from datetime import datetime

import pytest

from tests.connectors.recipes import TEAM, tables
from tests.support.changing import Setup, deletion, properties, tags
from tests.support.pipeline import rest, source, write_recipe
from tests.support.table import START, dataset, status
from tests.support.verifying import is_deletion

pytestmark = pytest.mark.slow

A = dataset("a")
DAY = ("--from", "2024-01-03", "--to", "2024-01-04")
ADD_TAGS = "datahub.ingestion.transformer.add_dataset_tags.SimpleAddDatasetTags"


def command(*words):
    return [sys.executable, "-B", "-m", "metadata_assets", *map(str, words)]


def cli(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, cwd=os.environ["HOME"])


@pytest.fixture
def tagging(table, copy_recipe, official):
    table.insert((dataset(n), "status", status(n), datetime(2024, 1, 3, 5)) for n in range(5))
    transformers = [{"type": ADD_TAGS, "config": {"tag_urns": ["urn:li:tag:x"]}}]
    return copy_recipe(
        top={"connector": {"python": str(official.python)}, "transformers": transformers}
    )


def test_a_repeated_backfill_fails_while_its_records_are_refused(tagging, gms):
    with gms.faults.invalidate(lambda it: it.aspect == "globalTags"):
        assert [cli("run", tagging, *DAY).returncode for _ in range(2)] == [1, 1]


def test_a_day_whose_records_were_refused_is_not_materialized(tagging, gms):
    script = (
        "import sys; from metadata_assets import build_definitions\n"
        "job = build_definitions(sys.argv[1]).resolve_job_def('copy_backfill')\n"
        "result = job.execute_in_process(partition_key='2024-01-03', raise_on_error=False)\n"
        "print(result.success, [it.partition for it in result.get_asset_materialization_events()])"
    )
    with gms.faults.invalidate(lambda it: it.aspect == "globalTags"):
        words = [sys.executable, "-B", "-c", script, tagging]
        done = subprocess.run(words, capture_output=True, text=True, cwd=tagging.parent)
    assert done.stdout.strip() == "False []"


def test_a_repair_of_the_catalog_keeps_the_servers_refused_deletion(tmp_path, gms):
    both = Setup(tmp_path)
    both.sink["config"]["forward_to"] = rest(gms, retry_max_times=0)
    both.configure()
    others = [(dataset(n), "globalTags", tags("Gold")) for n in range(20)]
    both.offer((A, "globalTags", tags("Gold")), *others)
    assert cli("run", both.recipe).returncode == 0
    both.offer(deletion(A), *others)
    with gms.faults.fail(422, times=None, when=is_deletion):
        assert cli("run", both.recipe).returncode == 1
        assert A in cli("dead-letters", "list", both.recipe).stdout
        cli("verify", both.recipe, "--exact", "--repair")
    assert cli("dead-letters", "retry", both.recipe).returncode == 0
    assert (A, "globalTags") not in gms.aspects


def test_a_retry_does_not_overwrite_a_concurrent_runs_newer_value(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.offer((A, "datasetProperties", properties("old")))
    with gms.faults.invalidate(lambda it: it.urn == A):
        assert cli("run", setup.recipe).returncode == 1
    with gms.faults.hold(times=1) as held:
        retry = subprocess.Popen(command("dead-letters", "retry", setup.recipe), cwd=tmp_path)
        held.wait()
        setup.offer((A, "datasetProperties", properties("new")))
        run = cli("run", setup.recipe)
    retry.wait()
    assert run.returncode or gms.aspects[A, "datasetProperties"] == properties("new")


def test_a_connector_that_fails_leaves_the_last_file(tmp_path, official, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TEAM))
    out, connector = tmp_path / "out.json", {"python": str(official.python)}
    sink = source("file", filename=str(out))
    for block, code in ((tables(tables=5), 0), (tables(tables=0, then=["complain"]), 1)):
        recipe = write_recipe(tmp_path, block, sink, connector=connector)
        assert cli("run", recipe).returncode == code
    assert len(json.loads(out.read_text())) == 10
    assert json.loads((tmp_path / "out.json.incomplete").read_text()) == []


def test_status_shows_that_runs_are_refused(tmp_path):
    setup = Setup(tmp_path)
    setup.sink = {"type": "blackhole"}
    setup.configure()
    setup.offer((A, "globalTags", tags("Gold")))
    assert cli("run", setup.recipe).returncode == 0
    setup.configure(verification={"after_run": True})
    assert cli("run", setup.recipe).returncode == 2
    assert cli("status", setup.recipe).returncode == 1


def test_report_to_a_pipe_is_one_document(table, copy_recipe):
    table.fill(2)
    assert cli("run", copy_recipe(), "--report-to", "/dev/stdout").stdout.count('"run_id"') == 1


def test_the_page_gets_one_result_after_lost_changes(mirror, table, gms):
    mirror.configure(top={"verification": {"after_run": True, "wait_seconds": 0}})
    for number in range(30):
        mirror.create(dataset(number), START)
    assert cli("run", mirror.recipe).returncode == 0
    table.delete(dataset(1))
    table.write(dataset(2), "status", status("new"))
    for partition in range(mirror.changes.partitions):
        mirror.changes.delete_before(-1, partition)
    results = []

    def note(request):
        if b"dataHubExecutionRequestResult" in (body := request.body or b""):
            results.append(b"SUCCESS" in body)
        return False

    with gms.faults.fail(when=note, times=None):
        assert cli("run", mirror.recipe).returncode == 0
    assert results.count(True) == 1
