"""The Rest.li envelope of a write."""

import json
from typing import Any

from tests.services.gms import urns
from tests.services.gms.messages import Proposal, Rejected, Request

_CHANGE_TYPES = {"UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"}
_MAX_STRING = 16_000_000


def read(request: Request) -> None:
    """Fill in the request's `proposals` and `is_async`."""
    body = request.json()
    try:
        items = [body["proposal"]] if request.action == "ingestProposal" else body["proposals"]
        request.proposals = [_proposal(item) for item in items]
        request.is_async = _typed(body.get("async", "false"), str).lower() == "true"
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        message = f"Parameters of method '{request.action}' failed validation with error {error!r}"
        raise Rejected(400, message[:500]) from error


def _proposal(item: dict[str, Any]) -> Proposal:
    system_metadata = item.get("systemMetadata", {})
    if None in item.values() or None in system_metadata.values():
        raise ValueError("null is not a value: leave the field out")
    if item["changeType"] not in _CHANGE_TYPES:
        raise ValueError(f"{item['changeType']} is not an enum symbol")
    for text in system_metadata.get("version", ""), *system_metadata.get("properties", {}).values():
        _typed(text, str)
    _typed(system_metadata.get("lastObserved", 0), int)
    entity_type = _typed(item["entityType"], str)
    aspect = item.get("aspect", {"value": "", "contentType": ""})
    if len(aspect["value"]) > _MAX_STRING:
        raise ValueError(f"String value length exceeds the maximum allowed ({_MAX_STRING})")
    urn = item.get("entityUrn")
    if urn is None:
        key = json.loads(item["entityKeyAspect"]["value"].encode("latin-1"))
        urn = urns.urn_of(entity_type, key)
    return Proposal(
        urn=_typed(urn, str),
        aspect=item.get("aspectName", ""),
        raw=aspect["value"].encode("latin-1"),  # A byte string: one character for each byte.
        entity_type=entity_type,
        change_type=item["changeType"],
        content_type=aspect["contentType"],
        system_metadata=system_metadata,
        headers=item.get("headers", {}),
    )


def _typed(value: Any, expected: type) -> Any:
    if not isinstance(value, expected):
        raise TypeError(f"{value!r} cannot be coerced to {expected.__name__}")
    return value
