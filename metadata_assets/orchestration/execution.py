"""Runs a step's work inside Dagster: its log, its errors, its retries and how its run ends."""

import logging
import os
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import dagster as dg

from metadata_assets.core.errors import Error, TransientError, describe
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.core.redaction import redact
from metadata_assets.engine import notify
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.run import Run
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.names import (
    FORCE_TAG,
    RETRY_JOB,
    UI_VARIABLE,
    WINDOW_TAG,
    job_name,
    pipeline_tags,
)
from metadata_assets.orchestration.resources import RESOURCE, Context, OpenedPipeline, OpenPipelines
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.outline import Outline

T = TypeVar("T")

RETRY_DELAY_SECONDS = 10
_FAILURES_SHOWN = 5
# Each line is an event in Dagster's database.
CONNECTOR_LINES, _CONNECTOR_LINE_LENGTH = 100, 4000


def op_settings(outline: Outline, tags: str = "op_tags") -> dict[str, Any]:
    """Gives the arguments that all of a pipeline's ops share. `tags` names that of their tags."""
    retries = outline.orchestration.retries
    return {
        tags: pipeline_tags(outline),
        "required_resource_keys": {RESOURCE},
        "retry_policy": dg.RetryPolicy(retries, RETRY_DELAY_SECONDS, dg.Backoff.EXPONENTIAL),
    }


def config(context: dg.AssetExecutionContext) -> Json:
    return context.op_execution_context.op_config or {}


def run_of(
    context: dg.AssetExecutionContext,
    shared: RunContext,
    assets: Sequence[AssetStep],
    own: AssetStep,
) -> Run:
    """Translates the assets and tags of a Dagster run into the engine's run."""
    tags, window = context.run.tags, None
    if span := tags.get(WINDOW_TAG):
        window = Window(*map(datetime.fromisoformat, span.split("/")))
    elif own.by_day:
        window = Window(*context.partition_time_window)
    steps = [it.configured(config(context)) if it is own else it.step for it in assets or [own]]
    shared.force = tags.get(FORCE_TAG, "").lower() == "true"
    link, is_retried = _link(context), _is_retried(context)
    return Run(shared, steps[0].kind, steps, window, link=link, is_retried=is_retried)


def _link(context: Context) -> str | None:
    address = os.environ.get(UI_VARIABLE, "").rstrip("/")
    return f"{address}/runs/{context.run.run_id}" if address else None


def _is_retried(context: Context) -> bool:
    policy = context.op_def.retry_policy
    return bool(policy and context.retry_number < policy.max_retries)


class _DagsterLogHandler(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__(logging.INFO)
        self._log = context.log
        self._connector_lines = Counter[str]()

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(record.getMessage())
        if hasattr(record, "from_connector"):
            # Each level has its own count, so that chatter cannot crowd an error out.
            self._connector_lines[level := record.levelname] += 1
            excess = self._connector_lines[level] - CONNECTOR_LINES
            if excess > 1:
                return
            if excess == 1:
                text = (
                    f"The connector's further {level} lines are left out. "
                    "`metadata-assets run --verbose` shows them all."
                )
            elif len(text) > _CONNECTOR_LINE_LENGTH:  # A traceback has its cause at the end.
                half = _CONNECTOR_LINE_LENGTH // 2
                text = f"{text[:half]} … {text[-half:]}"
        self._log.log(record.levelno, text)


def execute(context: Context, outline: Outline, work: Callable[[RunContext], T]) -> T:
    """Does the work, and raises any error as a Failure. Only a transient one may be retried."""
    pipeline: OpenPipelines | OpenedPipeline = getattr(context.resources, RESOURCE)
    handler = _DagsterLogHandler(context)
    log.addHandler(handler)
    log.setLevel(log.level or logging.INFO)
    try:
        with notify.starting(outline.address, _link(context), is_retried=_is_retried(context)):
            run = pipeline.current_run(context, outline)
        return work(run)
    except (dg.DagsterExecutionInterruptedError, KeyboardInterrupt):
        message, transient = "It was stopped.", False  # Dagster would retry a cancelled step.
    except dg.Failure:
        raise
    except Exception as error:
        pipeline.note_error(error)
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
    context: Context, outline: Outline, reports: Mapping[str, StepReport], details: str = ""
) -> None:
    """Fails the Dagster run if the command line would end these steps with exit 1."""
    failures = [f"{name}: {text}" for name, report in reports.items() for text in report.failures]
    if not failures:
        return
    # An instance with run retries would otherwise send the same records to the same refusal.
    no_run_retry = {"dagster/retry_on_asset_or_op_failure": "false"}
    internals.add_tags(context.instance, context.run.run_id, no_run_retry)
    if more := len(failures[_FAILURES_SHOWN:]):
        failures[_FAILURES_SHOWN:] = [f"The steps' reports hold {more} more."]
    if outline.sink.resumable and any(it.delivery.dead_letters for it in reports.values()):
        failures.append(f"The job {job_name(outline, RETRY_JOB)} sends the dead letters again.")
    raise dg.Failure("\n\n".join(filter(None, [details, *failures])), allow_retries=False)
