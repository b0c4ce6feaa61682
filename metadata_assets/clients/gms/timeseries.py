"""Reads one answer's worth of timeseries values between two times, which are both included."""

from typing import NamedTuple
from urllib.parse import urlencode

from metadata_assets.clients.gms import reads
from metadata_assets.clients.http import AnswerTooLarge, Http
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key, Proposal

# Parsed, an answer takes about ten times its bytes.
_BYTES = 8 << 20


class Page(NamedTuple):
    """The timeseries values in one answer."""

    values: list[Proposal]
    """The values, newest first."""
    cut_at: int | None
    """The time where the page was cut, if it was. Values of that time or older may be missing."""


def of_type(http: Http, entity_type: str, aspect: str, start: int, end: int) -> Page:
    """Reads a page of the values of all entities of a type."""
    count = reads.VALUES_PER_READ  # Past its limit, a server answers with fewer and no cursor.
    query = {"count": count, "startTimeMillis": start, "endTimeMillis": end}
    path = f"/openapi/v2/timeseries/{entity_type}/{aspect}?systemMetadata=true&{urlencode(query)}"
    try:
        answer = reads.ask(http, path, max_bytes=_BYTES)
    except AnswerTooLarge:
        return Page([], (start + end) // 2)
    results = (answer or {}).get("results") or []
    values = [
        Proposal(found["urn"], aspect, aspects.dumps(found["event"]), reads.system_metadata(found))
        for found in results
        # The server also lists a row for each user or field that a value counts. Those lack a time.
        if "timestampMillis" in found["event"]
    ]
    return Page(values, results[-1]["timestampMillis"] if len(results) >= count else None)


def of_entity(http: Http, key: Key, start: int, end: int) -> Page:
    count, bounds = reads.VALUES_PER_READ, {"startTimeMillis": start, "endTimeMillis": end}
    try:
        values = reads.newest_values(http, key, count, bounds, _BYTES)
    except AnswerTooLarge:
        return Page([], (start + end) // 2)
    return Page(values, values[-1].json()["timestampMillis"] if len(values) >= count else None)
