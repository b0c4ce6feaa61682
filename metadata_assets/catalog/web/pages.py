"""The search page and the entity page."""

import itertools

from starlette.requests import Request

from metadata_assets.catalog import entities, history, search
from metadata_assets.catalog.tables import Connection
from metadata_assets.catalog.web import graph, sections
from metadata_assets.catalog.web.rendering import render
from metadata_assets.common.errors import UsageError

_HITS_PER_PAGE = 25
_LINKS_SHOWN = 60
_WRITES_SHOWN = 40


def search_page(db: Connection, request: Request) -> str:
    chosen = {n: request.query_params.get(n) for n in ("q", "type", "platform", "env", "removed")}
    query = search.Query(
        chosen["q"] or "",
        chosen["type"],
        chosen["platform"],
        chosen["env"],
        bool(chosen["removed"]),
    )
    page = _whole_number(request, "page") or 1
    results = search.search(db, query, _HITS_PER_PAGE, (page - 1) * _HITS_PER_PAGE)
    pages = -(-results.total // _HITS_PER_PAGE)
    return render("search.html", chosen=chosen, results=results, page=page, pages=pages)


def entity_page(db: Connection, request: Request) -> str:
    urn = entities.resolve(db, request.query_params.get("urn", ""))
    values = entities.values(db, urn)
    depth = _whole_number(request, "depth")
    column = request.query_params.get("column")
    outgoing, incoming = entities.links_from(db, urn), entities.links_to(db, urn, _LINKS_SHOWN)
    parents = sections.parents(db, urn)
    changes = history.changes(db, urn)
    named = itertools.chain(
        [urn, *parents],
        *outgoing.values(),
        *(links.urns for links in incoming.values()),
        (change.actor for change in changes if change.actor),
    )
    return render(
        "entity.html",
        urn=urn,
        about=entities.summaries(db, named),
        parents=parents,
        outgoing=outgoing,
        incoming=incoming,
        aspects=values,
        description=sections.description(values),
        links=sections.links(values),
        properties=sections.properties(values),
        columns=sections.columns(values),
        graph=graph.draw(db, urn, depth, column),
        profile=sections.profile(db, urn),
        runs=sections.runs(db, urn),
        versions={(change.aspect, change.version) for change in changes},
        writes=[list(together) for _, together in itertools.groupby(changes, _history_group)],
        writes_shown=None if request.query_params.get("history") else _WRITES_SHOWN,
    )


def _history_group(change: history.Change) -> object:
    """Groups the history by version, but lists first versions of one run and minute together."""
    if change.change == "created":
        return change.run_id, change.time and change.time.replace(second=0, microsecond=0)
    return change.aspect, change.version


def _whole_number(request: Request, name: str) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not (text.isdecimal() and len(text) < 9 and int(text)):
        raise UsageError(f"`{name}` must be a whole number from 1 up.")
    return int(text)
