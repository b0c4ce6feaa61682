"""The search page and the entity page."""

import itertools
from typing import Any, TypeGuard

from duckdb import DuckDBPyConnection as Connection
from starlette.requests import Request

from metadata_assets.catalog import entities, history, impact, search
from metadata_assets.catalog.web import columns, graph, links, profiles, sections
from metadata_assets.catalog.web.rendering import render
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.urn import PREFIX
from metadata_assets.core.model.values import first

_HITS_PER_PAGE = 25
_WRITES_SHOWN = 40
_LABELS_OFFERED = 50
_DEPENDENTS_SHOWN = 200
_IMPACT_SECONDS = 3


def search_page(db: Connection, request: Request) -> str:
    asked = request.query_params
    facets: dict[str, Any] = {name: asked.get(name) for name in search.FACETS}
    chosen = search.link_filters(*map(asked.getlist, search.LINK_FILTERS))
    text, removed = asked.get("q", ""), _is_on(request, "removed")
    query = search.Query(text, include_removed=removed, links=chosen, **facets)
    offset = ((_whole_number(request, "page") or 1) - 1) * _HITS_PER_PAGE
    results = search.search(db, query, _HITS_PER_PAGE, offset)
    labels = search.label_counts(db, removed, _LABELS_OFFERED)
    filters = {name: [it for kind, it in chosen if kind == name] for name in search.LINK_FILTERS}
    named = itertools.chain(filter(_is_urn, (it for _, it in chosen)), *labels.values())
    return render(
        "search.html",
        chosen={"q": text, **facets, **filters, "removed": int(removed)},
        labels=labels,
        about=entities.summaries(db, named),
        results=results,
        hidden=None if results.total else search.hidden(db, query),
        hints=[] if results.total else list(search.hints(db, query)),
        page=results.offset // _HITS_PER_PAGE + 1,
        pages=-(-results.total // _HITS_PER_PAGE),
    )


def entity_page(db: Connection, request: Request) -> str:
    asked = request.query_params
    urn = _asked_entity(db, request)
    values = entities.values(db, urn)
    outgoing = links.outgoing(db, urn)
    members = outgoing.pop("member", [])
    inherited = links.of_siblings(db, urn, outgoing)
    pages = {asked.get("list", ""): _whole_number(request, "page") or 1}
    incoming = links.incoming(db, urn, members, bool(values), pages)
    parents = links.parents(db, urn, outgoing)
    changes = history.changes(db, urn)
    runs = sections.runs(db, urn)
    schema = columns.rows(db, urn, values)
    roles, properties = sections.roles(values), sections.properties(values)
    structured = [entry for entry in properties if entry.is_structured]
    drawing = graph.draw(db, urn, _whole_number(request, "depth"), asked.get("column"))
    followed = [drawing.column] if drawing.column else []
    reached = impact.dependents(db, urn, followed, limit=_DEPENDENTS_SHOWN, seconds=_IMPACT_SECONDS)
    named = itertools.chain(
        [urn, *parents],
        *(pair for found in inherited.values() for pair in found.items()),
        (dependent.urn for dependent in reached.dependents),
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
        inherited=inherited,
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
        graph=drawing,
        impact=reached,
        impact_text=impact.as_csv(reached.dependents, delimiter="\t"),
        profiles=profiles.newest(db, urn),
        runs=runs,
        runs_shown=sections.RUNS_SHOWN,
        versions={(change.aspect, change.version) for change in changes},
        writes=[list(together) for _, together in itertools.groupby(changes, _history_group)],
        writes_shown=None if _is_on(request, "history") else _WRITES_SHOWN,
    )


def impact_csv(db: Connection, request: Request) -> str:
    asked = filter(None, request.query_params.getlist("column"))
    return impact.as_csv(impact.all_dependents(db, _asked_entity(db, request), asked))


def _asked_entity(db: Connection, request: Request) -> str:
    urn = request.query_params.get("urn", "")
    if entities.is_known(db, urn) or links.is_target(db, urn):
        return urn
    return entities.resolve(db, urn)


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
