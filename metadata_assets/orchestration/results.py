"""A step's report as Dagster shows it: metadata and check results."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import FailedCheck
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine.days import COMPLETE
from metadata_assets.engine.delivery.channel import WRITTEN
from metadata_assets.engine.delivery.retry import DEAD_LETTERS

BY_REASON = "dead_letters_by_reason"
_REASONS_SHOWN = 20


def metadata(report: StepReport) -> dict[str, Any]:
    figures = report.figures
    shown: Json = {name: n for name, n in figures.items() if isinstance(n, int | float | str)}
    if WRITTEN in figures:
        shown["dagster/row_count"] = figures[WRITTEN]
    shown |= reasons_table(figures.get(BY_REASON))
    return shown | {"report": dg.MetadataValue.json(report.to_json())}


def table(rows: Iterable[Json]) -> dg.TableMetadataValue:
    """Give it at least one row."""
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])


def reasons_table(reasons: Mapping[str, int] | None) -> dict[str, dg.TableMetadataValue]:
    rows = [{"count": count, "reason": reason} for reason, count in (reasons or {}).items()]
    return {BY_REASON: table(rows[:_REASONS_SHOWN])} if rows else {}


def check_of(name: str, report: StepReport) -> dg.AssetCheckResult:
    failed, figure = report.failed_checks.get(name), report.figures.get(name)
    if name == COMPLETE and report.failures:
        failed = FailedCheck("failure", "\n".join(report.failures))
    details = {} if figure is None else {name: figure}
    if name == DEAD_LETTERS:
        details |= reasons_table(report.sink.get(BY_REASON))
    return check(name, failed, details)


def check(
    name: str, failed: FailedCheck | None, details: Json, asset: dg.AssetKey | None = None
) -> dg.AssetCheckResult:
    only_warns = failed and failed.severity == "warning"
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=name,
        passed=not failed,
        description=failed.message if failed else None,
        severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
        metadata=details,
    )
