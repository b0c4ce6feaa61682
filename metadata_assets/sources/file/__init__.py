"""The `file` source: metadata files in DataHub's format, read as a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from metadata_assets.clients.http.download import download
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.file_entries import Entry, read_entries
from metadata_assets.core.model.file_format import NotMetadata, decode_entry, drop_nulls
from metadata_assets.core.model.proposal import Batch, Proposal, prerequisites_first
from metadata_assets.core.model.replay import remove_server_marks
from metadata_assets.core.model.report import Finding, Report, probe
from metadata_assets.core.scratch import scratch_folder
from metadata_assets.sources.base import Source, SourceContext, Stream
from metadata_assets.sources.file.config import FileSourceConfig
from metadata_assets.sources.file.filters import FileFilters

BATCH_RECORDS = 1000
BATCH_BYTES = 4 << 20
DOWNLOAD_TIMEOUT_SECONDS = 60

_PARSE_ERRORS = "parse_errors"
_DEFINITION = re.compile(
    rb'rn"\s*:\s*"urn:li:(?:%s):' % "|".join(aspects.DEFINITION_TYPES).encode()
)
"""Finds the `entityUrn` or `urn` of a definition."""


class File(NamedTuple):
    name: str
    """The name that messages use for the file."""
    path: Path
    size: int


def read(config: FileSourceConfig, context: SourceContext) -> Iterator[Batch]:
    context.report.source.start("files", _PARSE_ERRORS)
    with _located(config) as files:
        if unread := _skipped_json_lines(config):
            context.report.warn(
                f"{config.identity} holds JSON Lines files that are not read: {len(unread)} in "
                f"all, such as {unread[0]}. Set `file_extension` to `*` to read every file, or to "
                "`.json` to leave them out."
            )
        # A server drops a value whose definition it lacks, so all files' definitions go first.
        with_definitions = [file for file in files if _may_hold_definitions(file)]
        definitions = [record for file in with_definitions for record in _definitions(config, file)]
        yield from (batch for batch in prerequisites_first(definitions) if batch.records)

        done, total = 0, sum(file.size for file in files) or 1
        for file in files:
            for records, offset in _chunks(config, file, context.report, file in with_definitions):
                yield Batch(records, progress=min(1, (done + offset) / total))
            done += file.size
            context.report.source.add("files")


@contextmanager
def _located(config: FileSourceConfig) -> Iterator[list[File]]:
    if config.is_url:
        with scratch_folder() as folder:
            path = Path(folder, "download")
            download(config.path, path, name=config.identity, timeout=DOWNLOAD_TIMEOUT_SECONDS)
            yield [File(config.identity, path, path.stat().st_size)]
    else:
        yield _local_files(config)


def _local_files(config: FileSourceConfig) -> list[File]:
    path = Path(config.identity)
    try:
        paths = [path]
        if path.is_dir():
            paths = sorted(p for p in path.iterdir() if config.wants(p.name) and not p.is_dir())
        files = [File(str(p), p, p.stat().st_size) for p in paths]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"{getattr(error, 'filename', path)}: cannot read it: {cause}.") from None
    if not files:
        raise UsageError(
            f"{path} holds no file that ends in {config.file_extension}. Set `file_extension`."
        )
    if special := next((file for file in files if not file.path.is_file()), None):
        raise UsageError(f"{special.name} is a pipe or a device. Save its content to a file.")
    return files


def _skipped_json_lines(config: FileSourceConfig) -> list[str]:
    """Lists the JSON Lines files that are left out only because `file_extension` is not set."""
    if config.is_url or "file_extension" in config.model_fields_set:
        return []
    names = sorted(path.name for path in Path(config.identity).glob("[!.]*"))
    return [name for name in names if name.lower().endswith((".jsonl", ".ndjson"))]


def _chunks(
    config: FileSourceConfig, file: File, report: Report, without_definitions: bool
) -> Iterator[tuple[list[Proposal], int]]:
    """A file's records a batch at a time, each with the number of bytes read so far."""
    records: list[Proposal] = []
    size = entries = others = 0
    first_other = ""
    for entry in _entries(file):
        entries += 1
        try:
            found = _records(config, entry)
        except ValueError as error:
            report.source.add(_PARSE_ERRORS)
            place = f"{file.name}, record {entry.number} (line {entry.line})"
            if isinstance(error, NotMetadata):
                first_other, others = first_other or f"{place}: {error}.", others + 1
            else:
                report.fail(f"{place}: {error}.", _PARSE_ERRORS)
            continue
        if without_definitions and _is_definition(entry, found):
            continue
        records += found
        size += len(entry.raw)
        if len(records) >= BATCH_RECORDS or size >= BATCH_BYTES:
            yield records, entry.offset
            records, size = [], 0
    if records:
        yield records, file.size
    if not entries:
        report.warn(f"{file.name} holds no records.")
    elif others == entries:
        report.fail(_not_metadata(file), _PARSE_ERRORS)
    elif others:
        more = f" The same goes for {others - 1:,} more." if others > 1 else ""
        report.fail(first_other + more, _PARSE_ERRORS)


