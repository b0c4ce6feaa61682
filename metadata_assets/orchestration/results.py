"""A step's report as Dagster shows it: metadata and check results."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import COMPLETE, DEAD_LETTERS, Problem, Verification
from metadata_assets.core.model.results import StepReport
from metadata_assets.core.redaction import redact

BY_REASON = "dead_letters_by_reason"
_REASONS_SHOWN = 20


def metadata(report: StepReport) -> dict[str, Any]:
    figures = report.figures
    shown: Json = {name: n for name, n in figures.items() if isinstance(n, int | float | str)}
    if report.delivery.opened_sink:
        shown["dagster/row_count"] = report.delivery.written
    if report.changes:
        shown["changes"] = redact(report.changes.sentence)
    shown |= reasons_table(report.delivery.dead_letters_by_reason)
    shown |= _verification_tables(report.verification) if report.verification else {}
    return shown | {"report": dg.MetadataValue.json(report.to_json())}


def _verification_tables(found: Verification) -> Json:
    seen = (kind for counts in found.by_aspect.values() for kind in counts)
    zeros = dict.fromkeys(["matched", "missing", "different", *seen], 0)
    counts = [
        {"aspect": aspect, **zeros, **of_aspect} for aspect, of_aspect in found.by_aspect.items()
    ]
    findings = [
        {
            "finding": finding["kind"],
            "aspect": finding.get("aspect", ""),
            "urn": finding["urn"],
            "fields": ", ".join(field["path"] for field in finding.get("fields", ())),
            "reason": finding.get("reason", ""),
        }
        for finding in found.findings
    ]
    return {
        name: table(rows) for name, rows in (("by_aspect", counts), ("findings", findings)) if rows
    }


def table(rows: Iterable[Json]) -> dg.TableMetadataValue:
    """Dagster needs at least one row."""
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])


def reasons_table(reasons: Mapping[str, int] | None) -> dict[str, dg.TableMetadataValue]:
    rows = [{"count": count, "reason": reason} for reason, count in (reasons or {}).items()]
    return {BY_REASON: table(rows[:_REASONS_SHOWN])} if rows else {}


def check_of(name: str, report: StepReport) -> dg.AssetCheckResult:
    failed, figure = report.failed_checks.get(name), report.figures.get(name)
    if name == COMPLETE and report.failures:
        failed = Problem("failure", "\n".join(report.failures))
    details = {} if figure is None else {name: figure}
    if name == DEAD_LETTERS:
        details |= reasons_table(report.delivery.dead_letters_by_reason)
    return check(name, failed, details)


def check(
    name: str, failed: Problem | None, details: Json, asset: dg.AssetKey | None = None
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
