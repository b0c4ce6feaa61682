"""Runs one step as an Airflow task: its variables, its run, its log and how it fails."""

import json
import logging
import traceback
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, Context, Variable
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from metadata_assets.airflow.executors import remote_workers
from metadata_assets.core.errors import Error, TransientError, UsageError, describe
from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.core.redaction import redact, redact_all
from metadata_assets.engine import notify, workers
from metadata_assets.engine.context import RunContext, opened
from metadata_assets.engine.last_start import load_for_run
from metadata_assets.engine.run import Run
from metadata_assets.engine.steps import Step
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.members import Member

FORCE = "force"
"""The DAG's parameter that does what `run --force` does."""
REPORT = "report"
"""The XCom with a step's report. Only a step that reached its end has one."""


class StepOperator(BaseOperator):
    """Executes the one of `steps` that has the task's id as its name."""

    def __init__(self, *, member: Member, steps: Sequence[Step], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._member, self._steps = member, steps
        self._place = [step.name for step in steps].index(self.task_id)
        self._is_working = False

    def execute(self, context: Context) -> None:
        before = self._run_of_step_before(context)
        log.addFilter(_redacted)
        try:
            self._is_working = True
            run_id, report = self._work(context, before)
        except KeyboardInterrupt:
            # If a person stopped the task, Airflow has settled its state and retries nothing.
            failure: Exception = TransientError("It was stopped.")
        except Exception as error:
            kind = TransientError if isinstance(error, TransientError) else AirflowFailException
            failure = kind(describe(error))
            if not isinstance(error, Error):
                log.error("%s", traceback.format_exc())
        else:
            self._show(context, run_id, report)
            if not report.failures:
                return
            failure = AirflowFailException("\n\n".join(report.failures))
        finally:
            self._is_working = False
        # Raised outside `except`: Airflow would log the original error too, which is not redacted.
        raise failure

    def on_kill(self) -> None:
        """Airflow calls this on SIGTERM. The step then stops as it does on Ctrl+C."""
        if self._is_working:
            raise KeyboardInterrupt

    def _run_of_step_before(self, context: Context) -> str | None:
        """Gives the id of the run in which the step before ended. If it did not, this one skips."""
        if not self._place:
            return None
        name = self._steps[self._place - 1].name
        if not (report := context["ti"].xcom_pull(task_ids=name, key=REPORT)):
            raise AirflowSkipException(f"The step {name} did not reach its end.")
        return str(report["run_id"])

    def _work(self, context: Context, before: str | None) -> tuple[str, StepReport]:
        step, member = self._steps[self._place], _with_variables(self._member)
        with ExitStack() as cleanup:
            with notify.starting(member, context["ti"].log_url, is_retried=_is_retried(context)):
                shared = cleanup.enter_context(opened(self._pipeline(member)))
                shared.id, shared.force = _run_id(context), context["params"].get(FORCE) is True
                if kind := remote_workers(self.executor):
                    workers.require_shared_sink_and_state(shared, kind)
                if before:
                    workers.require_report_of(shared, before)
            if stored := shared.state.runs.report(shared.id):
                shared.stop_time = stored.stop_time
            report = shared.stored_steps().get(step.name)
            if not (report and report.has_ended):  # A task may be killed after its step's end.
                report = self._run(context, shared).execute(step)
            return shared.id, report

    def _pipeline(self, member: Member) -> Pipeline:
        pipeline = load_for_run(member)
        if pipeline.name != self._member.name:
            raise UsageError(
                f"{member.path} is the pipeline {self._member.name} in the DAG file, and "
                f"{pipeline.name} in this task. Set the variables of its `pipeline_name` in the "
                "environment."
            )
        return pipeline

    def _run(self, context: Context, shared: RunContext) -> Run:
        """Leaves out the earlier steps that ended before the task was cleared."""
        stored = shared.stored_steps()
        earlier = [step for step in self._steps[: self._place] if step.name in stored]
        steps = [*earlier, *self._steps[self._place :]]
        window = _window(context, steps[0].by_day)
        kind, link, is_retried = steps[0].kind, context["ti"].log_url, _is_retried(context)
        return Run(shared, kind, steps, window, host="Airflow", link=link, is_retried=is_retried)

    def _show(self, context: Context, run_id: str, report: StepReport) -> None:
        document = json.loads(json.dumps(redact_all(report.to_json()), default=str))
        context["ti"].xcom_push(REPORT, {"run_id": run_id} | document)
        counts = (
            f"\n  {name}: {n:,}" for name, n in report.figures.items() if n and type(n) is int
        )
        log.info("%s of run %s: %s%s", self.task_id, run_id, report.outcome, "".join(counts))


class BrokenRecipeOperator(BaseOperator):
    """Fails with the reason that a recipe cannot be loaded, and tells it to its recipients."""

    def __init__(self, *, member: Member, cause: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._member, self._cause = member, cause

    def execute(self, context: Context) -> None:
        member = _with_variables(self._member)
        with suppress(UsageError), notify.starting(member, context["ti"].log_url):
            raise UsageError(self._cause)
        raise AirflowFailException(self._cause)


class WatchOperator(BaseOperator):
    """Sends the notifications which no run can: of kills and of missed schedules."""

    def __init__(self, *, recipes: Sequence[str | Path], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._recipes = recipes

    def execute(self, context: Context) -> None:
        log.addFilter(_redacted)
        finder, home_page = Finder(lenient=True), context["ti"].log_url.partition("/dags/")[0]
        notify.watch(finder, finder.listing(self._recipes).members, "Airflow", home_page, _variable)


def _variable(name: str) -> str | None:
    value: str | None = Variable.get(name, None)
    return value


def _with_variables(member: Member) -> Member:
    return replace(member, variables=member.variables.with_last_resort(_variable))


def _is_retried(context: Context) -> bool:
    """Clearing a task raises its `max_tries`, so the task's `retries` would not do."""
    return bool(context["ti"].try_number <= context["ti"].max_tries)


def _run_id(context: Context) -> str:
    """A retry continues its run. A task that is cleared, perhaps weeks later, begins a new one."""
    run = context["dag_run"]
    # Airflow uses a run's id again once that run has been deleted.
    parts = (
        run.dag_id,
        run.run_id,
        run.start_date and run.start_date.timestamp(),
        run.clear_number,
    )
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))


def _window(context: Context, by_day: bool) -> Window | None:
    if not by_day:
        if (
            context["dag_run"].run_type == "backfill"
        ):  # It would succeed, and copy none of its days.
            raise UsageError("This DAG has no days. To backfill a copy, use its DAG `_backfill`.")
        return None
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    if not (start and end and start < end):
        raise UsageError("This run has no data interval. Give it a logical date, or backfill.")
    return Window(*(datetime.fromtimestamp(edge.timestamp(), UTC) for edge in (start, end)))


def _redacted(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True
