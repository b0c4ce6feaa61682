"""Python environments that uv builds on first use, one for each set of requirements.

An environment is built under a draft name and renamed when it is whole. Whoever builds or removes
it holds `<name>.lock`, and whoever uses it holds a shared lock on its manifest. All these locks die
with their process.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import IO

from uv import find_uv_bin

from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.home import home
from metadata_assets.core.model.report import log
from metadata_assets.core.redaction import redact

FOLDER_VARIABLE = "METADATA_ASSETS_CONNECTORS"

_UNUSED_FOR = timedelta(days=90)
_MANIFEST, _DRAFT, _CACHE = "requirements.json", ".draft", "cache"
_NAME = re.compile(r"[0-9a-f]{16}")
_LOCAL_PATH = re.compile(r"(-e\s+|--editable\s+)?([.~].*)")
_PIN = re.compile(r"([\w.-]+)(?:\[[^\]]*\]|\{[^}]*\})*(==[\w.+!]*\w)")
_NETWORK_FAULT = re.compile(r"Failed to (fetch|download)|error sending request|timed out")


@dataclass(frozen=True)
class Environment:
    """One virtual environment on disk, with the manifest of its requirements."""

    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def manifest(self) -> Path:
        return self.path / _MANIFEST

    @property
    def requirements(self) -> list[str]:
        """The requirements, without the credentials that an address in them may hold."""
        return list(json.loads(self.manifest.read_bytes()))

    @property
    def last_used(self) -> datetime:
        return datetime.fromtimestamp(self.manifest.stat().st_mtime, UTC)

    @property
    def size(self) -> int:
        return sum(file.lstat().st_size for file in self.path.rglob("*"))


def folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or home() / "connectors").expanduser().resolve()


def built() -> list[Environment]:
    paths = (manifest.parent for manifest in sorted(folder().glob(f"*/{_MANIFEST}")))
    return [Environment(path) for path in paths if _NAME.fullmatch(path.name)]


def for_requirements(requirements: Sequence[str]) -> Environment:
    """Names the environment, which may not be built yet. It links to our own interpreter."""
    key = [str(Path(sys.executable).resolve()), sys.version_info[:2], _lines(requirements)]
    return Environment(folder() / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16])


def _lines(requirements: Sequence[str]) -> list[str]:
    return sorted(set(map(_absolute, requirements)))


def compile_modules(python: Path) -> None:
    """A run compiles only the few modules that it imports, but cannot in a read-only image."""
    command = [str(python), "-m", "compileall", "-qq", "-j0", str(python.parents[1] / "lib")]
    subprocess.run(command, capture_output=True, check=False)  # Some packages hold templates.


@contextmanager
def using(requirements: Sequence[str]) -> Iterator[Environment]:
    """Provides the environment with these requirements, which `prune` leaves alone meanwhile."""
    environment = for_requirements(requirements)
    while True:
        if not environment.manifest.exists():
            _build(environment, _lines(requirements))
            # Each new version adds one, so this is the time to remove those that it replaced.
            with suppress(OSError, PermanentError):
                prune(environment.last_used - _UNUSED_FOR)
        try:
            manifest = environment.manifest.open()
        except FileNotFoundError:  # It was pruned just now.
            continue
        with manifest:
            fcntl.flock(manifest, fcntl.LOCK_SH)
            if environment.manifest.exists():
                with suppress(OSError):  # An image's environments may be read-only.
                    os.utime(environment.manifest)
                yield environment
                return


def prune(unused_since: datetime) -> list[Environment]:
    """Removes those last used before then, and what killed installs left. None that is in use."""
    removed = []
    names = {path.stem for path in folder().glob("*") if _NAME.fullmatch(path.stem)}
    for environment in (Environment(folder() / name) for name in sorted(names)):
        draft = environment.path.with_suffix(_DRAFT)
        with suppress(BlockingIOError, FileNotFoundError), _lock(environment, wait=False):
            shutil.rmtree(draft, ignore_errors=True)
            with environment.manifest.open() as manifest:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if environment.last_used < unused_since:
                    shutil.rmtree(environment.path.rename(draft))
                    removed.append(environment)
    if removed and (downloads := folder() / _CACHE).is_dir():  # uv waits for installs that use it.
        command = [find_uv_bin(), "cache", "clean", "--cache-dir", str(downloads)]
        subprocess.run(command, capture_output=True, cwd=folder(), check=False)
    return removed


def _absolute(requirement: str) -> str:
    """Makes a local path absolute, so that it means one project in every working directory."""
    if local := _LOCAL_PATH.fullmatch(requirement):
        return f"{local[1] or ''}{Path(local[2]).expanduser().resolve()}"
    return requirement


@contextmanager
def _lock(environment: Environment, *, wait: bool) -> Iterator[IO[str]]:
    try:
        private.make_folder(folder())
        file = environment.path.with_suffix(".lock").open("a")
    except OSError as error:
        raise PermanentError(
            f"Cannot change the connectors' environments in {folder()}: {error.strerror}. Run "
            f"`metadata-assets connectors install` as its owner, or set {FOLDER_VARIABLE}."
        ) from None
    with file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield file


def _build(environment: Environment, lines: list[str]) -> None:
    draft = Environment(environment.path.with_suffix(_DRAFT))
    shown = [redact(line) for line in lines]
    with _lock(environment, wait=True) as lock:
        if environment.manifest.exists():
            return
        log.info("Installing %s. Later runs use the same environment.", ", ".join(shown))
        for remains in (draft, environment):
            shutil.rmtree(remains.path, ignore_errors=True)
        try:
            _uv(["venv", "--relocatable", "--python", sys.executable, str(draft.path)], [], lock)
            _install(draft, lines, lock)
            draft.manifest.write_text(json.dumps(shown))
            draft.path.rename(environment.path)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)


def _install(draft: Environment, lines: list[str], lock: IO[str]) -> None:
    """Installs the versions that acryl-datahub was released with, or else the newest."""
    install = ["pip", "install", "--python", str(draft.python), "--requirements", "-"]
    _uv([*install, "--no-deps"], lines, lock)
    for pins in draft.path.glob("lib/*/site-packages/datahub/constraints.txt"):
        try:
            return _uv([*install, "--constraints", str(pins)], lines, lock)
        except UsageError as error:
            unmet = _pins_in(pins.read_text()) & _pins_in(str(error))
            _uv(install, lines, lock)  # If this fails too, the pins were not the cause.
            return _tell_once(", ".join(sorted(unmet)) or str(error).partition("\n")[2])
    return _uv(install, lines, lock)


def _pins_in(text: str) -> set[str]:
    return {name.lower().replace("_", "-") + version for name, version in _PIN.findall(text)}


@cache
def _tell_once(unmet: str) -> None:
    """Many recipes' environments may fail on the same pins."""
    log.info("A pin of acryl-datahub cannot be met, so the newest versions are used: %s", unmet)


