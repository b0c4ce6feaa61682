"""A step's report as Dagster shows it: metadata and check results."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import COMPLETE, DEAD_LETTERS, Problem, Verification
from metadata_assets.core.model.results import WRITTEN, StepReport
from metadata_assets.core.redaction import redact
from metadata_assets.state.dead_letters import DeadLetter

BY_REASON = "dead_letters_by_reason"
_REASONS_SHOWN = 20
_MARKDOWN = re.compile(r"[\\`*_~|<>&\[\]]")
_LETTERS_SHOWN, _REASON_LENGTH = 50, 500


def metadata(report: StepReport, totals: Json | None = None) -> dict[str, Any]:
    """Leads with the outcome and what was delivered. Figures that are zero are left out."""
    counts = report.delivery
    leading: Json = {
        "summary": _summary(report),
        **({"changes": redact(report.changes.sentence)} if report.changes else {}),
        WRITTEN: counts.written,
        "dagster/row_count": counts.written,
        "unconfirmed": counts.unconfirmed,
        DEAD_LETTERS: counts.dead_letters,
        **reasons_table(counts.dead_letters_by_reason),
        **(totals or {}),
    }
    figures = {name: n for name, n in report.figures.items() if isinstance(n, int | float | str)}
    tables = _verification_tables(report.verification) if report.verification else {}
    shown = without_zeros(leading | figures | leading | tables)
    return shown | {"report": dg.MetadataValue.json(report.to_json())}


def without_zeros(figures: Json) -> Json:
    return {name: it for name, it in figures.items() if it not in (0, "", None)}


def _summary(report: StepReport) -> str:
    if report.verification:
        return report.verification.summary
    counts = report.delivery
    parts = {
        "Records written": counts.written,
        "Sent and unconfirmed": counts.unconfirmed,
        "Records not delivered": counts.dead_letters,
        "Removals held": counts.removals_held,
        "Other failures": len(report.failures_besides_dead_letters),
        "Warnings": len(report.warnings),
    }
    is_idle = counts.opened_sink and not (counts.written or counts.unconfirmed or report.failures)
    lead = ["Nothing new to write."] * is_idle
    return " ".join([*lead, *(f"{words}: {count:,}." for words, count in parts.items() if count)])


def letters_table(letters: Iterable[DeadLetter]) -> dict[str, dg.TableMetadataValue]:
    rows = [
        {"urn": it.record.urn, "aspect": it.record.aspect, "reason": it.reason[:_REASON_LENGTH]}
        for it in islice(letters, _LETTERS_SHOWN)
    ]
    return {"dead_letter_records": table(rows)} if rows else {}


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


def markdown_table(rows: Sequence[Json]) -> dg.MarkdownMetadataValue:
    """For a run's log, which breaks the words of a `table` to make it fit."""

    def line(cells: Iterable[object]) -> str:
        texts = (_MARKDOWN.sub(r"\\\g<0>", " ".join(str(cell).split())) for cell in cells)
        return f"| {' | '.join(texts)} |"

    lines = [line(rows[0]), "|---" * len(rows[0]) + "|", *(line(row.values()) for row in rows)]
    return dg.MetadataValue.md("\n".join(lines))


def reasons_table(reasons: Mapping[str, int] | None) -> dict[str, dg.TableMetadataValue]:
    rows = [{"count": count, "reason": reason} for reason, count in (reasons or {}).items()]
    return {BY_REASON: table(rows[:_REASONS_SHOWN])} if rows else {}


def check_of(
    name: str, report: StepReport, letters: Iterable[DeadLetter] = ()
) -> dg.AssetCheckResult:
    failed, figure = report.failed_checks.get(name), report.figures.get(name)
    if name == COMPLETE and report.failures:
        failed = Problem("failure", "\n".join(report.failures))
    details = {} if figure is None else {name: figure}
    if name == DEAD_LETTERS:
        details |= reasons_table(report.delivery.dead_letters_by_reason) | letters_table(letters)
    return check(name, failed, details)


def check(
    name: str, failed: Problem | None, details: Json, asset: dg.AssetKey | None = None
) -> dg.AssetCheckResult:
    only_warns = failed and failed.severity == "warning"
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=name,
        passed=not failed,
        # Dagster shows it as Markdown, which would join the lines.
        description=failed.message.replace("\n", "  \n") if failed else None,
        severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
        metadata=details,
    )
