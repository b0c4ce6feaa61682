"""Tells whoever listens how a long step is doing."""

import logging
import time
from dataclasses import dataclass
from datetime import timedelta

progress_log = logging.getLogger("metadata_assets.progress")
"""Its messages are `Progress` objects: twice a second at DEBUG, and now and then at INFO."""

_TICK_SECONDS = 0.5
_LINE_SECONDS = 30


@dataclass(frozen=True)
class Progress:
    step: str
    records: int
    seconds: float
    share: float | None

    def __str__(self) -> str:
        line = f"{self.step}: {self.records:,} records, {self.records / self.seconds:,.0f} a second"
        if self.share and self.share < 1:
            remaining = timedelta(seconds=round(self.seconds * (1 / self.share - 1)))
            line += f", {self.share:.0%}, about {remaining} left"
        return line


class Meter:
    """Logs a step's progress, at most twice a second."""

    def __init__(self, step: str) -> None:
        self._step = step
        self._began = self._ticked = self._logged = time.monotonic()
        self._share: float | None = None

    def update(self, records: int, share: float | None) -> None:
        now, level = time.monotonic(), logging.DEBUG
        self._share = self._share if share is None else share
        if now - self._ticked >= _TICK_SECONDS:
            self._ticked = now
            if now - self._logged >= _LINE_SECONDS:
                self._logged, level = now, logging.INFO
            progress_log.log(level, Progress(self._step, records, now - self._began, self._share))
