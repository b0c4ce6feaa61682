"""The official acryl-datahub client, in its own environment because its pins conflict with ours."""

import os
import subprocess
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tests.services.cache import cached, download

VERSION = "1.7.0.19"
_EXTRAS = (
    "datahub,mysql,mariadb,flink,postgres,kafka,dbt,datahub-business-glossary,"
    "datahub-lineage-file,datahub-rest,datahub-kafka,datahub-lite"
)
_PACKAGES = [
    f"acryl-datahub[{_EXTRAS}]=={VERSION}",
    "psycopg2-binary",
    "cryptography",
    f"duckdb=={version('duckdb')}",  # Ours cannot read the files that a newer one makes.
]

# Telemetry, Sentry and the version checks all call outside hosts. A pipeline checks once more.
_NO_TELEMETRY = """\
import os
os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"
os.environ.pop("SENTRY_DSN", None)
"""
_CLI = """\
import datahub.upgrade.upgrade
datahub.upgrade.upgrade.check_upgrade_post = lambda *args, **kwargs: None
datahub.upgrade.upgrade.retrieve_version_stats = lambda *args, **kwargs: None
from datahub.entrypoints import main
main(prog_name="datahub")
"""


@dataclass(frozen=True)
class Official:
    python: Path

    def command(self, *args: object) -> list[str]:
        """The command line of `datahub ARGS`, for callers that start the process themselves."""
        return self._python_command(_CLI, *args)

    def run_cli(
        self, *args: object, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run `datahub ARGS`, with `env` added to ours. The caller checks the exit code."""
        return _run(self.command(*args), env, **options)

    def run_python(
        self, code: str, *args: object, env: Mapping[str, str] | None = None, **options: Any
    ) -> str:
        """Run `code`, with `args` in `sys.argv[1:]`, and return what it printed."""
        done = _run(self._python_command(code, *args), env, **options)
        if done.returncode:
            raise RuntimeError(f"the official client failed:\n{done.stderr[-3000:]}")
        return done.stdout

    def _python_command(self, code: str, *args: object) -> list[str]:
        return [str(self.python), "-c", _NO_TELEMETRY + code, *map(str, args)]


def _run(
    command: list[str], env: Mapping[str, str] | None, **options: Any
) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def official_client() -> Official:
    def build(venv: Path) -> None:
        uv = [sys.executable, "-m", "uv", "--no-config"]
        download("acryl-datahub", [*uv, "venv", "--python", sys.executable, venv])
        install = ["pip", "install", "--compile-bytecode", "--python", venv / "bin/python"]
        download("acryl-datahub", [*uv, *install, *_PACKAGES])

    name = f"acryl-datahub-{VERSION}-{zlib.crc32(repr(_PACKAGES).encode()):08x}"
    return Official(cached(name, build) / "bin/python")
