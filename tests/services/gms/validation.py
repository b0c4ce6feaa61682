"""What the server checks while a request waits: the envelope, each proposal, the validators."""

import json
from dataclasses import replace
from typing import Any

from tests.services.gms import entities
from tests.services.gms.messages import Proposal, Rejected, Request
from tests.services.gms.store import Store

_CHANGE_TYPES = {"UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"}
_MAX_STRING = 16_000_000


def read_envelope(request: Request) -> None:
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
        urn = entities.urn_of(entity_type, key)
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


def is_skipped(proposal: Proposal, *, strict_urns: bool) -> bool:
    """Whether the server logs this proposal, drops it, and still answers 200."""
    if not entities.known_type(proposal.entity_type):
        raise Rejected(
            422, f"Failed to find entity with name {proposal.entity_type} in EntityRegistry"
        )
    content_types = {"application/json"}
    if proposal.change_type == "PATCH":
        content_types.add("application/json-patch+json")
    return (
        proposal.change_type in {"DELETE", "RESTATE"}
        or proposal.content_type not in content_types
        or not entities.is_valid_urn(proposal.urn, strict=strict_urns)
    )


def validate(proposal: Proposal, store: Store, unknown_aspects: set[str]) -> Proposal:
    """The proposal as it will be written, judged against committed rows only."""
    if proposal.aspect in unknown_aspects or not proposal.aspect:
        raise Rejected(422, f"Unknown aspect {proposal.aspect} for entity {proposal.entity_type}")
    try:
        value = proposal.value
    except (ValueError, RecursionError) as error:
        raise Rejected(500, f"Failed to deserialize DataMap: {error}") from error
    is_timeseries = proposal.aspect in entities.TIMESERIES_ASPECTS
    if is_timeseries and proposal.change_type != "UPSERT":
        raise _invalid(proposal, f"ChangeType not supported: {proposal.change_type}")
    if proposal.change_type == "PATCH":
        return proposal
    if not isinstance(value, dict):
        raise Rejected(500, "Failed to deserialize DataMap: JSON text for object must start with {")
    if is_timeseries and not isinstance(value.get("timestampMillis"), int):
        raise _invalid(proposal, "/timestampMillis :: field is required but not found")
    try:
        return _run_validators(proposal, store)
    except (KeyError, TypeError, AttributeError) as error:
        raise _invalid(proposal, f"the value does not fit its schema: {error!r}") from error


def _run_validators(proposal: Proposal, store: Store) -> Proposal:
    match proposal.aspect, proposal.value:
        case "versionProperties", {"isLatest": _}:
            raise _invalid(proposal, "IsLatest should not be specified, it is a computed field.")
        case "schemaMetadata", {"fields": fields}:
            _check_field_paths(proposal, fields)
        case "editableSchemaMetadata", {"editableSchemaFieldInfo": fields}:
            _check_field_paths(proposal, fields)
        case "structuredProperties", {"properties": [_, *_] as assignments}:
            return _defined_properties_only(proposal, assignments, store)
        case "status", {"lifecycleStage": stage} if not store.exists(stage):
            raise _invalid(proposal, f"Lifecycle stage {stage} does not exist")
    return proposal


def _check_field_paths(proposal: Proposal, fields: list[dict[str, Any]]) -> None:
    paths = [field["fieldPath"] for field in fields]
    if not all(paths):
        raise _invalid(proposal, f"{proposal.aspect} aspect has empty field path")
    if len(set(paths)) < len(paths):
        raise _invalid(proposal, f"{proposal.aspect} aspect has duplicated field paths")


def _defined_properties_only(
    proposal: Proposal, assignments: list[dict[str, Any]], store: Store
) -> Proposal:
    defined = [item for item in assignments if store.row(item["propertyUrn"], "propertyDefinition")]
    if not defined:
        missing = ", ".join(item["propertyUrn"] for item in assignments)
        raise _invalid(proposal, f"No structured property definition exists for {missing}")
    for item in defined:
        if store.is_soft_deleted(item["propertyUrn"]):
            raise _invalid(proposal, f"Cannot apply soft deleted property {item['propertyUrn']}")
    if len(defined) == len(assignments):
        return proposal
    return replace(proposal, raw=json.dumps({**proposal.value, "properties": defined}).encode())


def _invalid(proposal: Proposal, reason: str) -> Rejected:
    return Rejected(422, f"Failed to validate {proposal.aspect} of {proposal.urn}: {reason}")
