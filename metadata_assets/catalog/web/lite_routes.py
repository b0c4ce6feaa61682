"""The routes of the official `datahub lite serve`, with answers of the same shape."""

from duckdb import DuckDBPyConnection as Connection
from starlette.requests import Request

from metadata_assets.catalog import browse, entities, search
from metadata_assets.catalog.entities import NotFound
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json

_MAX_HITS = 10_000


def list_entities(db: Connection, request: Request) -> list[str]:
    return [urn for (urn,) in db.execute("SELECT urn FROM catalog_entity ORDER BY 1").fetchall()]


def get_entity(db: Connection, request: Request) -> Json:
    urn = request.path_params["urn"]
    if not (values := entities.values(db, urn, request.query_params.getlist("aspects"))):
        raise NotFound("Entity not found")
    return {"urn": urn, **values}


def browse_path(db: Connection, request: Request) -> list[Json]:
    return [
        {
            "id": entry.urn or entry.path,
            "name": entry.path.rpartition("/")[2] if entry.path != entry.urn else entry.name,
            "leaf": not entry.children,
            "parents": None,
            "auto_complete": None,
        }
        for entry in browse.entries(db, request.query_params.get("path", "/"))
    ]


def search_entities(db: Connection, request: Request) -> list[Json]:
    if request.query_params.get("flavor", "free-text") != "free-text":
        raise UsageError("Only the flavor free-text is served: exact would run the caller's SQL.")
    query = search.Query(request.query_params.get("query", "*"))
    return [
        {"id": hit.urn, "aspect": "urn", "snippet": hit.description}
        for hit in search.search(db, query, _MAX_HITS).hits
    ]
