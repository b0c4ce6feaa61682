"""Environments in which the package's wheel is installed beside other packages."""

import os
import sys
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.services.cache import cached, download
from tests.services.process import Unavailable

_ROOT = Path(__file__).parents[2]
_UV = [sys.executable, "-m", "uv", "--no-config"]


@dataclass(frozen=True)
class Environment:
    bin: Path
    wheel: Path
    """The folder that this checkout's wheel is unpacked in."""

    @property
    def variables(self) -> dict[str, str]:
        path = os.pathsep.join([str(self.bin), os.environ["PATH"]])
        return {"PATH": path, "PYTHONPATH": str(self.wheel)}


def with_wheel(name: str, folder: Path, others: Sequence[str], extras: str = "") -> Environment:
    """Resolves the wheel together with the other requirements.

    The environment is cached until a requirement of either changes. So the wheel itself is taken
    out again, and goes into `folder`.
    """
    download("the wheel's builder", [*_UV, "build", "--wheel", "--out-dir", folder, _ROOT])
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(unpacked := folder / "wheel")
    [metadata] = unpacked.glob("*.dist-info/METADATA")
    needs = [line for line in metadata.read_text().splitlines() if line.startswith("Requires-")]

    def build(venv: Path) -> None:
        python = ["--python", venv / "bin/python"]
        download(name, [*_UV, "venv", "--python", sys.executable, venv])
        try:
            download(name, [*_UV, "pip", "install", *python, f"{wheel}{extras}", *others])
        except Unavailable as error:  # A conflict is our fault, and no reason to skip.
            assert "No solution found" not in str(error.__cause__)
            raise
        download(name, [*_UV, "pip", "uninstall", *python, "metadata-assets"])

    checksum = zlib.crc32(repr([needs, extras, others, sys.version]).encode())
    return Environment(cached(f"{name}-{checksum:08x}", build) / "bin", unpacked)
