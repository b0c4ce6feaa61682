"""Finds a job's SQL in its Kubernetes resource: arguments, environment and mounted ConfigMaps."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.flink.cluster.kubernetes_api import NotFound
from metadata_assets.sources.flink.tables.stripping import stripped

MAIN_CONTAINER = "flink-main-container"

_STATEMENT_START = r"(?:^|;|\*/|\bBEGIN\b)[ \t]*+"
_INSERT = r"INSERT\s+(?:INTO|OVERWRITE)\s"
_CREATE = r"CREATE\s+(?:(?:OR|REPLACE|TEMPORARY|MATERIALIZED)\s+)*(?:TABLE|VIEW|CATALOG)\s"
_SQL = re.compile(rf"{_STATEMENT_START}(?:{_INSERT}|{_CREATE}|USE\s+\S.*;)", re.I | re.M)
_WRITES = re.compile(_STATEMENT_START + _INSERT, re.I | re.M)
_FLAG = re.compile(r"\A--?\w[\w.-]*=")

ReadConfigMap = Callable[[str], Mapping[str, str]]


class _Mount(NamedTuple):
    """A ConfigMap that the JobManager's container sees as a folder, or as one file."""

    path: str
    sub_path: str
    source: Json


def part(document: Any, *keys: str) -> Any:
    """Gives a nested value, or None where it or one above it is absent."""
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def of_application(name: str | None, spec: Json, read: ReadConfigMap) -> tuple[str, ...]:
    """Gives what the arguments or the environment hold or name, or else the mounted SQL files."""
    mounts, arguments = _mounts(spec), _arguments(spec)
    for words in (arguments, _environment(spec)):
        # A script that is named and not mounted is in the image, and no other may stand in for it.
        if (texts := _stated(words, mounts, read)) or any(map(_is_script_path, words)):
            return _cleaned(texts)
    files = {path: text for mount in mounts for path, text in _files(mount, read)}
    scripts = {path: files[path] for path in sorted(files) if _is_script(path, files[path])}
    # One ConfigMap may hold the scripts of many jobs, each under its job's name.
    own = {path for path in scripts if PurePosixPath(path).stem in (name, *arguments)}
    return _cleaned(
        [text for path, text in scripts.items() if path not in own and not _WRITES.search(text)]
        + [text for path, text in scripts.items() if path in own]
        if own
        else scripts.values()
    )


def of_session_job(spec: Json, cluster_spec: Json, read: ReadConfigMap) -> tuple[str, ...]:
    """Gives what the arguments hold or name. The cluster's other files may be any job's."""
    return _cleaned(_stated(_arguments(spec), _mounts(cluster_spec), read))


def _cleaned(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(stripped, texts))


def _is_script_path(word: str) -> bool:
    return word.lower().endswith(".sql")


def _is_script(path: str, text: str) -> bool:
    """Settings files may quote SQL too, so a file with another suffix is not taken for a script."""
    return _is_script_path(path) or (not PurePosixPath(path).suffix and bool(_SQL.search(text)))


def _stated(words: Iterable[str], mounts: list[_Mount], read: ReadConfigMap) -> list[str]:
    """Gives the SQL that these words hold, or name by a path, in their order."""
    texts = []
    for word in words:
        if _SQL.search(word):
            texts.append(word)
            continue
        for path in (
            posixpath.normpath(re.sub(r"^(file|local):/+", "/", it)) for it in word.split(",")
        ):
            above = [it for it in mounts if PurePosixPath(path).is_relative_to(it.path)]
            files = {name: text for mount in above for name, text in _files(mount, read)}
            if path in files and _is_script(path, files[path]):
                texts.append(files[path])
    return texts


def _arguments(spec: Json) -> list[str]:
    return [_FLAG.sub("", str(it)) for it in part(spec, "job", "args") or ()]


def _environment(spec: Json) -> list[str]:
    """Gives the values that stand in the spec. Those that come from a Secret have none there."""
    values = {it.get("name"): it.get("value") for it in _of_container(spec, "env")}
    return [value for value in values.values() if isinstance(value, str)]


def _of_pod(spec: Json, key: str) -> list[Json]:
    """The JobManager's own template comes last, and so wins over the common one."""
    templates = part(spec, "podTemplate"), part(spec, "jobManager", "podTemplate")
    return [item for template in templates for item in part(template, "spec", key) or ()]


def _of_container(spec: Json, key: str) -> list[Json]:
    containers = (it for it in _of_pod(spec, "containers") if it.get("name") == MAIN_CONTAINER)
    return [item for container in containers for item in container.get(key) or ()]


def _mounts(spec: Json) -> list[_Mount]:
    volumes = {volume.get("name"): volume for volume in _of_pod(spec, "volumes")}
    mounts = []
    for mount in _of_container(spec, "volumeMounts"):
        volume = volumes.get(mount.get("name"))
        path = posixpath.normpath(mount.get("mountPath") or "")
        for source in (volume, *(part(volume, "projected", "sources") or ())):
            if part(source, "configMap", "name"):
                mounts.append(_Mount(path, mount.get("subPath") or "", part(source, "configMap")))
    return sorted(mounts, key=lambda mount: len(mount.path))  # An inner mount hides an outer one.


def _files(mount: _Mount, read: ReadConfigMap) -> Iterator[tuple[str, str]]:
    """Yields each file's path in the container, and its text."""
    try:
        data = read(mount.source["name"])
    except NotFound:
        if mount.source.get("optional"):
            return
        raise
    items = mount.source.get("items") or [{"key": key, "path": key} for key in data]
    for item in items:
        path = PurePosixPath(item.get("path") or "")
        if item.get("key") in data and path.is_relative_to(mount.sub_path):
            yield str(mount.path / path.relative_to(mount.sub_path)), data[item["key"]]
