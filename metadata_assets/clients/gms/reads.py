"""Reads what a server stores. Only timeseries values come from its indexes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from metadata_assets.clients.gms import releases, restli
from metadata_assets.clients.http import Answer, AnswerTooLarge, Http, reason
from metadata_assets.core.allocator import LARGE_BYTES, release_large_blocks
from metadata_assets.core.chunks import by_size, chunks
from metadata_assets.core.errors import Error, PermanentError, ServerFault, TransientError
from metadata_assets.core.model import aspects, facts, urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES, Key, Oversized, Proposal, is_event
from metadata_assets.core.model.values import pluck

URNS_PER_LISTING = 2000
URNS_PER_READ = 100
VALUES_PER_READ = 1000
ANSWER_BYTES = 16 << 20
"""The most bytes that are read in one answer, except for a whole entity."""
ENTITY_BYTES = 48 << 20
# A server answers a larger limit with 5,000 values.
_MAX_VALUES = 10_000
# Proxies commonly refuse a request line of more than 8 KB.
_QUERY_BYTES = 7000

ENTITY_TYPES = tuple(facts.ENTITY_TYPES)
"""The entity types of DataHub's own model. A server lists one type at a time."""


class Forbidden(PermanentError):
    """The token may not read this, or one of the entities in the answer."""


def urn_pages(http: Http, entity_type: str, size: int = URNS_PER_LISTING) -> Iterator[list[str]]:
    """Pages all URNs of a type, soft-deleted ones too. A type that the server lacks has none.

    The server pages by offset, so a deletion would shift an unread URN behind us. Each page must
    therefore overlap the one before it, or we step back until one does.
    """
    start, previous = 0, set[str]()
    while True:
        body = {"entity": entity_type, "start": start, "count": size}
        answer = ask(http, "/entities?action=listUrns", body)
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


def urn_pages_after(
    http: Http, entity_type: str, last: str | None, size: int = URNS_PER_LISTING
) -> Iterator[list[str]]:
    """Pages the URNs that are listed after `last`, or all URNs if `last` is gone.

    We cannot compare URNs as the server's database does, so we look for it.
    """
    pages = urn_pages(http, entity_type, size)
    if last:
        if page := next((page for page in pages if last in page), None):
            yield page[page.index(last) + 1 :]
        else:
            pages = urn_pages(http, entity_type, size)
    yield from pages


_Entities = list[dict[str, msgspec.Raw]]


class _StoredAspect(msgspec.Struct, rename="camel", gc=False):
    value: msgspec.Raw
    system_metadata: Json | None = None


class _Entity(msgspec.Struct, gc=False):
    urn: str
    aspects: dict[str, msgspec.Raw]


class _Results(msgspec.Struct, gc=False):
    results: dict[str, _Entity]


def current(http: Http, keys: Iterable[Key]) -> list[Proposal]:
    """Returns the stored records for these keys. Those that the server lacks are left out."""
    return list(each_current(http, keys))


def each_current(http: Http, keys: Iterable[Key]) -> Iterator[Proposal]:
    """Yields the stored records for these keys, with only one answer in memory at a time."""
    wanted = defaultdict[str, list[str]](list)
    for name, aspect in dict.fromkeys(keys):
        if not urn.problem(name):  # It would fail the whole request, and cannot be stored.
            wanted[name].append(aspect)
    for urns in by_type(wanted):
        asked = [(name, aspect) for name in urns for aspect in wanted[name]]
        yield from _named_aspects(http, asked)


