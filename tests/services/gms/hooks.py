"""What DataHub's hooks and its actions container write when another aspect has changed.

The real ones act a little later. These act at once, and documentation travels one step only.
"""

from typing import TYPE_CHECKING, Any

from tests.services.gms import urns
from tests.services.gms.store import Store, now

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

Value = dict[str, Any]

_ACTION = "urn:li:dataHubAction:datahub_doc_propagation_action"
_COLUMNS = {"schemaMetadata": "fields", "editableSchemaMetadata": "editableSchemaFieldInfo"}


def after_change(gms: "GMS", urn: str, aspect: str, previous: Value) -> None:
    store = gms.store
    if aspect in {"upstreamLineage", "subTypes"} and urns.type_of(urn) == "dataset":
        _associate_siblings(store, urn, aspect)
    elif aspect in _COLUMNS:
        _propagate_documentation(store, urn, aspect, previous)
    elif aspect == "dataProductProperties" and not gms.multiple_data_products:
        _unset_other_products(store, urn, previous)


def _write(store: Store, urn: str, aspect: str, value: Value) -> None:
    if not store.exists(urn):
        store.put(urn, urns.key_aspect(urn), urns.key_of(urn), is_default=True)
    store.put(urn, aspect, value, is_default=True)


def _is_dbt(dataset: str) -> bool:
    return urns.key_of(dataset)["platform"] == "urn:li:dataPlatform:dbt"


def _associate_siblings(store: Store, urn: str, aspect: str) -> None:
    """Pairs a table with its one dbt model, and a dbt source with its one table."""
    upstreams = [it["dataset"] for it in store.value(urn, "upstreamLineage").get("upstreams", ())]
    if _is_dbt(urn):
        is_source = {"source", "Source"} & set(store.value(urn, "subTypes").get("typeNames", ()))
        partners = upstreams if is_source and not any(map(_is_dbt, upstreams)) else []
    else:
        partners = list(filter(_is_dbt, upstreams)) if aspect == "upstreamLineage" else []
    if len(partners) == 1 and not any(store.row(it, "siblings") for it in (urn, *partners)):
        for one, other in (urn, *partners), (*partners, urn):
            _write(store, one, "siblings", {"siblings": [other], "primary": _is_dbt(one)})


def _propagate_documentation(store: Store, urn: str, aspect: str, previous: Value) -> None:
    """A column's changed description goes to each column that is made from it alone."""
    old, new = (
        {it["fieldPath"]: it.get("description") for it in value.get(_COLUMNS[aspect], ())}
        for value in (previous, store.value(urn, aspect))
    )
    edges = [
        edge
        for _, lineage in store.values_of("upstreamLineage")
        for edge in lineage.get("fineGrainedLineages", ())
    ]
    for path in (path for path in old | new if old.get(path) != new.get(path)):
        origin = f"urn:li:schemaField:({urn},{path})"
        for edge in (edge for edge in edges if edge.get("upstreams") == [origin]):
            for column in edge.get("downstreams", ()):
                _document(store, column, origin, new.get(path))


def _document(store: Store, column: str, origin: str, text: str | None) -> None:
    detail = {"origin": origin, "propagated": "true"}
    attribution = {"source": _ACTION, "time": now(), "actor": "urn:li:corpuser:__datahub_system"}
    entries = [
        entry
        for entry in store.value(column, "documentation").get("documentations", ())
        if entry.get("attribution", {}).get("sourceDetail") != detail
    ]
    if text:
        attribution["sourceDetail"] = detail
        entries.append({"documentation": text, "attribution": attribution})
    _write(store, column, "documentation", {"documentations": entries})


def _unset_other_products(store: Store, urn: str, previous: Value) -> None:
    assets = store.value(urn, "dataProductProperties").get("assets", ())
    added = {it["destinationUrn"] for it in assets if it not in previous.get("assets", ())}
    for other, value in list(store.values_of("dataProductProperties")):
        kept = [it for it in value.get("assets", ()) if it["destinationUrn"] not in added]
        if other != urn and kept != value.get("assets", []):
            store.put(other, "dataProductProperties", value | {"assets": kept})
