"""Whether the target's value is the source's, allowing for what a server does to a value."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from metadata_assets.core.model import patch
from metadata_assets.core.model.aspects import FIELD_LISTS, Json, dumps, loads
from metadata_assets.core.model.facts import Field
from metadata_assets.core.model.final_state import JoinedPatches
from metadata_assets.core.model.proposal import Proposal, event_id
from metadata_assets.core.model.server_made import MAINTAINED_ASPECTS, without_propagated
from metadata_assets.core.model.values import as_float32, pluck

MATCHED = "matched"
MISSING = "missing"
DIFFERENT = "different"
FIELDS_DROPPED = "fields_dropped"
"""The target has the value without some fields, as a server with an older model stores it."""
REWRITTEN = "rewritten"
"""The server maintains this value itself."""

ABSENT: Any = ...
"""Stands for a field that one side lacks."""
_SERVER_MADE_FIELDS = {"ownership": "ownerTypes", "versionProperties": "isLatest"}
_ASSOCIATIONS = "domainAssociations"
_MAPS = ("customProperties", "properties")
_SHOWN_LENGTH = 500
_LARGE_BYTES = 1 << 20

Path = tuple[str | int, ...]


class Difference(NamedTuple):
    """One place where the target's value is not the source's."""

    path: Path
    source: Any
    target: Any
    """Either side may be ABSENT, or a list of unparsed items. `shown` gives plain JSON."""

    @property
    def field(self) -> str:
        """The path without its indexes, so that all items of a list share it."""
        return ".".join(step for step in self.path if isinstance(step, str))


class Verdict(NamedTuple):
    """The outcome of comparing one record with what the target holds."""

    kind: str
    differences: tuple[Difference, ...] = ()


_MATCH = Verdict(MATCHED)


def compare(
    record: Proposal, stored: Proposal | None, *, server: bool, hidden: Collection[str] = ()
) -> Verdict:
    """Judges whether `stored` is what this record should have left.

    With `server`, what a DataHub server does to a value is allowed for. `hidden` names the
    structured properties that are soft-deleted, whose values a server's reads omit.
    """
    if record.change_type == "DELETE":
        return Verdict(DIFFERENT) if stored else _MATCH
    if stored and (stored.value == record.value or (server and record.is_key_aspect)):
        return _MATCH
    try:
        actual = _parsed(stored) if stored else None
        expected = _expected(record, stored)
    except ValueError as error:
        return Verdict(DIFFERENT if stored else MISSING, (Difference((), str(error), ABSENT),))
    if server and record.change_type == "PATCH" and record.aspect == "domains":
        server = False  # Order is allowed for already, and the associations have to arrive too.
    if server:
        expected = _normalized(record.aspect, expected, hidden)
        actual = _normalized(record.aspect, actual, hidden)
        if record.aspect == "domains" and not _has(expected, _ASSOCIATIONS):
            with suppress(AttributeError, TypeError):  # The server keeps those that it has.
                actual.pop(_ASSOCIATIONS, None)
    if not stored:
        return Verdict(MISSING)
    if expected == actual and dumps(expected) == dumps(actual):  # To Python, true equals 1.
        return _MATCH
    model = Field(record.aspect)
    if not (found := tuple(_differences(expected, actual, (), model, server))):
        return _MATCH
    if server and record.aspect == "documentation":
        written = without_propagated(expected), without_propagated(actual)
        if not any(_differences(*written, (), model, server)):
            return Verdict(REWRITTEN, found)
    return Verdict(_kind(record.aspect, found) if server else DIFFERENT, found)


def paired(
    records: Iterable[Proposal], stored: Iterable[Proposal]
) -> Iterator[tuple[Proposal, Proposal | None]]:
    """Pairs each record with the stored one in its place. `stored` is read only once."""
    unpaired = defaultdict(list)
    for record in records:
        unpaired[record.urn, record.aspect, event_id(record)].append(record)
    for held in stored:
        for record in unpaired.pop((held.urn, held.aspect, event_id(held)), ()):
            yield record, held
    yield from ((record, None) for same in unpaired.values() for record in same)


def with_latest_version(verdict: Verdict, record: Proposal, stored: Proposal) -> Verdict:
    """Makes the verdict `different` if the target takes another version for the latest.

    `compare` allows for that, since sending the record again would not mend it.
    """
    if verdict.kind == REWRITTEN and any(it.field == "latest" for it in verdict.differences):
        return verdict._replace(kind=DIFFERENT)
    if verdict.kind == MATCHED and record.was_latest is not None:
        flag = next(iter(pluck(stored.json(), "isLatest", bool)), ABSENT)
        if flag is not record.was_latest:
            return Verdict(DIFFERENT, (Difference(("isLatest",), record.was_latest, flag),))
    return verdict


def shown(difference: Difference) -> Json:
    """Describes a difference for a report, by its path and the start of each side's value."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in difference.path)
    sides = {"source": difference.source, "target": difference.target}
    return {"path": path.lstrip(".")} | {k: _short(v) for k, v in sides.items() if v is not ABSENT}