def _named_aspects(http: Http, keys: list[Key]) -> Iterator[Proposal]:
    wanted, asked = defaultdict[str, list[str]](list), set(keys)
    for name, aspect in keys:
        wanted[name].append(aspect)
    try:
        # A server that knows none of the named aspects answers with all the others.
        yield from (r for r in _batch_get(http, wanted, ANSWER_BYTES) if r.key in asked)
    except AnswerTooLarge:
        if len(keys) == 1:
            yield Oversized(*keys[0])
            return
        for part in chunks(keys, max(1, len(keys) // 8)):
            yield from _named_aspects(http, part)


def entities(http: Http, urns: Sequence[str], max_bytes: int = ENTITY_BYTES) -> list[Proposal]:
    """Reads these entities' versioned aspects. Raises AnswerTooLarge past `max_bytes`."""
    found: list[Proposal] = []
    for part in _id_lists(urns):
        found += _versioned(http, part, max_bytes - sum(len(record.value) for record in found))
    return found


def each_aspect(http: Http, urns: Iterable[str]) -> Iterator[Proposal]:
    """Yields these entities' versioned aspects, one answer at a time."""
    for part in _id_lists(urns):
        try:
            yield from _versioned(http, part, ANSWER_BYTES)
        except AnswerTooLarge:
            for name in part:
                yield from _versioned(http, [name], ENTITY_BYTES)


def _id_lists(urns: Iterable[str]) -> Iterator[list[str]]:
    for part in by_type(urns):
        yield from by_size(part, lambda name: len(escaped(name)) + 1, _QUERY_BYTES)


def escaped(name: str) -> str:
    return quote(name, safe="", errors="surrogatepass")


def _versioned(http: Http, urns: Sequence[str], max_bytes: int) -> list[Proposal]:
    """This route gives every aspect in the server's model, custom ones too, from its database.

    `batchGet` would also search each entity's timeseries, unless it is told the aspects' names.
    """
    path = f"/entitiesV2?ids=List({','.join(map(escaped, urns))})&alwaysIncludeKeyAspect=false"
    if not (response := _send(http, path, None, max_bytes)):
        return []
    records = _bounded(response, _results_in(http, response))
    # 0.14 makes up the key of an entity that does not exist.
    others = {it.urn for it in records if it.system_metadata or not it.is_key_aspect}
    bare_keys = [it.key for it in records if it.urn not in others]
    return [it for it in records if it.urn in others] + current(http, bare_keys)


def _results_in(http: Http, response: Answer) -> list[Proposal]:
    with suppress(ValueError, RecursionError):
        if response.ok:
            return [
                _as_record(entity.urn, aspect, stored)
                for entity in msgspec.json.decode(response.content, type=_Results).results.values()
                for aspect, stored in entity.aspects.items()
            ]
    answer = http.parse(response)  # The slower parser handles half a surrogate pair, and an error.
    with suppress(LookupError, TypeError, AttributeError):
        return [
            Proposal(entity["urn"], aspect, aspects.dumps(found["value"]), system_metadata(found))
            for entity in answer["results"].values()
            for aspect, found in entity["aspects"].items()
        ]
    raise _no_entities(http, response)


def lacks_aspect(http: Http, key: Key) -> bool:
    """Asks of an entity that exists whether the server's model of its type lacks the aspect.

    The registry would take a privilege. But asked for an unknown aspect, a server gives all others.
    """
    name, aspect = key
    return any(it.aspect != aspect for it in _batch_get(http, {name: [aspect]}, ENTITY_BYTES))


def newest_events(http: Http, urns: Sequence[str]) -> list[Proposal]:
    """Reads the newest value of each timeseries aspect of a few entities of one type."""
    try:
        stored = _batch_get(http, dict.fromkeys(urns, ()), ENTITY_BYTES)
    except AnswerTooLarge:
        if len(urns) == 1:
            raise
        return [event for name in urns for event in newest_events(http, [name])]
    found = {record.key: record for record in stored if is_event(record)}
    # That answer has a custom model's values too, but may leave out those whose search failed.
    for aspect in aspects.TIMESERIES_OF.get(urn.entity_type(urns[0]), ()):
        unseen = sorted({(record.urn, aspect) for record in stored} - found.keys())
        if unseen and not lacks_aspect(http, unseen[0]):
            for key in unseen:
                with suppress(Forbidden):  # This route takes a privilege of its own.
                    found |= {it.key: it for it in newest_values(http, key, 1, {})}
    return list(found.values())


def timeseries(
    http: Http, key: Key, start_millis: int | None = None, end_millis: int | None = None
) -> Iterator[Proposal]:
    """Yields a timeseries aspect's values between two times, both included, newest first."""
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


def newest_values(
    http: Http, key: Key, limit: int, narrowing: Json, max_bytes: int | None = None
) -> list[Proposal]:
    """Reads one page of a timeseries aspect. `narrowing` holds time bounds or a `filter`."""
    name, aspect = key
    body = {"urn": name, "entity": urn.entity_type(name), "aspect": aspect, "limit": limit}
    answer = ask(http, "/aspects?action=getTimeseriesAspectValues", body | narrowing, max_bytes)
    return [
        Proposal(name, aspect, found["aspect"]["value"].encode("latin-1"), system_metadata(found))
        for found in (answer["value"].get("values", ()) if answer else ())
    ]


def by_type(urns: Iterable[str], size: int | None = None) -> Iterator[list[str]]:
    """Groups the URNs into lists that one request can ask for."""
    groups = defaultdict(list)
    for name in urns:
        groups[urn.entity_type(name)].append(name)
    for names in groups.values():
        yield from chunks(names, size or URNS_PER_READ)


def _batch_get(http: Http, wanted: Mapping[str, Sequence[str]], max_bytes: int) -> list[Proposal]:
    """Reads URNs of one type in one request. A URN without aspect names gets all its aspects."""
    path = f"/openapi/v3/entity/{urn.entity_type(next(iter(wanted)))}/batchGet?systemMetadata=true"
    items = [{"urn": name} | dict.fromkeys(names, Json()) for name, names in wanted.items()]
    response = _send(http, path, items, max_bytes)
    return _bounded(response, _records_in(http, response)) if response else []


def _bounded(response: Answer, records: list[Proposal]) -> list[Proposal]:
    if len(response.content) > 2 * LARGE_BYTES:
        release_large_blocks()
    return [Oversized(*it.key) if len(it.value) > MAX_RECORD_BYTES else it for it in records]


def _no_entities(http: Http, response: Answer) -> PermanentError:
    return PermanentError(
        f"{http.endpoint.url} answered a read with no list of entities: {response.text[:200]}"
    )


def _records_in(http: Http, response: Answer) -> list[Proposal]:
    """Decodes an answer. Values stay bytes if possible: parsed, they take ten times the memory."""
    with suppress(ValueError, LookupError, RecursionError):
        if response.ok:
            return [
                _as_record(msgspec.json.decode(entity["urn"]), aspect, stored)
                for entity in msgspec.json.decode(response.content, type=_Entities)
                for aspect, stored in entity.items()
                if aspect != "urn"
            ]
    # The slower parser handles half a surrogate pair, a field that is no aspect, and an error.
    listed = http.parse(response)
    if not isinstance(listed, list) or not all(pluck(entity, "urn") for entity in listed):
        raise _no_entities(http, response)
    return [
        Proposal(entity["urn"], aspect, aspects.dumps(found["value"]), system_metadata(found))
        for entity in listed
        for aspect, found in entity.items()
        if isinstance(found, dict) and "value" in found
    ]


def _as_record(name: str, aspect: str, raw: msgspec.Raw) -> Proposal:
    stored = msgspec.json.decode(raw, type=_StoredAspect)
    system = aspects.dumps(stored.system_metadata) if stored.system_metadata else None
    return Proposal(name, aspect, bytes(stored.value), system)


def system_metadata(found: Json) -> bytes | None:
    return aspects.dumps(found["systemMetadata"]) if found.get("systemMetadata") else None


def ask(http: Http, path: str, body: Any = None, max_bytes: int | None = None) -> Any:
    """POSTs the body, or GETs without one. Returns None if the server lacks the entity type."""
    response = _send(http, path, body, max_bytes)
    return http.parse(response) if response else None


def _send(http: Http, path: str, body: Any, max_bytes: int | None = None) -> Answer | None:
    method, raw = ("GET", None) if body is None else ("POST", aspects.dumps(body))
    response = http.send(method, path, raw, expect=(500,), max_bytes=max_bytes)
    if not response.ok and "Failed to find entity with name" in response.text:
        return None
    if response.status == 403:
        raise Forbidden(f"{response.url} answered {reason(response)}")
    if response.status == 404 and path.startswith("/openapi/v3"):
        _refuse_old_server(http)
        raise PermanentError(
            f"{http.endpoint.url} has no batch read API. It takes DataHub 0.15 or later, and the "
            "address of GMS."
        )
    if response.status == 500:  # A real server fault, so the request is now retried.
        try:
            response = http.send(method, path, raw, max_bytes=max_bytes)
        except TransientError as error:
            _refuse_old_server(http)
            raise ServerFault(str(error)) from None
    return response


def _refuse_old_server(http: Http) -> None:
    """It is asked only once a read has failed, since an old server can serve most of them."""
    try:
        version = restli.server_version(http)
    except Error:
        return
    if words := releases.too_old(version, f"Reading from {http.endpoint.url}"):
        raise PermanentError(words) from None
