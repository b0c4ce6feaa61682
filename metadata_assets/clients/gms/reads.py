"""Reads what a server stores. URNs and aspects come from its database, past the search index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from metadata_assets.clients.http import Http
from metadata_assets.common.chunks import chunks
from metadata_assets.common.errors import PermanentError
from metadata_assets.model import aspects, urn
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import Key, Proposal

URNS_PER_LISTING = 2000
URNS_PER_READ = 100
VALUES_PER_READ = 1000
# A server answers a larger limit with 5,000 values.
_MAX_VALUES = 10_000

_NAMES = """
    agentSkill aiAgent api application assertion businessAttribute chart container corpGroup
    corpuser dashboard dataContract dataFlow dataHubAccessToken dataHubAction dataHubConnection
    dataHubExecutionRequest dataHubFile dataHubIngestionSource dataHubOpenAPISchema
    dataHubPageModule dataHubPageTemplate dataHubPersona dataHubPolicy dataHubRetention dataHubRole
    dataHubSecret dataHubStepState dataHubUpgrade dataHubView dataJob dataPlatform
    dataPlatformInstance dataProcess dataProcessInstance dataProduct dataType dataset document
    domain entityType erModelRelationship form globalSettings glossaryNode glossaryTerm incident
    inviteToken lifecycleStageType metric mlFeature mlFeatureTable mlModel mlModelDeployment
    mlModelGroup mlPrimaryKey notebook ownershipType platformResource post query repository role
    schemaField searchTemplate semanticModel service structuredProperty tag telemetry test
    versionSet
    """
ENTITY_TYPES = tuple(_NAMES.split())
"""Those of DataHub's own model. A server lists one type at a time."""


def urn_pages(http: Http, entity_type: str, size: int = URNS_PER_LISTING) -> Iterator[list[str]]:
    """Every URN of a type, soft-deleted ones too. A type that the server lacks has none.

    The server pages by offset, so a deletion would shift an unread URN behind us. Each page must
    therefore overlap the one before it, or we step back until one does.
    """
    start, previous = 0, set[str]()
    while True:
        body = {"entity": entity_type, "start": start, "count": size}
        answer = _ask(http, "/entities?action=listUrns", body)
        page = answer["value"]["entities"] if answer else []
        overlap = [index for index, name in enumerate(page) if name in previous]
        if start and not overlap:
            start = max(0, start - size + 1)
            continue
        if fresh := page[overlap[-1] + 1 :] if overlap else page:
            yield fresh
        if len(page) < 2 or start + len(page) >= answer["value"]["total"]:
            return
        start, previous = start + len(page) - 1, set(page)


def current(http: Http, keys: Iterable[Key]) -> list[Proposal]:
    """The stored records for these keys. Those that the server lacks are left out."""
    wanted = defaultdict(list)
    for name, aspect in dict.fromkeys(keys):
        if not urn.problem(name):  # It would fail the whole request, and cannot be stored.
            wanted[name].append(aspect)
    # A server that knows none of the named aspects answers with all the others.
    return [record for record in _batch_get(http, wanted) if record.aspect in wanted[record.urn]]


def entities(http: Http, urns: Sequence[str]) -> list[Proposal]:
    """Every versioned aspect of these entities."""
    return [r for r in _batch_get(http, dict.fromkeys(urns, ())) if not r.is_timeseries]


def timeseries(
    http: Http, key: Key, start_millis: int | None = None, end_millis: int | None = None
) -> Iterator[Proposal]:
    """A timeseries aspect's values between two times, both included, newest first."""
    limit = VALUES_PER_READ
    while True:
        bounds = {"startTimeMillis": start_millis, "endTimeMillis": end_millis}
        page = newest_values(http, key, limit, {k: v for k, v in bounds.items() if v is not None})
        if len(page) < limit:
            yield from page
            return
        # There is no cursor, so the next page starts over at the time where this one was cut.
        end_millis = page[-1].json()["timestampMillis"]
        whole = [record for record in page if record.json()["timestampMillis"] != end_millis]
        if not whole and limit == _MAX_VALUES:
            raise PermanentError(
                f"{key[1]} of {key[0]} has {limit} or more values at one time, {end_millis}. "
                "The server cannot list them all."
            )
        yield from whole
        limit = VALUES_PER_READ if whole else _MAX_VALUES


def newest_values(http: Http, key: Key, limit: int, narrowing: Json) -> list[Proposal]:
    """One page of a timeseries aspect. `narrowing` holds time bounds or a `filter`."""
    name, aspect = key
    body = {"urn": name, "entity": urn.entity_type(name), "aspect": aspect, "limit": limit}
    answer = _ask(http, "/aspects?action=getTimeseriesAspectValues", body | narrowing)
    return [
        Proposal(name, aspect, found["aspect"]["value"].encode("latin-1"), _system_metadata(found))
        for found in (answer["value"].get("values", ()) if answer else ())
    ]


def _batch_get(http: Http, wanted: dict[str, Any]) -> Iterator[Proposal]:
    by_type: dict[str, list[Json]] = defaultdict(list)
    for name, names in wanted.items():
        by_type[urn.entity_type(name)].append({"urn": name} | {aspect: {} for aspect in names})
    for entity_type, items in by_type.items():
        path = f"/openapi/v3/entity/{entity_type}/batchGet?systemMetadata=true"
        for chunk in chunks(items, URNS_PER_READ):
            for entity in _ask(http, path, chunk) or ():
                name = entity.pop("urn")
                for aspect, found in entity.items():
                    if isinstance(found, dict) and "value" in found:
                        value = aspects.dumps(found["value"])
                        yield Proposal(name, aspect, value, _system_metadata(found))


def _system_metadata(found: Json) -> bytes | None:
    return aspects.dumps(found["systemMetadata"]) if found.get("systemMetadata") else None


def _ask(http: Http, path: str, body: Any) -> Any:
    """The answer, or None where the server does not have the entity type."""
    raw = aspects.dumps(body)
    response = http.send("POST", path, raw, expect=(500,))
    if not response.ok and "Failed to find entity with name" in response.text:
        return None
    if response.status == 404 and path.startswith("/openapi/v3"):
        raise PermanentError(
            f"{http.endpoint.url} has no batch read API. It takes DataHub 0.14 or later, and the "
            "address of GMS."
        )
    if response.status == 500:  # A fault after all, so this time with retries.
        response = http.send("POST", path, raw)
    return http.parse(response)
