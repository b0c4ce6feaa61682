"""An aspect's change in a few words, and what it would cost the people who use the catalog."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.aspects import FIELD_LISTS, column_name
from metadata_assets.core.model.differences import (
    FieldChange,
    brief,
    column_in,
    differences,
    is_stamp,
    path_text,
)
from metadata_assets.core.model.values import pluck
from metadata_assets.core.redaction import redact

LOST_TAGS, LOST_TERMS, LOST_OWNERS = "tags lost", "terms lost", "owners lost"
LOST_DOMAINS, LOST_DESCRIPTIONS = "domains lost", "descriptions lost"
LOST_EDGES, LOST_LINKS = "lineage edges lost", "links lost"
LOST_PROPERTIES = "structured properties lost"
LOSSES = (
    *(LOST_TAGS, LOST_TERMS, LOST_OWNERS, LOST_DOMAINS, LOST_DESCRIPTIONS),
    *(LOST_EDGES, LOST_PROPERTIES, LOST_LINKS),
)
DROPPED_COLUMNS, RETYPED_COLUMNS = "columns dropped", "columns retyped"
SOFT_DELETED, HARD_DELETED = "entities removed as stale", "entities deleted"
DANGERS = (HARD_DELETED, SOFT_DELETED, *LOSSES, DROPPED_COLUMNS, RETYPED_COLUMNS)

_NOUNS = {
    "tags": "tag",
    "terms": "term",
    "owners": "owner",
    "domains": "domain",
    "fields": "column",
    "editableSchemaFieldInfo": "column",
    "upstreams": "upstream",
}
# Where each aspect names what people attach to an entity.
_ATTACHED: dict[str, tuple[str, ...]] = {
    "globalTags": (LOST_TAGS, "tags.tag"),
    "glossaryTerms": (LOST_TERMS, "terms.urn"),
    "ownership": (LOST_OWNERS, "owners.owner"),
    "domains": (LOST_DOMAINS, "domains"),
    "structuredProperties": (LOST_PROPERTIES, "properties.propertyUrn"),
    "institutionalMemory": (LOST_LINKS, "elements.url"),
    "upstreamLineage": (LOST_EDGES, "upstreams.dataset"),
    "dataJobInputOutput": (
        *(LOST_EDGES, "inputDatasets", "outputDatasets", "inputDatajobs"),
        *("inputDatasetEdges.destinationUrn", "outputDatasetEdges.destinationUrn"),
        "inputDatajobEdges.destinationUrn",
    ),
}
_DESCRIPTIONS = ("description", "definition", "documentations.documentation")
_QUOTED_LENGTH = 60


class Danger(NamedTuple):
    kind: str
    name: str
    """What is lost, such as a tag's name. Empty where it is the entity."""


def parsed(value: bytes | None) -> Any:
    """No value reads as an empty one. What is not JSON is shown as text."""
    try:
        return aspects.loads(value or b"{}")
    except ValueError:
        return (value or b"").decode(errors="backslashreplace")


def lines(before: Any, after: Any) -> list[str]:
    """Describes a change, as in `+ tag Gold` and `amount: decimal(10,2) -> decimal(18,4)`."""
    found = [it for it in differences(before, after) if not _is_noise(it, after)]
    retyped = {it.path[:-1] for it in found if it.path[-1:] == ("nativeDataType",)}
    implied = {(*path, name) for path in retyped for name in ("type", "fieldPath")}
    return [_line(it) for it in found if it.path not in implied]


def _is_noise(change: FieldChange, after: Any) -> bool:
    derived = change.path[:1] in (("hash",), ("ownerTypes",))
    if change.path[:1] == ("domainAssociations",):  # Only details say more than `domains` does.
        has_details = any(isinstance(it, dict) and len(it) > 1 for it in change[2:])
        derived = not (has_details and change.path[0] in after)
    return derived or is_stamp(change.path, change.before, change.after)


def _line(change: FieldChange) -> str:
    path, place = change.path, ""
    if (column := column_in(path)) and len(path) > 2:
        path, place = path[2:], f"{column}: "
    text = path_text(change.path)
    before, after = brief(change.before, change.after, text)
    if change.kind == "changed":
        label = "" if place and path == ("nativeDataType",) else f"{path_text(path) or 'value'}: "
        return f"{place}{label}{before} -> {after}"
    sign, value, shown = (
        ("+", change.after, after) if change.kind == "added" else ("-", change.before, before)
    )
    match path:
        case (*_, str(field), (str(key),)) if field in _NOUNS:
            names = [*pluck(value, "owner"), *pluck(value, "tag"), *pluck(value, "urn"), key]
            types = "".join(f": {it}" for it in pluck(value, "nativeDataType"))
            return f"{place}{sign} {_NOUNS[field]} {_name(names[0])}{types}"
    return f"{place}{sign} {path_text(path)}{shown and ': '}{shown}"


def _name(text: str) -> str:
    """Gives a URN's own name, or a field path's column."""
    with suppress(ValueError):
        parts = urn.parts(text)
        return parts[1] if len(parts) == 3 else parts[-1]
    return column_name(text)


def dangers(aspect: str, before: Any, after: Any) -> Iterator[Danger]:
    kept = set(_attached(aspect, after))
    lost = [it for it in dict.fromkeys(_attached(aspect, before)) if it not in kept]
    for kind, column, text in lost:
        name = _quoted(text) if kind in (LOST_DESCRIPTIONS, LOST_LINKS) else _name(text)
        yield Danger(kind, f"{name} on {column}" if column else name)
    if aspect == "schemaMetadata":
        for column, old, new in column_changes(before, after):
            if new is None:
                yield Danger(DROPPED_COLUMNS, column)
            elif old is not None:
                yield Danger(RETYPED_COLUMNS, f"{column}: {old} -> {new}")


def column_changes(before: Any, after: Any) -> Iterator[tuple[str, str | None, str | None]]:
    """Yields each column whose type differs, with the old and the new one. None is no column."""
    olds, news = _column_types(before), _column_types(after)
    for column in olds | news:
        old, new = olds.get(column), news.get(column)
        if old is None or new is None or _spelling(old) != _spelling(new):
            yield column, old, new


def _spelling(native_type: str) -> str:
    """Drivers write one type as `DECIMAL(9, 2)` or as `decimal(9,2)`. Quoted values stay."""
    parts = native_type.split("'")
    parts[::2] = ("".join(part.lower().split()) for part in parts[::2])
    return "'".join(parts)


def _attached(aspect: str, value: Any, column: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields each thing's kind of loss, its column if it has one, and its URN or text."""
    if aspect in _ATTACHED:
        kind, *paths = _ATTACHED[aspect]
        yield from ((kind, column, name) for path in paths for name in pluck(value, path))
        return
    for path in _DESCRIPTIONS:
        yield from ((LOST_DESCRIPTIONS, column, text) for text in pluck(value, path) if text)
    for field in pluck(value, FIELD_LISTS[aspect], dict) if aspect in FIELD_LISTS else ():
        name = _column(field)
        yield from _attached("", field, name)
        for inner in ("globalTags", "glossaryTerms"):
            yield from _attached(inner, field.get(inner), name)


def _column(field: Any) -> str:
    return column_name("".join(pluck(field, "fieldPath")))


def _column_types(schema: Any) -> dict[str, str]:
    fields = pluck(schema, "fields", dict)
    return {_column(field): "".join(pluck(field, "nativeDataType")) for field in fields}


def _quoted(text: str) -> str:
    words = " ".join(redact(text).split())
    return f'"{words[:_QUOTED_LENGTH]}{"…" * (len(words) > _QUOTED_LENGTH)}"'
