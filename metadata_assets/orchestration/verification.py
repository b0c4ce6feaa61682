"""The asset that compares a target with its source, and its schedule."""

from typing import Any

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.orchestration.names import asset_key, identifier
from metadata_assets.orchestration.results import table
from metadata_assets.orchestration.schedules import schedule
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.loader import Outline

NAME = "verification"
DAILY_NAME = "verification_by_day"
_CHECKS = {"verified": "The target holds every aspect of the source, with the same value."}
_FLAGS = {
    "exact": "Also fail on what only the target has, and on gaps in the proof, as a mirror does.",
    "repair": "Resend what is missing or different. If exact, delete what only the target has.",
    "force": "Delete more than `verification.max_delete_percent`.",
}


def verification_step(outline: Outline, *, after: AssetStep) -> AssetStep:
    """It is daily if the step before it is."""
    name = DAILY_NAME if after.by_day else NAME

    def work(run: Run, window: Window | None, config: Json) -> StepReport:
        from metadata_assets.engine.verify.step import verify

        return verify(run, window, **config)

    return AssetStep(
        name,
        "Reads the target back, and compares each aspect with the source's.",
        work,
        deps=[asset_key(outline.name, after.name)],
        checks=_CHECKS,
        by_day=after.by_day,
        scheduled=outline.verification.after_run,
        blocking=True,
        config={flag: dg.Field(bool, False, description=text) for flag, text in _FLAGS.items()},
        details=_tables,
    )


def verification_schedules(outline: Outline) -> list[dg.ScheduleDefinition]:
    settings = outline.verification
    if not settings.schedule:
        return []
    ops = {identifier(outline.name, NAME): {"config": {"repair": settings.repair}}}
    return [schedule(outline, "verify_schedule", "verify", settings.schedule, {"ops": ops})]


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
            "reason": it.get("reason", ""),
        }
        for it in report.source["findings"]
    ]
    return {
        name: table(rows) for name, rows in (("by_aspect", counts), ("findings", findings)) if rows
    }
