"""What changed between the versions of an entity's aspects, when, and in which run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from metadata_assets.catalog import entities, names
from metadata_assets.catalog.tables import Connection, parsed
from metadata_assets.model import aspects
from metadata_assets.model.aspects import Json
from metadata_assets.model.values import is_same, pluck

# An array's elements are matched by the first of these that tells them all apart.
_KEYS = ("fieldPath", "owner", "tag", "urn", "dataset", "destinationUrn", "propertyUrn", "url")
_STAMPS = {"lastModified", "auditStamp", "created", "hash"}
_PLACEHOLDERS = {"urn:li:corpuser:unknown", "no-run-id-provided"}
_MAX_BRIEF_LENGTH = 300
_ABSENT: Any = object()

_Step = str | tuple[str]
"""One step of a path: a field's name, or an array element's key in a tuple."""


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


class _Difference(NamedTuple):
    kind: str
    path: tuple[_Step, ...]
    before: Any = None
    after: Any = None


class _Author(NamedTuple):
    """Who wrote a version, as far as that is recorded."""

    run_id: str | None
    pipeline: str | None
    actor: str | None


def changes(
    db: Connection, urn: str, wanted: Collection[str] = (), column: str | None = None
) -> list[Change]:
    """Newest first. With `column`, only what happened to that column, from its first version."""
    column = names.column_name(names.clean_input(column)) if column else None
    rows = db.execute(
        "SELECT aspect_name, version, metadata, system_metadata, createdon FROM metadata_aspect_v2 "
        "WHERE urn = ? AND version > 0 AND aspect_name NOT IN ? ORDER BY aspect_name, version",
        [urn, list(aspects.TIMESERIES)],
    ).fetchall()
    found: list[tuple[int, Change]] = []
    previous: dict[str, Json] = {}
    sort_times: dict[str, int] = {}
    for aspect, version, text, system, millis in rows:
        if wanted and aspect not in wanted:
            continue
        # Writers' clocks may disagree, and a version must never sort before an earlier one.
        sort_times[aspect] = max(millis, sort_times.get(aspect, 0))
        value = parsed(text)
        author = _author(parsed(system or "{}"), value)
        for difference in _version_differences(previous.get(aspect), value, column):
            change = Change(
                time=entities.to_time(millis),
                aspect=aspect,
                version=version,
                change=difference.kind,
                path=_path_text(difference.path),
                before=difference.before,
                after=difference.after,
                column=_column_in(difference.path),
                **author._asdict(),
            )
            found.append((sort_times[aspect], change))
        previous[aspect] = value
    found.sort(key=lambda entry: (entry[0], entry[1].version), reverse=True)
    return [change for _, change in found]


def _author(system: Json, value: Json) -> _Author:
    def first(*texts: str) -> str | None:
        return next((text for text in texts if text not in _PLACEHOLDERS), None)

    actor = first(
        *pluck(system, "aspectModified.actor"),
        *pluck(value, "lastModified.actor"),
        *pluck(value, "auditStamp.actor"),
    )
    return _Author(first(*pluck(system, "runId")), first(*pluck(system, "pipelineName")), actor)


def _version_differences(old: Json | None, new: Json, column: str | None) -> list[_Difference]:
    """What one version changed, with the changes to audit stamps last."""
    if old is None and column is None:
        return [_Difference("created", ())]
    found = sorted(_differences(old or {}, new, ()), key=lambda d: bool(_STAMPS & set(d.path)))
    if column is None:
        return found or [_Difference("changed", (), old, new)]
    return [d for d in found if (_column_in(d.path) or "").casefold() == column.casefold()]


def _differences(old: Any, new: Any, path: tuple[_Step, ...]) -> Iterator[_Difference]:
    old, new = _short_type_name(old), _short_type_name(new)
    olds, news = (_members(value, other) for value, other in ((old, new), (new, old)))
    if olds is None or news is None:
        if old is _ABSENT:
            yield _Difference("added", path, after=new)
        elif new is _ABSENT:
            yield _Difference("removed", path, before=old)
        elif not is_same(old, new):
            yield _Difference("changed", path, old, new)
        return
    for step in {**news, **olds}:
        yield from _differences(olds.get(step, _ABSENT), news.get(step, _ABSENT), (*path, step))
    if isinstance(old, list) and isinstance(new, list):
        before, after = (
            [step[0] for step in a if step in b] for a, b in ((olds, news), (news, olds))
        )
        if before != after:
            yield _Difference("changed", (*path, "order"), before, after)


def _short_type_name(value: Any) -> Any:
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


def _path_text(path: tuple[_Step, ...]) -> str:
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
    """The old or new value of a change on one line, without what its path already shows."""
    if isinstance(value, dict):
        if isinstance(native := value.get("nativeDataType"), str):
            return native
        value = {k: v for k, v in value.items() if k not in _STAMPS and not _is_key(v, path)}
    if value is None or value == {} or _is_key(value, path):
        return ""
    text = " ".join(value.split()) if isinstance(value, str) else aspects.dumps(value).decode()
    return (text if len(text) <= _MAX_BRIEF_LENGTH else f"{text[:_MAX_BRIEF_LENGTH]}…") or '""'


def _is_key(value: Any, path: str) -> bool:
    return isinstance(value, str) and path.endswith(f"[{names.column_name(value)}]")
