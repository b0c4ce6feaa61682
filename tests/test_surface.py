"""What was released keeps working."""

import json

from tests import surface
from tests.pipeline import invoke

REPORT = {"pipeline", "run_id", "stop_time", "outcome", "steps", "recipe"}
STEP = {"outcome", "seconds", "stop_time", "source", "sink", "warnings", "failures"}
FIGURES = {
    "versioned_aspects": {
        "num_database_aspects_ingested",
        "num_database_parse_errors",
        "database_parse_errors",
        "total_records_written",
        "gms_version",
        "async_batches_split",
    },
    "verification": {"matched", "missing", "different", "only_on_target", "by_aspect", "findings"},
}


def test_no_public_name_is_gone_and_new_ones_are_listed():
    released, current = surface.released(), surface.current()
    assert not released - current, "Programs rely on these."
    assert not current - released, "Run `make docs`."


def test_the_report_keeps_its_keys(table, copy_recipe, tmp_path):
    table.fill(2)
    recipe = copy_recipe(top={"verification": {"after_run": True}})
    assert invoke("run", recipe, "--report-to", tmp_path / "report.json").returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert set(report) >= REPORT
    for name, figures in FIGURES.items():
        step = report["steps"][name]
        assert set(step) >= STEP
        assert set(step["source"] | step["sink"]) >= figures
