"""The sink `file`: one JSON array for each run, in DataHub's file format."""

import glob
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import Field

from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.file_entries import read_entries
from metadata_assets.core.model.file_format import decode_entry, encode_entry
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import MAX_MESSAGES, Finding, probe
from metadata_assets.sinks.base import Limits, Sink, SinkConfig, SinkContext, Writer

_SEPARATOR = b",\n"
_ABANDONED_SECONDS = 7 * 24 * 3600


class FileSinkConfig(SinkConfig):
    """A file that each run replaces when it ends."""

    filename: str = Field(min_length=1)
    """Its folder is made if it does not exist."""
    legacy_nested_json_string: bool = False
    """Write each aspect as JSON text inside a string."""

    @property
    def path(self) -> Path:
        return Path(self.filename).expanduser().resolve()

    def parts(self, run_id: str = "*") -> list[Path]:
        """Lists the temporary files that a run's steps have written, one each, in order."""
        return sorted(self.path.parent.glob(f".{glob.escape(self.path.name)}.{run_id}.*.part"))


@dataclass(frozen=True)
class _FileWriter:
    config: FileSinkConfig
    part: BinaryIO
    limits = Limits(pending_records=5000)

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        nested = self.config.legacy_nested_json_string
        with _file_errors(self.config):
            self.part.writelines(
                _SEPARATOR + encode_entry(r, nested_string=nested) for r in records
            )
            self.part.flush()
        return ()


@contextmanager
def _open(config: FileSinkConfig, context: SinkContext) -> Iterator[Writer]:
    _writable(config)
    path = config.path.with_name(f".{config.path.name}.{context.run_id}.{time.time_ns()}.part")
    context.report.sink["file"] = str(config.path)
    with _file_errors(config):
        private.make_folder(path.parent)
        part = open(path, "wb", 1 << 20, opener=private.opener)  # noqa: SIM115
    try:
        with part:
            yield _FileWriter(config, part)
    except BaseException:
        path.unlink(missing_ok=True)  # A retry writes it all again.
        raise


def _finish(config: FileSinkConfig, context: SinkContext, is_whole: bool) -> None:
    """Joins the steps' parts, and replaces the file atomically."""
    if not (parts := config.parts(context.run_id)):
        return
    destination = config.path
    if not is_whole and destination.exists():
        destination = destination.with_name(f"{destination.name}.incomplete")
        context.report.sink["file"] = str(destination)
        context.report.warn(
            f"The source was not read whole, so {config.path} stays as it was. What was read is "
            f"in {destination}."
        )
    whole = parts[-1].with_suffix(".whole.part")
    with _file_errors(config):
        with open(whole, "wb", opener=private.opener) as output:
            output.write(b"[")
            for number, path in enumerate(path for path in parts if path.stat().st_size):
                with path.open("rb") as part:
                    part.seek(0 if number else len(b","))
                    shutil.copyfileobj(part, output)
            output.write(b"\n]\n")
            output.flush()
            os.fsync(output.fileno())
        whole.replace(destination)
        for path in config.parts():
            if path in parts or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


@contextmanager
def _read(config: FileSinkConfig) -> Iterator[AspectReader]:
    """Reads it as the `file` source would, so that what is proved is what a restore gets."""
    path, damage = config.path, list[str]()
    with closing(FinalState(str(path))) as state:
        try:
            with path.open("rb") as content:
                for entry in read_entries(content):
                    try:
                        if entry.error:
                            raise ValueError(entry.error)
                        state.apply(decode_entry(entry.raw))
                    except ValueError as error:
                        damage.append(
                            f"{path}, record {entry.number} (line {entry.line}): {error}."
                        )
                        del damage[MAX_MESSAGES:]
        except OSError as error:
            raise PermanentError(
                f"Cannot read {path}: {error.strerror}. `metadata-assets run` writes it."
            ) from None
        state.damage = damage
        yield state


def _writable(config: FileSinkConfig) -> str:
    folder = next(path for path in config.path.parents if path.exists())
    if config.path.exists() and not config.path.is_file():
        raise PermanentError(f"{config.path} is not a file. Give `filename` a file's name.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermanentError(f"Cannot write to {folder}. Set `filename` to another place.")
    return f"{config.path} can be written"


@contextmanager
def _file_errors(config: FileSinkConfig) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PermanentError(f"Cannot write {config.path}: {error.strerror}.") from None


def _check(config: FileSinkConfig) -> Iterator[Finding]:
    yield probe("target file", lambda: _writable(config))


SINK = Sink(
    FileSinkConfig,
    "file",
    _open,
    identity=lambda config: str(config.path),
    check=_check,
    resumable=False,
    local=True,
    finish=_finish,
    reader=_read,
    named_by=("filename",),
)
