"""Keeps what a step is about to overwrite or delete, so that `undo` can bring it back."""

import threading
from collections.abc import Sequence
from datetime import timedelta

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import UNDO
from metadata_assets.core.redaction import redact
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.effects import Effects
from metadata_assets.sinks.target import HOW_TO_READ, TargetOnDemand, is_readable
from metadata_assets.state import changes
from metadata_assets.state.changes import KeptChanges
from metadata_assets.state.checkpoints import Route

KEPT = "changes_kept_for_undo"
DELETIONS_KEPT = "deletions_kept_for_undo"
"""In place of `KEPT`, where a run keeps nothing else."""


class EarlierValues:
    """Shared by all lanes."""

    def __init__(self, run: Run, route: Route, target: TargetOnDemand, report: Report) -> None:
        self._run, self._route, self._target, self._report = run, route, target, report
        recipe = run.pipeline.recipe
        by_default = recipe.undo.enabled is None and recipe.source.type != "datahub"
        self._keeps_all = recipe.undo.enabled or by_default or route.stream == UNDO
        # A file or the console holds one run's output, and nothing earlier.
        self._stopped = not recipe.sink.plugin.resumable
        self._unreadable_types: set[str] = set()
        self._kept = KeptChanges(run.store, run.pipeline.name, run.id)
        self._effects: Effects | None = None
        self._lock = threading.Lock()
        with run.store.transaction() as connection:
            oldest = run.stop_time - timedelta(days=recipe.undo.keep_days)
            changes.forget_before(connection, run.pipeline.name, oldest)

    def keep(self, records: Sequence[Proposal]) -> None:
        """Call it just before they are written. A target that cannot be read only warns."""
        if not self._keeps_all:
            records = [record for record in records if record.change_type == "DELETE"]
        if self._unreadable_types:
            records = [it for it in records if it.entity_type not in self._unreadable_types]
        if not records or self._stopped:
            return None
        if not is_readable(self._run.pipeline):
            self._stopped = True
            return self._warn(f"{HOW_TO_READ} Or set `undo: {{enabled: false}}`.")
        try:
            made = self._opened().note(records)
            self._report.sink.add(KEPT if self._keeps_all else DELETIONS_KEPT, len(made))
        except Error as error:
            types = {record.entity_type for record in records}
            if isinstance(error, PermanentError) and len(types) > 1:
                for name in types:  # The right to read goes by entity type.
                    self.keep([record for record in records if record.entity_type == name])
                return None
            self._unreadable_types |= types
            self._stopped |= not isinstance(error, PermanentError)
            self._warn(str(error))

    def _opened(self) -> Effects:
        with self._lock:
            if not self._effects:
                self._kept.begin(self._route.target, self._run.stop_time)
                self._effects = Effects(self._target.get(), self._kept)
            return self._effects

    def _warn(self, cause: str) -> None:
        message = f"This run cannot be undone in full, since the target cannot be read. {cause}"
        self._report.warn(message)
        self._kept.begin(self._route.target, self._run.stop_time, gap=redact(cause))
