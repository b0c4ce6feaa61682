"""A report keeps its fields through the state store, and decides the exit code."""

from datetime import UTC, datetime

import pytest

from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.model.report import Problem, Report
from metadata_assets.core.model.results import RunReport, StepError, StepReport, Timing, Window
from metadata_assets.state.runs import RunHistory
from metadata_assets.state.store import StateStore

AT = datetime(2025, 3, 1, tzinfo=UTC)


def run_of(*steps):
    return RunReport("p", "run", "run", AT, {f"step{n}": step for n, step in enumerate(steps)}, {})


def failed(error):
    return StepReport.of("run", Report(), Timing(AT, 1.5, Window(AT, AT)), StepError.of(error))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (UsageError("x"), "usage"),
        (TransientError("x"), "transient"),
        (PermanentError("x"), "permanent"),
        (KeyError("x"), "unexpected"),
        (KeyboardInterrupt(), "stopped"),
    ],
)
def test_the_kind_of_error_is_stored(error, kind):
    with StateStore() as store:
        RunHistory(store, "p").record(run := run_of(failed(error)), AT)
        assert RunHistory(store, "p").report("run") == run
    assert run.steps["step0"].error.kind == kind


def test_a_checks_severity_does_not_depend_on_its_text():
    report = Report()
    report.warn("The same words.", "mild")
    report.fail("The same words.", "grave")
    with StateStore() as store:
        RunHistory(store, "p").record(run_of(StepReport.of("run", report)), AT)
        assert RunHistory(store, "p").report("run").steps["step0"].failed_checks == {
            "mild": Problem("warning", "The same words.", "mild"),
            "grave": Problem("failure", "The same words.", "grave"),
        }


def test_exit_code_2_means_that_nothing_was_sent():
    wrong, done = failed(UsageError("x")), StepReport("run", "succeeded")
    runs = [run_of(), run_of(done), run_of(wrong), run_of(done, wrong)]
    assert [run.exit_code for run in runs] == [0, 0, 2, 1]
    assert wrong.to_json()["wrong_recipe"] is True
