"""A step's report as Dagster shows it: metadata and check results."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from metadata_assets.model.aspects import Json
from metadata_assets.model.report import FailedCheck
from metadata_assets.model.results import StepReport
from metadata_assets.orchestration.names import WRITTEN
from metadata_assets.orchestration.steps import COMPLETE


def metadata(report: StepReport) -> dict[str, Any]:
    figures = report.figures
    shown: Json = {name: n for name, n in figures.items() if isinstance(n, int | float | str)}
    if WRITTEN in figures:
        shown["dagster/row_count"] = figures[WRITTEN]
    return shown | {"report": dg.MetadataValue.json(report.to_json())}


def table(rows: Iterable[Json]) -> dg.TableMetadataValue:
    """Give it at least one row."""
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])


def check_result(
    name: str, report: StepReport, asset: dg.AssetKey | None = None
) -> dg.AssetCheckResult:
    failed, figure = report.failed_checks.get(name), report.figures.get(name)
    if name == COMPLETE and report.failures:
        failed = FailedCheck("failure", "\n".join(report.failures))
    only_warns = failed and failed.severity == "warning"
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=name,
        passed=not failed,
        description=failed.message if failed else None,
        severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
        metadata={} if figure is None else {name: figure},
    )
