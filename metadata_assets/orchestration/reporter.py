"""Tells Dagster of work that is done outside its runs, as `follow` does it."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from metadata_assets.common.errors import describe
from metadata_assets.model.report import log
from metadata_assets.model.results import RunReport, StepReport

HEARTBEAT_SECONDS = 1800.0
"""An asset with no news is reported this often, so that it does not look late."""


class Reporter:
    """A step becomes a materialization if it wrote something or its checks changed.

    A thread of its own does that, since loading Dagster takes seconds.
    """

    def __init__(self, recipe: Path) -> None:
        self._recipe, self._thread = recipe, ThreadPoolExecutor(1, "dagster")
        self._last: dict[str, tuple[object, float]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def add(self, report: RunReport) -> None:
        if steps := {name: it for name, it in report.steps.items() if self._is_news(name, it)}:
            self._thread.submit(self._report, steps)

    def _is_news(self, name: str, step: StepReport) -> bool:
        state, now = (step.outcome, sorted(step.failed_checks)), time.monotonic()
        before, reported_at = self._last.get(name, (None, now))
        quiet = state == before and not step.sink.get("total_records_written")
        if quiet and now < reported_at + HEARTBEAT_SECONDS:
            return False
        self._last[name] = state, now
        return True

    def _report(self, steps: dict[str, StepReport]) -> None:
        try:
            from metadata_assets.orchestration.changes import report_without_a_run

            report_without_a_run(self._recipe, steps)
        except Exception as error:  # Dagster's storage must not stop the delivery.
            log.warning(f"Dagster was not told of this work: {describe(error)}")
