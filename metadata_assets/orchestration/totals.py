"""A step's figures over all its runs, so that an idle run does not hide the last real ones."""

from datetime import datetime
from typing import Any

import dagster as dg
import msgspec

from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.channel import WRITTEN
from metadata_assets.state.notes import StoredNotes


class _Totals(msgspec.Struct):
    written: int = 0
    last_run_id: str = ""
    """The last run that wrote something. The next two fields are its own."""
    last_written: int = 0
    last_time: datetime | None = None


def count_attempt(run: Run, step: str) -> None:
    """Call it once after each attempt. One that failed may have written records too."""
    report = run.report().steps.get(step)
    if not report or not (written := report.sink.get(WRITTEN)):
        return
    totals = _load(run, step)
    earlier_attempts = totals.last_written if totals.last_run_id == run.id else 0
    totals = _Totals(totals.written + written, run.id, earlier_attempts + written, run.stop_time)
    StoredNotes(run.store, run.pipeline.name).put(_note(step), msgspec.to_builtins(totals))


def metadata(run: Run, step: str) -> dict[str, Any]:
    totals = _load(run, step)
    shown: dict[str, Any] = {"written_by_all_runs": totals.written}
    if totals.last_time:
        shown |= {
            "last_write_records": totals.last_written,
            "last_write_time": dg.MetadataValue.timestamp(totals.last_time),
            "last_write_run": dg.MetadataValue.dagster_run(totals.last_run_id),
        }
    return shown


def _load(run: Run, step: str) -> _Totals:
    document = StoredNotes(run.store, run.pipeline.name).get(_note(step))
    return msgspec.convert(document or {}, _Totals)


def _note(step: str) -> str:
    return f"metadata_assets/totals/{step}"
