"""Runs a step's work inside Dagster: its log, its errors, its retries and how its run ends."""

import logging
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

import dagster as dg

from metadata_assets.core.errors import Error, TransientError, describe
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.core.redaction import redact
from metadata_assets.engine.context import Run
from metadata_assets.engine.days import VERIFIED
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.engine.reporting import Reporting
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.names import (
    PIPELINE_TAG,
    RETRY_JOB,
    UI_VARIABLE,
    WINDOW_TAG,
    identifier,
    job_name,
)
from metadata_assets.orchestration.resources import PipelineResource
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.loader import Outline

T = TypeVar("T")
Context = dg.AssetExecutionContext | dg.OpExecutionContext

RETRY_DELAY_SECONDS = 10
_FAILURES_SHOWN = 5


def resource_key(outline: Outline) -> str:
    return f"recipe_{identifier(outline.name)}"


def resource_keys(outline: Outline) -> set[str]:
    return {resource_key(outline)}


def op_tags(outline: Outline) -> dict[str, str]:
    return {PIPELINE_TAG: identifier(outline.name)}


def retry_policy(outline: Outline) -> dg.RetryPolicy:
    retries = outline.orchestration.retries
    return dg.RetryPolicy(retries, delay=RETRY_DELAY_SECONDS, backoff=dg.Backoff.EXPONENTIAL)


def config(context: dg.AssetExecutionContext) -> Json:
    return context.op_execution_context.op_config or {}


def tagged_window(context: Context) -> Window | None:
    span = context.run.tags.get(WINDOW_TAG)
    return Window(*map(datetime.fromisoformat, span.split("/"))) if span else None


def finished_steps(run: Run) -> dict[str, StepReport]:
    """The reports of the run's steps that reached their end, in whichever process."""
    steps = run.report().steps.items()
    return {name: step for name, step in steps if step.outcome in ("succeeded", "incomplete")}


def report_runs(run: Run, steps: Sequence[AssetStep]) -> None:
    """Have the run reported where its recipe says, if these steps of it deliver anything."""
    if any(step.stream for step in steps):
        address = os.environ.get(UI_VARIABLE, "").rstrip("/")
        link = f"{address}/runs/{run.id}" if address else None
        run.reporter = Reporting(run.pipeline, [step.name for step in steps], link)


class _DagsterLogHandler(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__(logging.INFO)
        self._log = context.log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, redact(record.getMessage()))


def execute(context: Context, outline: Outline, work: Callable[[Run], T]) -> T:
    """Do the work, and raise any error as a Failure. Only a transient one may be retried."""
    pipeline: PipelineResource = getattr(context.resources, resource_key(outline))
    handler = _DagsterLogHandler(context)
    log.addHandler(handler)
    log.setLevel(log.level or logging.INFO)
    try:
        return work(pipeline.current_run(context))
    except (dg.DagsterExecutionInterruptedError, KeyboardInterrupt):
        message, transient = "It was stopped.", False  # Dagster would retry a cancelled step.
    except Exception as error:
        message, transient = describe(error), isinstance(error, TransientError)
        trace = redact(traceback.format_exc())
        log.debug("%s", trace)
        if not isinstance(error, Error):
            context.log.error(trace)
    finally:
        log.removeHandler(handler)
    # After the last retry, Dagster would put an error of its own in front of the cause.
    retry = transient and context.retry_number < outline.orchestration.retries
    if retry:
        context.log.warning(f"{message}\nThe step is tried again.")
    # Raised outside `except`: Dagster would store the original error too, which is not redacted.
    raise dg.Failure(message, allow_retries=retry)


def fail_if_incomplete(
    context: Context, outline: Outline, reports: Mapping[str, StepReport]
) -> None:
    """Fail the Dagster run if the command line would end these steps with exit 1."""
    failures = [f"{name}: {text}" for name, report in reports.items() for text in report.failures]
    unverified = any(VERIFIED in report.failed_checks for report in reports.values())
    if not failures or not (outline.orchestration.fail_when_incomplete or unverified):
        return
    # An instance with run retries would otherwise send the same records to the same refusal.
    no_run_retry = {"dagster/retry_on_asset_or_op_failure": "false"}
    internals.add_tags(context.instance, context.run.run_id, no_run_retry)
    if more := len(failures[_FAILURES_SHOWN:]):
        failures[_FAILURES_SHOWN:] = [f"The steps' reports hold {more} more."]
    if outline.sink.resumable and any(it.sink.get(DEAD_LETTERS) for it in reports.values()):
        failures.append(f"The job {job_name(outline, RETRY_JOB)} sends the dead letters again.")
    raise dg.Failure("\n\n".join(failures), allow_retries=False)
