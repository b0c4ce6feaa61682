"""Keeps what a step is about to overwrite or delete, so that `undo` can bring it back."""

import threading
from collections.abc import Sequence
from datetime import timedelta

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.redaction import redact
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.effects import Effects
from metadata_assets.sinks.target import HOW_TO_READ, ReaderOnDemand

_counting = threading.Lock()


class EarlierValues:
    """Reads one place of the target before each write, and keeps what will change. All lanes
    share it."""

    def __init__(
        self, run: RunContext, reader: ReaderOnDemand, report: Report, *, keeps_all: bool
    ) -> None:
        self._run, self._reader, self._report = run, reader, report
        recipe = run.pipeline.recipe
        by_default = recipe.undo.enabled is None and recipe.source.type != "datahub"
        self._keeps_all = keeps_all or recipe.undo.enabled or by_default
        self._stopped, self._unreadable_types = False, set[str]()
        self._kept = run.state.changes.of_run(run.id, reader.target.place)
        self._effects: Effects | None = None
        self._lock = threading.Lock()
        run.state.changes.forget_before(run.stop_time - timedelta(days=recipe.undo.keep_days))

    def keep(self, records: Sequence[Proposal]) -> None:
        """Keeps what these records are about to change. A target that cannot be read only warns."""
        if not self._keeps_all:
            records = [record for record in records if record.change_type == "DELETE"]
        if self._unreadable_types:
            records = [it for it in records if it.entity_type not in self._unreadable_types]
        if not records or self._stopped:
            return None
        if not self._reader.target.is_readable:
            self._stopped = True
            return self._warn(f"{HOW_TO_READ} Or set `undo: {{enabled: false}}`.")
        try:
            self._count(len(self._opened().note(records)))
        except Error as error:
            types = {record.entity_type for record in records}
            if isinstance(error, PermanentError) and len(types) > 1:
                for name in types:  # The right to read goes by entity type.
                    self.keep([record for record in records if record.entity_type == name])
                return None
            self._unreadable_types |= types
            self._stopped |= not isinstance(error, PermanentError)
            self._warn(str(error))

    def _count(self, changes: int) -> None:
        with _counting:
            if self._keeps_all:
                self._report.delivery.changes_kept_for_undo += changes
            else:
                self._report.delivery.deletions_kept_for_undo += changes

    def _opened(self) -> Effects:
        with self._lock:
            if not self._effects:
                self._kept.begin(self._run.pipeline.target.identity, self._run.stop_time)
                self._effects = Effects(self._reader.get(), self._kept)
            return self._effects

    def _warn(self, cause: str) -> None:
        message = f"This run cannot be undone in full, since the target cannot be read. {cause}"
        self._report.warn(message)
        self._kept.begin(self._run.pipeline.target.identity, self._run.stop_time, gap=redact(cause))