def _uv_settings() -> dict[str, str]:
    """Unless the user names a cache, ours is used, since `prune` may empty only that."""
    own_cache = {"UV_CACHE_DIR": str(folder() / _CACHE), "UV_LINK_MODE": "hardlink"}
    # A wrapped error would split a name at its hyphen.
    return {"UV_NO_WRAP": "1"} | ({} if os.environ.get("UV_CACHE_DIR") else own_cache)


def _uv(arguments: list[str], lines: list[str], lock: IO[str]) -> None:
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color", "never", *arguments],
        input="\n".join(lines),  # Not as arguments: an address may hold a token.
        env=os.environ | _uv_settings(),
        capture_output=True,
        text=True,
        errors="replace",
        cwd=folder(),  # Away from the uv settings of whatever project we were started in.
        pass_fds=[lock.fileno()],  # If we are killed, uv holds the lock until it has ended.
        check=False,
    )
    if done.returncode:
        problem = f"Cannot install {', '.join(lines) or 'an environment'}:\n"
        problem += done.stderr.strip()[-2000:]
        if _NETWORK_FAULT.search(done.stderr):
            raise TransientError(
                f"{problem}\nWith no network, name an environment in `connector.python`."
            )
        raise UsageError(f"{problem}\nSee `version` and `requirements` in the `connector` block.")
