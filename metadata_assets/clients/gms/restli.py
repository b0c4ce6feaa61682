"""The requests that write to a DataHub server."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from metadata_assets.clients.http import Answer, Http, reason
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import PROBE, Proposal

_UNAUTHORIZED_URN = re.compile(r"(?:, )?HttpStatus: \d+ Urn: ")


class Request(NamedTuple):
    method: str
    path: str
    body: bytes = b""


class _Aspect(msgspec.Struct, rename="camel", gc=False):
    content_type: str
    value: str


class _Entry(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    entity_type: str
    entity_urn: str
    change_type: str
    aspect_name: str
    aspect: _Aspect
    system_metadata: msgspec.Raw | None = None
    headers: dict[str, str] | None = None


def _entry(record: Proposal) -> _Entry:
    change = record.change_type
    return _Entry(
        record.entity_type,
        record.urn,
        "UPSERT" if change == "RESTATE" else change,  # The server drops a RESTATE, and answers 200.
        record.aspect,
        # Rest.li carries bytes as one character each.
        _Aspect(record.content_type, record.value.decode("latin-1")),
        msgspec.Raw(record.system_metadata) if record.system_metadata else None,
        record.headers,
    )


def ingest_batch(records: Sequence[Proposal], *, sync: bool) -> Request:
    body = {"async": _flag(not sync), "proposals": [_entry(record) for record in records]}
    return Request("POST", "/aspects?action=ingestProposalBatch", msgspec.json.encode(body))


def ingest(record: Proposal, *, sync: bool) -> Request:
    body = {"async": _flag(not sync), "proposal": _entry(record)}
    return Request("POST", "/aspects?action=ingestProposal", msgspec.json.encode(body))


def delete(record: Proposal) -> Request:
    """Builds the request for a deletion. No server deletes through a proposal."""
    if record.is_key_aspect or record.is_timeseries:
        body = {"urn": record.urn} | ({} if record.is_key_aspect else {"aspectName": record.aspect})
        return Request("POST", "/entities?action=delete", msgspec.json.encode(body))
    parts = (quote(part, safe="") for part in (record.entity_type, record.urn, record.aspect))
    return Request("DELETE", f"/openapi/v3/entity/{'/'.join(parts)}")


def _flag(value: bool) -> str:
    return "true" if value else "false"


def acknowledges(request: Request, response: Answer) -> bool:
    """Tells whether a successful answer is the server's own, and not a proxy's login page."""
    if request.method == "DELETE":
        return not response.content.strip()
    with suppress(ValueError, TypeError, KeyError):
        return isinstance(aspects.loads(response.content)["value"], str | dict)
    return False


def unauthorized_urns(response: Answer) -> dict[str, str]:
    """Returns the URNs that a 403 lists, each with the server's reason for it alone."""
    with suppress(ValueError, TypeError, KeyError):
        opening, *urns = _UNAUTHORIZED_URN.split(aspects.loads(response.content)["message"])
        return {urn: f"403: {opening}{urn}" for urn in urns}
    return {}


def proposal_lags(http: Http) -> dict[int, tuple[int, int]]:
    """Returns the offset and lag of the server's consumer in each proposal partition.

    Empty for an older server, or without the privilege MANAGE_SYSTEM_OPERATIONS.
    """
    for route in ("messaging/mcp/consumer/lag", "kafka/mcp/consumer/offsets"):  # Newest first.
        path = f"/openapi/operations/{route}?skipCache=true&detailed=true"
        if (response := http.send("GET", path, expect=(500,))).status != 404:
            break
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        answer = aspects.loads(response.content)
        return {
            int(number): (int(partition["offset"]), int(partition["lag"]))
            for group in answer.get("consumerGroups", answer).values()
            for topic in group.values()
            for number, partition in topic["partitions"].items()
        }
    return {}


def server_version(http: Http, *, patient: bool = False) -> str:
    """Asks for the server's version. Only `patient` retries, so a wrong address fails at once."""
    response = http.send("GET", "/config", attempts=None if patient else 1)
    config = http.parse(response) if response.ok else None
    if not isinstance(config, dict) or "noCode" not in config:
        raise PermanentError(
            f"{http.endpoint.url} is not a DataHub GMS: /config answered {reason(response)[:200]}\n"
            "GMS usually listens on port 8080. Through the frontend, its path is /api/gms."
        )
    return str(config.get("versions", {}).get("acryldata/datahub", {}).get("version", "unknown"))


def try_credentials(http: Http) -> str:
    """Tests the token by reading one aspect, since /config needs no token."""
    user, aspect = (quote(part, safe="") for part in PROBE)
    response = http.send("GET", f"/entitiesV2?ids=List({user})&aspects=List({aspect})", attempts=1)
    if response.status == 403:
        return "accepted, but it may not read, which `verify` needs"
    http.parse(response)
    return "accepted" if http.endpoint.authorization(False) else "the server asks for none"
