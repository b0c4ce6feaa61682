"""Writes down what a verification found: all of it in a file, and the start of it in the report."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from metadata_assets.common.errors import PermanentError
from metadata_assets.common.home import home
from metadata_assets.model.aspects import Json
from metadata_assets.model.report import Report
from metadata_assets.readback.compare import (
    ABSENT,
    DIFFERENT,
    FIELDS_DROPPED,
    MATCHED,
    MISSING,
    REWRITTEN,
    Difference,
)
from metadata_assets.verification.audit import CHANGED, FAULTS, NOT_CHECKED, Audit
from metadata_assets.verification.mismatches import Mismatch

VERIFIED = "verified"
ONLY_ON_TARGET = "only_on_target"
KINDS = (MATCHED, *FAULTS, FIELDS_DROPPED, REWRITTEN, CHANGED, NOT_CHECKED, ONLY_ON_TARGET)

_IN_REPORT = 50
"""Findings of each kind."""
_FIELDS_PER_FINDING = 50
_VALUE_LENGTH = 500
_FILES_KEPT = 100


def record(audit: Audit, report: Report) -> None:
    counts, shown = audit.counts.copy(), defaultdict[str, list[Json]](list)
    path = _new_file(audit.run.pipeline.name, audit.run.id)
    try:
        with path.open("w") as file:
            for finding in _findings(audit):
                counts[finding.get("aspect", ""), finding["kind"]] += 1
                file.write(json.dumps(finding) + "\n")
                if len(shown[finding["kind"]]) < _IN_REPORT:
                    shown[finding["kind"]].append(finding)
    except OSError as error:
        raise PermanentError(f"Cannot write {path}: {error.strerror}.") from None
    totals, by_aspect = Counter[str](), defaultdict[str, dict[str, int]](dict)
    for (aspect, kind), count in sorted(counts.items()):
        totals[kind] += count
        if aspect and count:
            by_aspect[aspect][kind] = count
    report.source.update({"target": audit.target.name} | {kind: totals[kind] for kind in KINDS})
    report.source["by_aspect"] = dict(by_aspect)
    report.source["findings"] = [finding for kind in KINDS for finding in shown[kind]]
    if report.source["findings"]:
        report.source["findings_file"] = str(path)
    else:
        path.unlink()
    _conclude(report, totals, shown[FIELDS_DROPPED])
    if totals[NOT_CHECKED]:
        report.warn(
            "Timeseries values of a custom model were not checked."
            if audit.target.timeseries
            else "Timeseries values were not checked. Name the target's server in `datahub_api`."
        )


def _conclude(report: Report, totals: Counter[str], dropped: list[Json]) -> None:
    if faults := [f"{totals[kind]:,} {kind}" for kind in FAULTS if totals[kind]]:
        remedy = _remedy(totals, repaired="repaired" in report.sink)
        report.fail(
            f"The target is not the same as the source: {', '.join(faults)}. {remedy}", VERIFIED
        )
    elif report.failures:
        report.fail("Not all of the source could be read.", VERIFIED)
    if dropped:
        fields = {f"{it['aspect']}.{field['path']}" for it in dropped for field in it["fields"]}
        report.warn(
            f"The target lacks fields in {totals[FIELDS_DROPPED]:,} aspects, and was not seen to "
            f"hold them anywhere, as with an older server: {', '.join(sorted(fields)[:10])}."
        )


def _remedy(totals: Counter[str], *, repaired: bool) -> str:
    if not totals[MISSING] and not totals[DIFFERENT]:
        return "Mend those rows at the source."
    if repaired:
        return (
            "They were sent again, to no effect. `metadata-assets dead-letters list` shows those "
            "that the target refused; for the others, see its log."
        )
    return "`metadata-assets verify --repair` sends them again."


def _findings(audit: Audit) -> Iterator[Json]:
    for stream in audit.streams:
        for page in audit.mismatches.pages(stream.name):
            yield from map(_finding, page)
    if not audit.window:
        yield from ({"kind": ONLY_ON_TARGET, "urn": urn} for urn in audit.only_on_target())


def _finding(mismatch: Mismatch) -> Json:
    record, (kind, differences) = mismatch
    finding: Json = {"kind": kind, "urn": record.urn, "aspect": record.aspect}
    if record.is_timeseries and record.value and isinstance(value := record.json(), dict):
        finding["timestampMillis"] = value.get("timestampMillis")
    return finding | {"fields": list(map(_field, differences[:_FIELDS_PER_FINDING]))}


def _field(difference: Difference) -> Json:
    """A side that lacks the field is left out."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in difference.path)
    sides = {"source": difference.source, "target": difference.target}
    return {"path": path.lstrip(".")} | {k: _short(v) for k, v in sides.items() if v is not ABSENT}


def _short(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _VALUE_LENGTH else f"{text[:_VALUE_LENGTH]}…"


def _new_file(pipeline: str, run_id: str) -> Path:
    folder = home() / "findings" / f"{zlib.crc32(pipeline.encode(errors='replace')):08x}"
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.iterdir())[:-_FILES_KEPT]:
        old.unlink(missing_ok=True)
    return folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{run_id}.jsonl"
