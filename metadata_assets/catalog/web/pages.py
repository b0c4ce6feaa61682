"""The search page and the entity page."""

import itertools
from typing import Any, TypeGuard

from duckdb import DuckDBPyConnection as Connection
from starlette.requests import Request

from metadata_assets.catalog import entities, history, search
from metadata_assets.catalog.web import columns, graph, links, profiles, sections
from metadata_assets.catalog.web.rendering import render
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.urn import PREFIX
from metadata_assets.core.model.values import first

_HITS_PER_PAGE = 25
_WRITES_SHOWN = 40


def search_page(db: Connection, request: Request) -> str:
    asked = request.query_params
    filters: dict[str, Any] = {n: asked.get(n) for n in (*search.FACETS, *search.LINK_FILTERS)}
    text, removed = asked.get("q", ""), _is_on(request, "removed")
    query = search.Query(text, include_removed=removed, **filters)
    offset = ((_whole_number(request, "page") or 1) - 1) * _HITS_PER_PAGE
    results = search.search(db, query, _HITS_PER_PAGE, offset)
    return render(
        "search.html",
        chosen={"q": text, **filters, "removed": int(removed)},
        about=entities.summaries(db, filter(_is_urn, map(filters.get, search.LINK_FILTERS))),
        results=results,
        hints=[] if results.total else list(search.hints(db, query)),
        page=results.offset // _HITS_PER_PAGE + 1,
        pages=-(-results.total // _HITS_PER_PAGE),
    )


def entity_page(db: Connection, request: Request) -> str:
    asked = request.query_params
    urn = asked.get("urn", "")
    if not (entities.is_known(db, urn) or links.is_target(db, urn)):
        urn = entities.resolve(db, urn)
    values = entities.values(db, urn)
    outgoing = links.outgoing(db, urn)
    members = outgoing.pop("member", [])
    pages = {asked.get("list", ""): _whole_number(request, "page") or 1}
    incoming = links.incoming(db, urn, members, bool(values), pages)
    parents = links.parents(db, urn, outgoing)
    changes = history.changes(db, urn)
    runs = sections.runs(db, urn)
    schema = columns.rows(db, urn, values)
    roles, properties = sections.roles(values), sections.properties(values)
    structured = [entry for entry in properties if entry.is_structured]
    named = itertools.chain(
        [urn, *parents],
        *outgoing.values(),
        *(page.urns for page in incoming.values()),
        *(column.labels for column in schema),
        filter(_is_urn, itertools.chain(*roles.values(), *(p.values for p in structured))),
        (entry.name for entry in structured),
        (change.actor for change in changes if change.actor),
        (run.urn for run in runs),
    )
    return render(
        "entity.html",
        urn=urn,
        about=entities.summaries(db, named),
        parents=parents,
        outgoing=outgoing,
        incoming=incoming,
        roles=roles,
        aspects=values,
        deprecation_note=first(values, "deprecation.note"),
        decommission_time=first(values, "deprecation.decommissionTime", wanted=int),
        description=sections.description(values),
        contact=sections.contact(values),
        definition=first(values, "viewProperties.viewLogic"),
        links=sections.links(values),
        properties=properties,
        columns=schema,
        graph=graph.draw(db, urn, _whole_number(request, "depth"), asked.get("column")),
        profiles=profiles.newest(db, urn),
        runs=runs,
        runs_shown=sections.RUNS_SHOWN,
        versions={(change.aspect, change.version) for change in changes},
        writes=[list(together) for _, together in itertools.groupby(changes, _history_group)],
        writes_shown=None if _is_on(request, "history") else _WRITES_SHOWN,
    )


def _is_urn(text: str | None) -> TypeGuard[str]:
    return text is not None and text.startswith(PREFIX)


def _history_group(change: history.Change) -> object:
    """Groups the history by version, but lists first versions of one run and minute together."""
    if change.change == "created":
        minute = change.time and change.time.replace(second=0, microsecond=0)
        return change.run_id, change.loaded_run_id, minute
    return change.aspect, change.version


def _is_on(request: Request, name: str) -> bool:
    return request.query_params.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


def _whole_number(request: Request, name: str) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not (text.isdecimal() and len(text) < 100 and int(text)):
        raise UsageError(f"`{name}` must be a whole number from 1 up.")
    return int(text)
