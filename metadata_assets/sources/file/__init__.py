"""The `file` source: metadata files in DataHub's format, read as a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from metadata_assets.common.errors import PermanentError
from metadata_assets.model import aspects
from metadata_assets.model.file_format import decode_entry
from metadata_assets.model.proposal import Batch, Proposal, prerequisites_first
from metadata_assets.model.replay import remove_server_marks
from metadata_assets.model.report import Finding, Report, probe
from metadata_assets.sources.base import Scan, Source, Stream
from metadata_assets.sources.file.config import FileConfig
from metadata_assets.sources.file.entries import Entry, read_entries
from metadata_assets.sources.file.locate import File, local_files, located, overlooked

BATCH_RECORDS = 1000
BATCH_BYTES = 4 << 20

_PARSE_ERRORS = "parse_errors"
_DEFINITION = re.compile(
    rb'rn"\s*:\s*"urn:li:(?:%s):' % "|".join(aspects.DEFINITION_TYPES).encode()
)
"""Finds the `entityUrn` or `urn` of a definition."""


def read(config: FileConfig, scan: Scan) -> Iterator[Batch]:
    scan.report.source.start("files", _PARSE_ERRORS)
    with located(config) as files:
        if unread := overlooked(config):
            scan.report.warn(
                f"{config.identity} holds JSON Lines files that are not read: {len(unread)} in "
                f"all, such as {unread[0]}. Set `file_extension` to `*` to read every file, or to "
                "`.json` to leave them out."
            )
        # A server drops a value whose definition it lacks, wherever in the files that stands.
        defining = [file for file in files if _may_define(file)]
        definitions = [record for file in defining for record in _definitions(config, file)]
        yield from (batch for batch in prerequisites_first(definitions) if batch.records)

        done, total = 0, sum(file.size for file in files) or 1
        for file in files:
            for records, offset in _chunks(config, file, scan.report, file in defining):
                yield Batch(records, progress=min(1, (done + offset) / total))
            done += file.size
            scan.report.source.add("files")


def _chunks(
    config: FileConfig, file: File, report: Report, without_definitions: bool
) -> Iterator[tuple[list[Proposal], int]]:
    """A file's records a batch at a time, each with the number of bytes read so far."""
    records: list[Proposal] = []
    size, empty = 0, True
    for entry in _entries(file):
        empty = False
        try:
            found = _records(config, entry)
        except ValueError as error:
            report.source.add(_PARSE_ERRORS)
            place = f"{file.name}, record {entry.number} (line {entry.line})"
            report.fail(f"{place}: {error}.", _PARSE_ERRORS)
            continue
        if without_definitions and _defines(entry, found):
            continue
        records += found
        size += len(entry.raw)
        if len(records) >= BATCH_RECORDS or size >= BATCH_BYTES:
            yield records, entry.offset
            records, size = [], 0
    if records:
        yield records, file.size
    if empty:
        report.warn(f"{file.name} holds no records.")


def _definitions(config: FileConfig, file: File) -> Iterator[Proposal]:
    for entry in _entries(file):
        if _DEFINITION.search(entry.raw):
            with suppress(ValueError):  # It is reported when the rest of the file is read.
                if _defines(entry, found := _records(config, entry)):
                    yield from found


def _defines(entry: Entry, records: list[Proposal]) -> bool:
    return any(it.is_definition for it in records) and bool(_DEFINITION.search(entry.raw))


def _may_define(file: File) -> bool:
    """A look at the bytes, which spares most files from being parsed twice."""
    with _opened(file) as content:
        tail = b""
        for chunk in iter(partial(content.read, 1 << 20), b""):
            tail = tail[-200:] + chunk.replace(b"\0", b"")  # UTF-16 pads ASCII with zeros.
            if _DEFINITION.search(tail):
                return True
    return False


def _records(config: FileConfig, entry: Entry) -> list[Proposal]:
    if entry.error:
        raise ValueError(entry.error)
    records = [r for r in decode_entry(entry.raw) if config.aspect in (None, r.aspect)]
    for record in records:
        remove_server_marks(record)
    return records


def _entries(file: File) -> Iterator[Entry]:
    with _opened(file) as content:
        yield from read_entries(content)


@contextmanager
def _opened(file: File) -> Iterator[BinaryIO]:
    try:
        with file.path.open("rb") as content:
            yield content
    except OSError as error:
        raise PermanentError(f"{file.name}: cannot read it: {error.strerror}.") from None


def _preflight(config: FileConfig, scan: Scan) -> None:
    if not config.is_url:
        local_files(config)


def _check(config: FileConfig, scan: Scan) -> Iterator[Finding]:
    def look() -> str:
        with located(config) as files:
            for file in files:
                first = next(_entries(file), None)
                if first and first.error:
                    raise PermanentError(f"{file.name}: {first.error}.")
            return f"{len(files)} to read, {sum(file.size for file in files):,} bytes"

    yield probe(config.identity, look)


SOURCE = Source(
    FileConfig,
    [
        Stream(
            "records",
            "The proposals and change events in metadata files.",
            read,
            identity=lambda config: config.identity,
            origin=("files", "file"),
            lists=True,
            checks={_PARSE_ERRORS: "Every record in the files could be read."},
        )
    ],
    _check,
    preflight=_preflight,
)
