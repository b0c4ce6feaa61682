"""What changed between two values of an aspect, for people to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.values import is_same, pluck
from metadata_assets.core.redaction import MASK, is_secret_key, redact_all

STAMPS = frozenset({"lastModified", "auditStamp", "created", "hash"})
# An array's elements are matched by the first of these that tells them all apart.
_KEYS = ("fieldPath", "owner", "tag", "urn", "dataset", "destinationUrn", "propertyUrn", "url")
_MAX_BRIEF_LENGTH = 300
_CONTEXT_LENGTH = 30
_ABSENT: Any = object()

PathStep = str | tuple[str]
"""A field's name, or an array element's key in a tuple."""


class FieldChange(NamedTuple):
    """One field or array element that differs between two values."""

    kind: str
    """`added`, `removed` or `changed`."""
    path: tuple[PathStep, ...]
    before: Any = None
    after: Any = None


def is_stamp(path: Sequence[object], *values: Any) -> bool:
    """Tells whether a difference at this path says only when, or by whom, a value was written."""
    if path and path[-1] in STAMPS:
        return any(isinstance(value, dict) and "time" in value for value in values)
    return len(path) > 1 and path[-2] in {*STAMPS, "attribution"} and path[-1] in ("time", "actor")


def differences(old: Any, new: Any, path: tuple[PathStep, ...] = ()) -> Iterator[FieldChange]:
    old, new = _short_type_name(old), _short_type_name(new)
    olds, news = (_members(value, other) for value, other in ((old, new), (new, old)))
    if olds is None or news is None:
        if old is _ABSENT:
            yield FieldChange("added", path, after=new)
        elif new is _ABSENT:
            yield FieldChange("removed", path, before=old)
        elif not is_same(old, new):
            yield FieldChange("changed", path, old, new)
        return
    for step in {**news, **olds}:
        yield from differences(olds.get(step, _ABSENT), news.get(step, _ABSENT), (*path, step))
    if isinstance(old, list) and isinstance(new, list):
        before, after = (
            [step[0] for step in a if step in b] for a, b in ((olds, news), (news, olds))
        )
        if before != after:
            yield FieldChange("changed", (*path, "order"), before, after)


def _short_type_name(value: Any) -> Any:
    """`{"type": {"com.linkedin.schema.EnumType": {}}}` reads better as `EnumType`."""
    inner = value.get("type", value) if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(inner, dict) and len(inner) == 1:
        [(name, details)] = inner.items()
        if name.startswith("com.linkedin.") and details == {}:
            return name.rpartition(".")[2]
    return value


def _members(value: Any, other: Any) -> dict[Any, Any] | None:
    """Returns an object's fields or an array's elements by key, if `other` has the same shape."""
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
            own = _as_columns(*keys) if field == "fieldPath" else keys[0]
            return {(key,): item for key, item in zip(own, value, strict=True)}
    texts = [item if isinstance(item, str) else aspects.dumps(item).decode() for item in value]
    members = {(text,): item for text, item in zip(texts, value, strict=True)}
    return members if len(members) == len(value) else None


def _as_columns(paths: list[str], others: list[str]) -> list[str]:
    """Drops the types from field paths, but not where they tell the members of a union apart."""
    names = [Counter(map(column_name, side)) for side in (paths, others)]
    shared = {name for counts in names for name, count in counts.items() if count > 1}
    return [path if column_name(path) in shared else column_name(path) for path in paths]


def path_text(path: tuple[PathStep, ...]) -> str:
    def step(name: PathStep) -> str:
        if isinstance(name, str):
            return f".{name}"
        return "[]" if name[0].startswith(("{", "[{")) else f"[{column_name(name[0])}]"

    return "".join(map(step, path)).removeprefix(".")


def column_in(path: tuple[PathStep, ...]) -> str | None:
    match path:
        case ("fields" | "editableSchemaFieldInfo", (key,), *_) if not key.startswith("{"):
            return column_name(key)
    return None


def brief(before: Any, after: Any, path: str) -> tuple[str, str]:
    """Puts a change's old and new value on one line each, cut to where they differ if long."""
    before, after = _masked(before, path), _masked(after, path)  # A cut would hide a secret's form.
    old, new = _one_line(before, path), _one_line(after, path)
    if old == new and before != after and isinstance(before, str) and isinstance(after, str):
        old, new = (aspects.dumps(text).decode() for text in (before, after))  # Only spaces differ.
    if max(len(old), len(new)) <= _MAX_BRIEF_LENGTH:
        return old, new
    same_start = _shared_length(old, new)
    same_end = _shared_length(old[same_start:][::-1], new[same_start:][::-1])

    def cut(text: str) -> str:
        start = max(0, same_start - _CONTEXT_LENGTH)
        end = min(len(text) - same_end + _CONTEXT_LENGTH, start + _MAX_BRIEF_LENGTH)
        return f"{'…' * (start > 0)}{text[start:end]}{'…' * (end < len(text))}"

    return cut(old), cut(new)


def _masked(value: Any, path: str) -> Any:
    is_secret = isinstance(value, str) and is_secret_key(path.partition("customProperties")[2])
    return MASK if is_secret else redact_all(value)


def _shared_length(old: str, new: str) -> int:
    """Counts the characters that both texts start with."""
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _one_line(value: Any, path: str) -> str:
    """Shows the value on one line, without what its path already shows."""
    if isinstance(value, dict):
        if isinstance(native := value.get("nativeDataType"), str):
            return native
        value = {k: v for k, v in value.items() if k not in STAMPS and not _is_key(v, path)}
    if value is None or value == {} or _is_key(value, path):
        return ""
    text = " ".join(value.split()) if isinstance(value, str) else aspects.dumps(value).decode()
    return text or '""'


def _is_key(value: Any, path: str) -> bool:
    return isinstance(value, str) and path.endswith(f"[{column_name(value)}]")
