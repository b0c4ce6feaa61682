"""Downloads, kept outside the checkout and shared by concurrent test processes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from tests.services.process import Unavailable, require_program, run

# Both are read on import, before a test can point HOME somewhere else.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metadata-assets"
_ENVIRONMENT = dict(os.environ)


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The cache directory `name`, which `build(directory)` creates the first time.

    Environments record their own path and cannot be moved. So the directory is built where it
    stays, and a marker written last is what puts it in place.
    """
    directory = CACHE / name
    complete = CACHE / f"{name}.complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (complete.exists() and directory.exists()):
            complete.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            build(directory)
            complete.touch()
    return directory


def download(what: str, command: Sequence[object]) -> None:
    """Run a package manager. If it fails, as it does offline, `what` is unavailable."""
    try:
        run(command, env=_ENVIRONMENT)
    except RuntimeError as error:
        log = CACHE / "failed-download.log"
        log.write_text(str(error))
        raise Unavailable(f"could not download {what}: see {log}") from error


def conda_environment(name: str, package: str, *, install: str) -> Path:
    """The prefix of an environment that holds one conda-forge package."""

    def build(prefix: Path) -> None:
        micromamba = require_program("micromamba", install=f"it, or {install}")
        download(package, [micromamba, "create", "-qy", "-p", prefix, "-c", "conda-forge", package])

    return cached(name, build)


def maven_jars(name: str, coordinates: Sequence[str], *, transitive: bool = True) -> Path:
    """A directory with the jars of `group:artifact:version[:classifier]` coordinates."""

    def build(directory: Path) -> None:
        maven = require_program("mvn", install="Maven and a JDK (apt-get install maven)")
        directory.mkdir()
        pom = directory / "pom.xml"
        pom.write_text(pom_text)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
        download(name, [maven, "-B", "-q", "-f", pom, *goal, f"-DoutputDirectory={directory}"])
        pom.unlink()

    pom_text = (
        "<project><modelVersion>4.0.0</modelVersion>"
        "<groupId>tests</groupId><artifactId>jars</artifactId><version>1</version><dependencies>"
        + "".join(_dependency(coordinate, transitive) for coordinate in coordinates)
        + "</dependencies></project>"
    )
    return cached(f"{name}-{hashlib.sha256(pom_text.encode()).hexdigest()[:8]}", build)


def _dependency(coordinate: str, transitive: bool) -> str:
    tags = zip(
        ("groupId", "artifactId", "version", "classifier"), coordinate.split(":"), strict=False
    )
    xml = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    if not transitive:
        everything = "<groupId>*</groupId><artifactId>*</artifactId>"
        xml += f"<exclusions><exclusion>{everything}</exclusion></exclusions>"
    return f"<dependency>{xml}</dependency>"
