"""The asset that proves a copy complete."""

from typing import Any

import dagster as dg

from metadata_assets.delivery.run import Run
from metadata_assets.model.aspects import Json
from metadata_assets.model.results import StepReport
from metadata_assets.orchestration import execution
from metadata_assets.orchestration.assets import WINDOW_TAG, pipeline_asset, window_of
from metadata_assets.recipe.loader import Outline

NAME = "verification"
_CHECKS = {"verified": "The target holds every aspect of the source, with the same value."}
_REPAIR = dg.Field(bool, default_value=False, description="Resend what is missing or different.")


def verification_asset(
    outline: Outline, after: dg.AssetKey, *, by_day: bool
) -> dg.AssetsDefinition:
    def work(context: dg.AssetExecutionContext, run: Run) -> dg.MaterializeResult[Any]:
        from metadata_assets.verification.step import verify

        window = window_of(context) if by_day or WINDOW_TAG in context.run.tags else None
        report = verify(run, window, repair=context.op_execution_context.op_config["repair"])
        return execution.result(report, _CHECKS, _tables(report))

    return pipeline_asset(
        outline,
        f"{NAME}_by_day" if by_day else NAME,
        work,
        description="Reads the target back, and compares each aspect with the source's.",
        deps=[after],
        checks=_CHECKS,
        by_day=by_day,
        scheduled=outline.verify_after_run,
        blocking=True,
        config={"repair": _REPAIR},
    )


def _tables(report: StepReport) -> dict[str, dg.MetadataValue[Any]]:
    by_aspect = report.source["by_aspect"]
    kinds = dict.fromkeys(
        ["matched", "missing", "different", *(k for it in by_aspect.values() for k in it)]
    )
    counts = [{"aspect": name} | {k: it.get(k, 0) for k in kinds} for name, it in by_aspect.items()]
    findings = [
        {
            "finding": it["kind"],
            "aspect": it.get("aspect", ""),
            "urn": it["urn"],
            "fields": ", ".join(field["path"] for field in it.get("fields", ())),
        }
        for it in report.source["findings"]
    ]
    return {
        name: _table(rows) for name, rows in (("by_aspect", counts), ("findings", findings)) if rows
    }


def _table(rows: list[Json]) -> dg.MetadataValue[Any]:
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])
