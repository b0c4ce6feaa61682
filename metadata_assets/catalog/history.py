"""What changed between the versions of an entity's aspects, when, and in which run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from metadata_assets.catalog import entities, names
from metadata_assets.catalog.tables import Connection, parsed
from metadata_assets.model import aspects
from metadata_assets.model.aspects import Json
from metadata_assets.model.values import is_same, pluck

# An array's elements are matched by the first of these that tells them all apart.
_KEYS = ("fieldPath", "owner", "tag", "urn", "dataset", "destinationUrn", "propertyUrn", "url")
_STAMPS = {"lastModified", "auditStamp", "created", "hash"}
_NOBODY = {"urn:li:corpuser:unknown", "no-run-id-provided"}
_BRIEF = 300
_ABSENT: Any = object()

_Step = str | tuple[str]
"""A field's name, or an element's key."""


@dataclass(frozen=True)
class Change:
    time: datetime | None
    aspect: str
    version: int
    change: str
    """`created` for an aspect's first version; then `added`, `removed` or `changed`."""
    path: str
    before: Any
    after: Any
    column: str | None
    run_id: str | None
    pipeline: str | None
    actor: str | None


def changes(
    db: Connection, urn: str, wanted: Collection[str] = (), column: str | None = None
) -> list[Change]:
    """Newest first. With `column`, only what happened to that column, from its first version."""
    column = names.column_name(names.typed(column)) if column else None
    rows = db.execute(
        "SELECT aspect_name, version, metadata, system_metadata, createdon FROM metadata_aspect_v2 "
        "WHERE urn = ? AND version > 0 AND aspect_name NOT IN ? ORDER BY aspect_name, version",
        [urn, list(aspects.TIMESERIES)],
    ).fetchall()
    found: list[tuple[int, int, Change]] = []
    latest: dict[str, tuple[Json, int]] = {}
    for aspect, version, text, system, millis in rows:
        if wanted and aspect not in wanted:
            continue
        value, (old, old_rank) = parsed(text), latest.get(aspect, (None, 0))
        rank = max(millis, old_rank)  # Writers' clocks may disagree; the versions' order holds.
        time, origin = entities.to_time(millis), _origin(parsed(system or "{}"), value)
        for change, path, before, after in _described(old, value, column):
            detail = (change, _spelt(path), before, after, _column_in(path))
            found.append((rank, version, Change(time, aspect, version, *detail, *origin)))
        latest[aspect] = value, rank
    found.sort(key=lambda entry: entry[:2], reverse=True)
    return [change for _, _, change in found]


def _origin(system: Json, value: Json) -> tuple[str | None, str | None, str | None]:
    def first(*texts: str) -> str | None:
        return next((text for text in texts if text not in _NOBODY), None)

    actors = (
        *pluck(system, "aspectModified.actor"),
        *pluck(value, "lastModified.actor"),
        *pluck(value, "auditStamp.actor"),
    )
    return first(*pluck(system, "runId")), first(*pluck(system, "pipelineName")), first(*actors)


def _described(
    old: Json | None, new: Json, column: str | None
) -> Iterator[tuple[str, tuple[_Step, ...], Any, Any]]:
    if old is None and column is None:
        yield "created", (), None, None
        return
    differences = list(_differences(old or {}, new, ()))
    for path, before, after in sorted(differences, key=lambda d: bool(_STAMPS & set(d[0]))):
        if column is not None and (_column_in(path) or "").casefold() != column.casefold():
            continue
        if before is _ABSENT:
            yield "added", path, None, after
        elif after is _ABSENT:
            yield "removed", path, before, None
        else:
            yield "changed", path, before, after
    if not differences and column is None:
        yield "changed", (), old, new


def _differences(
    old: Any, new: Any, path: tuple[_Step, ...]
) -> Iterator[tuple[tuple[_Step, ...], Any, Any]]:
    old, new = _plain(old), _plain(new)
    olds, news = (_members(value, other) for value, other in ((old, new), (new, old)))
    if olds is None or news is None:
        if not is_same(old, new):
            yield path, old, new
        return
    for step in {**news, **olds}:
        yield from _differences(olds.get(step, _ABSENT), news.get(step, _ABSENT), (*path, step))
    if isinstance(old, list) and isinstance(new, list):
        before, after = (
            [step[0] for step in a if step in b] for a, b in ((olds, news), (news, olds))
        )
        if before != after:
            yield (*path, "order"), before, after


def _plain(value: Any) -> Any:
    """`{"type": {"com.linkedin.schema.EnumType": {}}}` reads better as `EnumType`."""
    inner = value.get("type", value) if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(inner, dict) and len(inner) == 1:
        [(name, details)] = inner.items()
        if name.startswith("com.linkedin.") and details == {}:
            return name.rpartition(".")[2]
    return value


def _members(value: Any, other: Any) -> dict[Any, Any] | None:
    """An object's fields or an array's elements by key, where `other` has the same shape."""
    if isinstance(value, dict):
        return value if isinstance(other, dict) else None
    if value is _ABSENT and isinstance(other, list) and other:
        return {}
    if not isinstance(value, list) or not (isinstance(other, list) or (other is _ABSENT and value)):
        return None
    both = (value, other if isinstance(other, list) else [])
    for field in _KEYS:
        keys = [pluck({"all": array}, f"all.{field}") for array in both]
        if all(len(set(k)) == len(k) == len(a) for k, a in zip(keys, both, strict=True)):
            return {(key,): item for key, item in zip(keys[0], value, strict=True)}
    texts = [item if isinstance(item, str) else aspects.dumps(item).decode() for item in value]
    members = {(text,): item for text, item in zip(texts, value, strict=True)}
    return members if len(members) == len(value) else None


def _spelt(path: tuple[_Step, ...]) -> str:
    def step(name: _Step) -> str:
        if isinstance(name, str):
            return f".{name}"
        return "[]" if name[0].startswith(("{", "[{")) else f"[{names.column_name(name[0])}]"

    return "".join(map(step, path)).removeprefix(".")


def _column_in(path: tuple[_Step, ...]) -> str | None:
    match path:
        case ("fields" | "editableSchemaFieldInfo", (key,), *_) if not key.startswith("{"):
            return names.column_name(key)
    return None


def brief(value: Any, path: str) -> str:
    """One side of a change in a line. What the path already says is left out."""
    if isinstance(value, dict):
        if isinstance(native := value.get("nativeDataType"), str):
            return native
        value = {k: v for k, v in value.items() if k not in _STAMPS and not _is_key(v, path)}
    if value is None or value == {} or _is_key(value, path):
        return ""
    text = " ".join(value.split()) if isinstance(value, str) else aspects.dumps(value).decode()
    return (text if len(text) <= _BRIEF else f"{text[:_BRIEF]}…") or '""'


def _is_key(value: Any, path: str) -> bool:
    return isinstance(value, str) and path.endswith(f"[{names.column_name(value)}]")
