"""Finds the files that a recipe names, and downloads one that it gives by address."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import requests

from metadata_assets.common.errors import PermanentError, TransientError, UsageError
from metadata_assets.sources.file.config import FileConfig

DOWNLOAD_TIMEOUT_SECONDS = 60


class File(NamedTuple):
    name: str
    """What messages call it."""
    path: Path
    size: int


@contextmanager
def located(config: FileConfig) -> Iterator[list[File]]:
    if config.is_url:
        with tempfile.TemporaryDirectory() as folder:
            yield [_download(config, Path(folder, "download"))]
    else:
        yield local_files(config)


def local_files(config: FileConfig) -> list[File]:
    """In the order of their names."""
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


def overlooked(config: FileConfig) -> list[str]:
    """A folder's JSON Lines files that are left out only because `file_extension` is not set."""
    if config.is_url or "file_extension" in config.model_fields_set:
        return []
    names = sorted(path.name for path in Path(config.identity).glob("[!.]*"))
    return [name for name in names if name.lower().endswith((".jsonl", ".ndjson"))]


def _download(config: FileConfig, path: Path) -> File:
    name = config.identity
    try:
        with requests.get(config.path, stream=True, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
            if not response.ok:
                passing = response.status_code >= 500 or response.status_code == 429
                kind = TransientError if passing else PermanentError
                raise kind(f"{name} answered {response.status_code} {response.reason}.")
            with path.open("wb") as file:
                file.writelines(response.iter_content(1 << 20))
    except requests.RequestException as error:  # Its message quotes the whole address.
        raise TransientError(f"Cannot download {name}: {type(error).__name__}.") from None
    return File(name, path, path.stat().st_size)
