"""The lists that people also edit, such as an entity's tags, taken element by element."""

import json
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json, audit_stamp


class Element(NamedTuple):
    """One item of such a list."""

    field: str
    item: Any
    slot: str | None = None
    """Elements with one slot are alternatives, such as two values of one structured property."""

    @property
    def is_edge(self) -> bool:
        return self.field in _EDGE_FIELDS

    @property
    def is_drawn_by_hand(self) -> bool:
        properties = isinstance(self.item, dict) and self.item.get("properties")
        return isinstance(properties, dict) and properties.get("source") == "UI"


Elements = dict[str, Element]
"""An aspect's elements in their order, each under an id that is equal for items that mean the
same. Ids are stored in the inventory."""


def _attributed(name: str) -> Callable[[Json], Any]:
    """A server keeps one item for each source that it is attributed to."""
    return lambda item: [item[name], (item.get("attribution") or {}).get("source")]


def _owner(item: Json) -> Any:
    """A built-in role has two spellings: a legacy `type`, and the `typeUrn` that the UI writes."""
    role = item.get("typeUrn") or f"urn:li:ownershipType:__system__{item.get('type', '').lower()}"
    return [*_attributed("owner")(item), role]


def _column_edge(item: Json) -> Any:
    return [item.get(name) for name in ("upstreams", "downstreams", "transformOperation", "query")]


def _edges(*fields: str) -> dict[str, Callable[[Any], Any]]:
    return dict.fromkeys(fields, lambda item: item["destinationUrn"])


_LINEAGE: dict[str, dict[str, Callable[[Any], Any]]] = {
    "upstreamLineage": {
        "upstreams": lambda item: item["dataset"],
        "fineGrainedLineages": _column_edge,
    },
    "dataJobInputOutput": {
        **dict.fromkeys(("inputDatasets", "outputDatasets", "inputDatajobs"), str),
        **_edges("inputDatasetEdges", "outputDatasetEdges", "inputDatajobEdges"),
        "fineGrainedLineages": _column_edge,
    },
    "chartInfo": _edges("inputEdges"),
    "dashboardInfo": _edges("chartEdges", "datasetEdges", "dashboards"),
}
_EDGE_FIELDS = {field for fields in _LINEAGE.values() for field in fields}
_ASSOCIATIONS = "domainAssociations"

EDITABLE: Mapping[str, Mapping[str, Callable[[Any], Any]]] = {
    "globalTags": {"tags": _attributed("tag")},
    "glossaryTerms": {"terms": _attributed("urn")},
    "ownership": {"owners": _owner},
    "domains": {"domains": str},
    "institutionalMemory": {"elements": lambda item: [item["url"], item.get("description")]},
    "structuredProperties": {"properties": lambda it: [it["propertyUrn"], _values(it)]},
    **_LINEAGE,
}
"""Each aspect's lists, with what identifies an item of each."""

EMPTY: Mapping[str, Json] = {
    "globalTags": {"tags": []},
    "glossaryTerms": {"terms": [], "auditStamp": audit_stamp()},
    "ownership": {"owners": [], "lastModified": audit_stamp()},
    "domains": {"domains": []},
    "institutionalMemory": {"elements": []},
    "structuredProperties": {"properties": []},
    "upstreamLineage": {"upstreams": []},
    "dataJobInputOutput": {"inputDatasets": [], "outputDatasets": []},
}
"""The value with no elements, of the aspects that hold nothing else."""


def _values(item: Json) -> Any:
    """A server stores the number 1 as 1.0."""
    return json.loads(json.dumps(item.get("values")), parse_int=float)


def elements_of(aspect: str, value: bytes | None) -> Elements:
    """Raises ValueError if the value does not have the aspect's shape."""
    found: Elements = {}
    try:
        parsed = aspects.loads(value) if value else {}
        for field, identity in EDITABLE[aspect].items():
            for item in parsed.get(field) or ():
                name = json.dumps([field, identity(item)], sort_keys=True).encode()
                slot = item["propertyUrn"] if aspect == "structuredProperties" else None
                element = Element(field, item, field if aspect == "domains" else slot)
                found.setdefault(blake2b(name, digest_size=8).hexdigest(), element)
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"It does not have the shape of {aspect}.") from None
    return found


def with_elements(aspect: str, value: bytes, elements: Elements, stored: bytes | None) -> bytes:
    """Gives the value with these elements in place of its own. Some came from `stored`."""
    result = aspects.loads(value)
    for field in EDITABLE[aspect]:
        items = [element.item for element in elements.values() if element.field == field]
        if items or field in result:
            result[field] = items
    result.pop("ownerTypes", None)  # A server derives it from the owners.
    if aspect == "domains":  # Newer servers keep the same list a second time, with details.
        given = (aspects.loads(it).get(_ASSOCIATIONS) or () for it in (stored or b"{}", value))
        if details := {item.get("domain"): item for items in given for item in items}:
            names = result.get("domains", ())
            result[_ASSOCIATIONS] = [details.get(name, {"domain": name}) for name in names]
    return aspects.dumps(result)
