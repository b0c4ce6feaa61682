"""What each past run changed. A summary outlasts the run's report and its earlier values."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.changes import Changes, total
from metadata_assets.core.model.results import Kind
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import notes

_PREFIX = "changes of "
_c = notes.c


class RunSummary(msgspec.Struct):
    """One run's changes, as far as they are summed up."""

    run_id: str
    began: datetime
    kind: Kind
    steps: dict[str, Changes] = {}
    up_to: int = 0
    """The number of the last kept change that it covers."""

    @property
    def changes(self) -> Changes:
        return total(self.steps.values())


@dataclass(frozen=True)
class Summaries:
    """One pipeline's summaries. Each is a note whose name begins with its run's start."""

    store: StateStore
    pipeline: str

    def of_run(self, run_id: str, began: datetime) -> RunSummary | None:
        return next(iter(self._read(_c.name == _name(began, run_id))), None)

    def since(self, moment: datetime) -> list[RunSummary]:
        """Reads those of the runs that began then or later, newest first."""
        found = self._read(sa.and_(_c.name.startswith(_PREFIX), _c.name >= _name(moment)))
        recent = [it for it in found if it.began >= moment]
        return sorted(recent, key=lambda it: it.began, reverse=True)

    def save(self, summary: RunSummary) -> None:
        name, document = _name(summary.began, summary.run_id), msgspec.to_builtins(summary)
        self.store.put(notes, pipeline=self.pipeline, name=name, document=json.dumps(document))

    def forget_before(self, moment: datetime) -> None:
        is_old = (_c.name.startswith(_PREFIX), _c.name < _name(moment))
        self.store.change(notes.delete().where(_c.pipeline == self.pipeline, *is_old))

    def _read(self, wanted: sa.ColumnElement[bool]) -> list[RunSummary]:
        rows = self.store.rows(sa.select(_c.document).where(_c.pipeline == self.pipeline, wanted))
        return [msgspec.convert(json.loads(document), RunSummary) for (document,) in rows]


def _name(began: datetime, run_id: str = "") -> str:
    """Digits of one length sort alike in every collation."""
    day = began.astimezone(UTC)
    return f"{_PREFIX}{day.year:04}{day:%m%d} {run_id}".strip()