def _short(value: Any) -> Any:
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False, default=_item).iterencode(value):
        text += piece[: _SHOWN_LENGTH + 1]
        if len(text) > _SHOWN_LENGTH:
            return f"{text[:_SHOWN_LENGTH]}…"
    return json.loads(text)


def _expected(record: Proposal, stored: Proposal | None) -> Any:
    if record.change_type != "PATCH":
        return _parsed(record)
    parts = record.parts if isinstance(record, JoinedPatches) else [record]
    value = stored.json() if stored else None
    return patch.with_effects(record.aspect, value, [part.json() for part in parts])


def _parsed(record: Proposal) -> Any:
    """Parses a value. That takes ten times its size, so in a large one each item of a top-level
    list stays a `Raw` until it is compared."""
    if len(record.value) > _LARGE_BYTES and record.aspect not in ("domains", "documentation"):
        with suppress(ValueError, RecursionError):  # The other parser says what is wrong with it.
            members = msgspec.json.decode(record.value, type=dict[str, Raw])
            return {
                name: msgspec.json.decode(raw, type=list[Raw] if _is_list(raw) else Any)
                for name, raw in members.items()
            }
    return record.json()


def _is_list(raw: Raw) -> bool:
    return memoryview(raw)[0] == ord("[")


def _item(value: Any) -> Any:
    return loads(bytes(value)) if isinstance(value, Raw) else value


def _normalized(aspect: str, value: Any, hidden: Collection[str]) -> Any:
    with suppress(AttributeError, KeyError, TypeError):  # An odd shape is compared as it is.
        value.pop(_SERVER_MADE_FIELDS.get(aspect), None)
        if aspect == "domains":
            value["domains"] = sorted(set(value["domains"]))
            # An association that names only its domain says no more than `domains` does.
            detailed = [it for it in value[_ASSOCIATIONS] if it.keys() != {"domain"}]
            value[_ASSOCIATIONS] = sorted(detailed, key=_association_key)
        elif aspect in FIELD_LISTS:
            first_of_each_path: Json = {}
            for field in value[FIELD_LISTS[aspect]]:
                first_of_each_path.setdefault(_item(field)["fieldPath"], field)
            value[FIELD_LISTS[aspect]] = list(first_of_each_path.values())
        elif aspect == "structuredProperties":
            value["properties"] = [
                entry for entry in value["properties"] if _item(entry)["propertyUrn"] not in hidden
            ]
    return value


def _has(value: Any, name: str) -> bool:
    return isinstance(value, dict) and name in value


def _association_key(association: Json) -> list[str]:
    return [patch.key_text(association, name) for name in ("domain", patch.ATTRIBUTION_SOURCE)]


def _differences(
    expected: Any, actual: Any, path: Path, model: Field, server: bool
) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected == patch.SERVER_STAMP and actual.get("actor") == expected["actor"]:
            return
        for name in expected | actual:
            sides = expected.get(name, ABSENT), actual.get(name, ABSENT)
            if name in expected and name in actual:
                yield from _differences(*sides, (*path, name), model.child(name), server)
            elif not _is_implied(name, expected.get(name, sides[1]), model.child(name)):
                yield Difference((*path, name), *sides)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (ours, theirs) in enumerate(zip(expected, actual, strict=True)):
            if not (isinstance(ours, Raw) and ours == theirs):
                yield from _differences(_item(ours), _item(theirs), (*path, index), model, server)
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        is_narrowed = server and model.type == "float" and _is_same_float(expected, actual)
        if not is_narrowed:
            yield Difference(path, expected, actual)


def _is_same_float(expected: Any, actual: Any) -> bool:
    """A server keeps 32 bits of a `float`."""
    are_numbers = {type(expected), type(actual)} <= {int, float}
    return are_numbers and as_float32(expected) == as_float32(actual)


def _is_implied(name: str, value: Any, model: Field) -> bool:
    """Tells whether a field's value means the same as its absence."""
    if value is not None and model.default is not None:
        return not any(_differences(model.default, value, (), model, server=False))
    # A dotted name is a union's member, where even an empty value says which type it is.
    return "." not in name and value in (None, [], {})


def _kind(aspect: str, differences: tuple[Difference, ...]) -> str:
    undone = aspect == "status" and all(it.field == "lifecycleStage" for it in differences)
    if aspect in MAINTAINED_ASPECTS or undone:
        return REWRITTEN
    if all(it.target is ABSENT and not set(it.path[-2:-1]) & set(_MAPS) for it in differences):
        return FIELDS_DROPPED
    return DIFFERENT
