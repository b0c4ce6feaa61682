"""Finds the files that a recipe names, and downloads one that it gives by address."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from metadata_assets.clients.http.download import download
from metadata_assets.core.errors import UsageError
from metadata_assets.sources.file.config import FileSourceConfig

DOWNLOAD_TIMEOUT_SECONDS = 60


class File(NamedTuple):
    name: str
    """The name that messages use for the file."""
    path: Path
    size: int


@contextmanager
def located(config: FileSourceConfig) -> Iterator[list[File]]:
    if config.is_url:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "download")
            download(config.path, path, name=config.identity, timeout=DOWNLOAD_TIMEOUT_SECONDS)
            yield [File(config.identity, path, path.stat().st_size)]
    else:
        yield local_files(config)


def local_files(config: FileSourceConfig) -> list[File]:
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


def skipped_json_lines(config: FileSourceConfig) -> list[str]:
    """Lists the JSON Lines files that are left out only because `file_extension` is not set."""
    if config.is_url or "file_extension" in config.model_fields_set:
        return []
    names = sorted(path.name for path in Path(config.identity).glob("[!.]*"))
    return [name for name in names if name.lower().endswith((".jsonl", ".ndjson"))]
