"""Tells Dagster of work that is done outside its runs, as `follow` does it."""

import pickle
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from metadata_assets.core.errors import describe
from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.core.redaction import redact
from metadata_assets.recipe.address import RecipeAddress

HEARTBEAT_SECONDS = 1800.0
"""An asset with no news is reported this often, so that it does not look late."""
TIMEOUT_SECONDS = 120


class FollowEvents:
    """A step becomes a materialization if it wrote something or its checks changed.

    A short-lived process does that. Loading Dagster in ours would slow delivery for seconds.
    """

    def __init__(self, recipe: RecipeAddress) -> None:
        self._recipe, self._thread = recipe, ThreadPoolExecutor(1, "dagster")
        self._last: dict[str, tuple[object, float]] = {}
        self._waiting: deque[dict[str, StepReport]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def add(self, report: RunReport) -> None:
        if steps := {name: it for name, it in report.steps.items() if self._is_news(name, it)}:
            self._waiting.append(steps)
            self._thread.submit(self._report_waiting)

    def _is_news(self, name: str, step: StepReport) -> bool:
        state, now = (step.outcome, sorted(step.failed_checks)), time.monotonic()
        before, reported_at = self._last.get(name, (None, now))
        quiet = state == before and not step.delivery.written
        if quiet and now < reported_at + HEARTBEAT_SECONDS:
            return False
        self._last[name] = state, now
        return True

    def _report_waiting(self) -> None:
        if not (reports := [self._waiting.popleft() for _ in range(len(self._waiting))]):
            return
        try:
            subprocess.run(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.runless",
                    self._recipe.path,
                    *self._recipe.select,
                ],
                input=pickle.dumps(reports),
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
                start_new_session=True,  # Ctrl+C is for us, and we wait for the last report.
                check=True,
            )
        except subprocess.CalledProcessError as error:
            _warn(error.stdout.decode(errors="replace").strip() or describe(error))
        except (OSError, subprocess.TimeoutExpired) as error:
            _warn(describe(error))


def _warn(cause: str) -> None:
    """Dagster's storage must not stop the delivery."""
    log.warning(f"Dagster was not told of this work: {redact(cause)}")
