"""Writes down what a verification found: all of it in a file, and the start of it in the report."""

import json
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from metadata_assets.core import environment, private
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.home import home
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import Report, Verification
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.redaction import redact_all
from metadata_assets.engine.verify.audit import Audit, Group
from metadata_assets.engine.verify.kinds import EXTRA, MEANINGS, ONLY_ON_TARGET, REFUSED, SPARED
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.engine.verify.mismatches import Mismatch
from metadata_assets.engine.verify.scope import ADDED_BY_SERVER, OUT_OF_SCOPE, Leftover

_IN_REPORT = 50
"""How many findings of each kind the report holds."""
_FILES_KEPT = 100
"""For each pipeline."""
BYTES_KEPT = 500 << 20
"""For all pipelines together, apart from the files of the last hour, which may be in use."""


def record(audit: Audit, leftovers: Leftovers, report: Report) -> Verification:
    counts, shown = audit.counts.copy(), defaultdict[str, list[Json]](list)
    path = _new_file(audit.run.pipeline.name, audit.run.id)
    try:
        with open(path, "w", opener=private.opener) as file:
            for finding in _findings(audit, leftovers):
                kind, day = finding["kind"], finding.pop("day", None)
                counts[
                    Group(kind, entity_type(finding["urn"]), finding.get("aspect", ""), day)
                ] += 1
                finding = redact_all(finding) | {"kind": kind}
                file.write(json.dumps(finding) + "\n")
                if len(shown[kind]) < _IN_REPORT:
                    shown[kind].append(finding)
    except OSError as error:
        raise PermanentError(f"Cannot write {path}: {error.strerror}.") from None
    totals = dict.fromkeys(MEANINGS, 0)
    for group, count in counts.items():
        totals[group.kind] += count
        report.count_day(group.day, group.kind, count)
    if not shown:
        path.unlink()
    return Verification(
        [source.name for source in audit.sources],
        audit.target.name,
        totals | {name: leftovers.others[name] for name in (ADDED_BY_SERVER, OUT_OF_SCOPE)},
        _counts_by(counts, lambda group: group.aspect),
        _counts_by(counts, lambda group: group.entity_type),
        [finding for kind in MEANINGS for finding in shown.get(kind, ())],
        str(path) if shown else None,
    )


def _counts_by(counts: Counter[Group], name_of: Callable[[Group], str | None]) -> Json:
    totals = defaultdict[str, Counter[str]](Counter)
    for group, count in counts.items():
        if name := name_of(group):
            totals[name][group.kind] += count
    return {name: dict(sorted(totals[name].items())) for name in sorted(totals)}


def _findings(audit: Audit, leftovers: Leftovers) -> Iterator[Json]:
    for source in audit.sources:
        for mismatches in audit.mismatches.pages(source.stream.name):
            yield from (_of_mismatch(audit, mismatch) for mismatch in mismatches)
    for page in leftovers.pages():
        for leftover in page:
            yield from _of_leftover(leftover)
    for urn, aspect, reason in leftovers.spared():
        yield {"kind": SPARED, "urn": urn, "reason": reason} | (
            {"aspect": aspect} if aspect else {}
        )


def _of_mismatch(audit: Audit, mismatch: Mismatch) -> Json:
    record = mismatch.record
    finding: Json = {"kind": mismatch.kind, "urn": record.urn, "aspect": record.aspect}
    if record.is_timeseries and record.value and isinstance(value := record.json(), dict):
        finding["timestampMillis"] = value.get("timestampMillis")
    if mismatch.kind == REFUSED:
        finding["reason"] = audit.mismatches.refusal(record)
    return finding | {"fields": mismatch.fields, "day": mismatch.day}


def _of_leftover(leftover: Leftover) -> Iterator[Json]:
    if leftover.is_entity:
        kept = {"reason": f"A repair keeps it: {leftover.kept}."} if leftover.kept else {}
        yield {"kind": ONLY_ON_TARGET, "urn": leftover.urn} | kept
    else:
        for aspect in sorted(leftover.aspects):
            yield {"kind": EXTRA, "urn": leftover.urn, "aspect": aspect}


def _new_file(pipeline: str, run_id: str) -> Path:
    folder = (
        home()
        / environment.own("findings")
        / f"{zlib.crc32(pipeline.encode(errors='replace')):08x}"
    )
    private.make_folder(folder)
    for old in sorted(folder.iterdir())[:-_FILES_KEPT]:
        old.unlink(missing_ok=True)
    _keep_within_size(folder.parent)
    return folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{run_id}.jsonl"


def _keep_within_size(folder: Path) -> None:
    with suppress(OSError):  # Another run is doing the same.
        files, total = {path: path.stat() for path in folder.glob("*/*.jsonl")}, 0
        for path, found in sorted(files.items(), key=lambda it: -it[1].st_mtime):
            total += found.st_size
            if total > BYTES_KEPT and found.st_mtime < time.time() - 3600:
                path.unlink()
