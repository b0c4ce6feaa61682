"""The asset that proves a copy complete."""

from typing import Any

import dagster as dg

from metadata_assets.delivery.run import Run
from metadata_assets.model.aspects import Json
from metadata_assets.model.results import StepReport, Window
from metadata_assets.orchestration.names import asset_key
from metadata_assets.orchestration.results import table
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.loader import Outline

NAME = "verification"
_CHECKS = {"verified": "The target holds every aspect of the source, with the same value."}
_REPAIR = dg.Field(bool, default_value=False, description="Resend what is missing or different.")


def verification_step(outline: Outline, *, after: AssetStep) -> AssetStep:
    """It is daily if the step before it is."""
    name = f"{NAME}_by_day" if after.by_day else NAME

    def work(run: Run, window: Window | None, config: Json) -> StepReport:
        from metadata_assets.verification.step import verify

        return verify(run, window, repair=config["repair"])

    return AssetStep(
        name,
        "Reads the target back, and compares each aspect with the source's.",
        work,
        deps=[asset_key(outline.name, after.name)],
        checks=_CHECKS,
        by_day=after.by_day,
        scheduled=outline.verify_after_run,
        blocking=True,
        config={"repair": _REPAIR},
        details=_tables,
    )


def _tables(run: Run, report: StepReport) -> dict[str, dg.MetadataValue[Any]]:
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
        name: table(rows) for name, rows in (("by_aspect", counts), ("findings", findings)) if rows
    }