def _not_metadata(file: File) -> str:
    return (
        f"{file.name} is not DataHub metadata: no object in it has `entityUrn` or "
        "`proposedSnapshot`. This source reads what DataHub's `file` sink writes."
    )


def _is_other_json(entry: Entry) -> bool:
    try:
        decode_entry(entry.raw)
    except ValueError as error:
        return isinstance(error, NotMetadata)
    return False


def _definitions(config: FileSourceConfig, file: File) -> Iterator[Proposal]:
    for entry in _entries(file):
        if _DEFINITION.search(entry.raw):
            with suppress(ValueError):  # It is reported when the rest of the file is read.
                if _is_definition(entry, found := _records(config, entry)):
                    yield from found


def _is_definition(entry: Entry, records: list[Proposal]) -> bool:
    return any(record.is_definition for record in records) and bool(_DEFINITION.search(entry.raw))


def _may_hold_definitions(file: File) -> bool:
    """Searches the bytes for a definition, so that most files need not be parsed twice."""
    with _opened(file) as content:
        tail = b""
        for chunk in iter(partial(content.read, 1 << 20), b""):
            tail = tail[-200:] + chunk.replace(b"\0", b"")  # UTF-16 pads ASCII with zeros.
            if _DEFINITION.search(tail):
                return True
    return False


def _records(config: FileSourceConfig, entry: Entry) -> list[Proposal]:
    if entry.error:
        raise ValueError(entry.error)
    records = [r for r in decode_entry(entry.raw) if config.aspect in (None, r.aspect)]
    for record in records:
        drop_nulls(record)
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


def _preflight(config: FileSourceConfig, context: SourceContext) -> None:
    if not config.is_url:
        _local_files(config)


def _check(config: FileSourceConfig, context: SourceContext) -> Iterator[Finding]:
    def read_first_entries() -> str:
        with _located(config) as files:
            for file in files:
                first = next(_entries(file), None)
                if first and first.error:
                    raise PermanentError(f"{file.name}: {first.error}.")
                if first and all(map(_is_other_json, _entries(file))):
                    raise PermanentError(_not_metadata(file))
            return f"{len(files)} to read, {sum(file.size for file in files):,} bytes"

    yield probe(config.identity, read_first_entries)


SOURCE = Source(
    FileSourceConfig,
    [
        Stream(
            "records",
            "The proposals and change events in metadata files.",
            read,
            identity=lambda config: config.identity,
            origin=("files", "file"),
            is_full_listing=True,
            checks={_PARSE_ERRORS: "Every record in the files could be read."},
        )
    ],
    _check,
    preflight=_preflight,
    filtered=FileFilters,
)
