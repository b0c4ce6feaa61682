"""Runs a step's work inside Dagster: its log, its errors and its result."""

import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import dagster as dg

from metadata_assets.common.errors import Error, TransientError, describe
from metadata_assets.common.redaction import redact
from metadata_assets.model.report import FailedCheck, log
from metadata_assets.model.results import StepReport

T = TypeVar("T")

COMPLETE = "complete"
CHECKS = {COMPLETE: "Everything that was asked for was read and delivered."}


class _DagsterLogHandler(logging.Handler):
    def __init__(self, context: dg.AssetExecutionContext) -> None:
        super().__init__(logging.INFO)
        self._log = context.log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, redact(record.getMessage()))


def execute(context: dg.AssetExecutionContext, work: Callable[[], T]) -> T:
    """Do the work, and raise any error as a Failure. Only a transient one may be retried."""
    handler = _DagsterLogHandler(context)
    log.addHandler(handler)
    log.setLevel(log.level or logging.INFO)
    try:
        return work()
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
    # Raised outside `except`: Dagster would store the original error too, which is not redacted.
    raise dg.Failure(message, allow_retries=transient)


def result(
    report: StepReport, checks: Mapping[str, str], tables: Mapping[str, Any] | None = None
) -> dg.MaterializeResult[Any]:
    figures = report.figures
    metadata = {name: n for name, n in figures.items() if isinstance(n, int | float | str)}
    return dg.MaterializeResult(
        metadata={**metadata, **(tables or {}), "report": dg.MetadataValue.json(report.to_json())},
        check_results=[_check_result(name, report, figures.get(name)) for name in checks],
    )


def _check_result(name: str, report: StepReport, figure: Any) -> dg.AssetCheckResult:
    failed = report.failed_checks.get(name)
    if name == COMPLETE and report.failures:
        failed = FailedCheck("failure", "\n".join(report.failures))
    only_warns = failed and failed.severity == "warning"
    return dg.AssetCheckResult(
        check_name=name,
        passed=not failed,
        description=failed.message if failed else None,
        severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
        metadata={} if figure is None else {name: figure},
    )
