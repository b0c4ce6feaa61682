"""A step's figures over all its runs, so that an idle run does not hide the last real ones."""

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.state.notes import TOTALS, Totals


def count_attempt(run: RunContext, asset: AssetStep) -> None:
    """Adds what the step's last attempt wrote. One that failed may have written records too."""
    report = run.stored_steps().get(asset.name)
    if not (asset.writes and report and (written := report.delivery.written)):
        return
    totals = run.state.notes.read(TOTALS.of(asset.name)) or Totals()
    earlier_attempts = totals.last_written if totals.last_run_id == run.id else 0
    totals = Totals(totals.written + written, run.id, earlier_attempts + written, run.stop_time)
    run.state.notes.write(TOTALS.of(asset.name), totals)


def metadata(run: RunContext, asset: AssetStep) -> Json:
    totals = run.state.notes.read(TOTALS.of(asset.name)) or Totals()
    shown: Json = {"written_by_all_runs": totals.written} if asset.writes else {}
    if totals.last_time:
        shown |= {
            "last_write_records": totals.last_written,
            "last_write_time": dg.MetadataValue.timestamp(totals.last_time),
            "last_write_run": dg.MetadataValue.dagster_run(totals.last_run_id),
        }
    return shown
