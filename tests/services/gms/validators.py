"""The server's validators. All of them read committed rows only, never the rest of a batch."""

import contextlib
import ipaddress
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from tests.services.gms import conformance, model, urns
from tests.services.gms.messages import Proposal, Rejected
from tests.services.gms.store import Store

Value = dict[str, Any]

_MAX_PROPERTY_BYTES = 32_766
# What a new server has from its bootstrap. It has more platforms than these.
_DATA_TYPES = "string|number|date|urn|rich_text"
_PLATFORMS = "bigquery|hive|kafka|looker|mariadb|mysql|postgres|s3|snowflake"
_BUILT_IN = re.compile(rf"urn:li:(dataType:datahub\.({_DATA_TYPES})|dataPlatform:({_PLATFORMS}))")


def invalid(proposal: Proposal, reason: object) -> Rejected:
    return Rejected(422, f"Failed to validate {proposal.aspect} of {proposal.urn}: {reason}")


def check_proposed(store: Store, proposal: Proposal, *, by_system: bool) -> None:
    """What is checked while a request waits, and again by the consumer."""
    try:
        if reason := next(_objections(store, proposal, by_system), None):
            raise invalid(proposal, reason)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        # Under alternate validation, a validator is the first to read a value that does not fit.
        raise Rejected(
            500, f"Cannot read {proposal.aspect} of {proposal.urn}: {error!r}"
        ) from error


def check_annotated_urns(store: Store, proposal: Proposal) -> None:
    """Some fields must name an entity of a given type, or one that exists."""
    if proposal.aspect not in {"propertyDefinition", "assertionInfo", "assertionRunEvent"}:
        return
    with contextlib.suppress(conformance.Invalid):  # That is found when it is stored.
        for urn, rule in conformance.inspect(proposal.aspect, proposal.value).annotated_urns:
            if not conformance.is_valid_urn(urn, strict=rule["strict"]):
                raise invalid(proposal, f"Invalid urn: {urn}")
            if urns.type_of(urn) not in rule["entityTypes"]:
                raise invalid(proposal, f"Invalid entity type (Required: {rule['entityTypes']})")
            if rule["exist"] and not (store.exists(urn) or _is_built_in(urn)):
                raise invalid(proposal, f"Urn validation failure. Urn does not exist. Urn: {urn}")


def check_before_commit(store: Store, proposal: Proposal, value: Value) -> None:
    """What is checked inside the transaction. In the consumer it costs only its own record."""
    if proposal.aspect == "propertyDefinition" and store.is_soft_deleted(proposal.urn):
        raise invalid(proposal, "Cannot mutate a soft deleted Structured Property Definition")
    if proposal.aspect != "structuredProperties":
        return
    kept = value.get("properties", [])
    for old in store.value(*proposal.key).get("properties", []):
        definition = store.value(old["propertyUrn"], "propertyDefinition")
        if definition.get("immutable") and old not in kept:
            raise invalid(proposal, f"Cannot mutate an immutable property: {old['propertyUrn']}")


def _is_built_in(urn: str) -> bool:
    name = urn.removeprefix("urn:li:entityType:datahub.")
    return bool(_BUILT_IN.fullmatch(urn) or model.entity_type(name))


def _objections(store: Store, proposal: Proposal, by_system: bool) -> Iterator[str]:
    urn = proposal.urn
    if not by_system and store.value(urn, "dataHubPolicyInfo").get("editable") is False:
        yield "Attempting to edit not editable policy."
    if proposal.change_type == "PATCH":
        return
    match proposal.aspect, proposal.value:
        case "versionProperties", {"isLatest": _}:
            yield "IsLatest should not be specified, this is a computed field."
        case "versionSetProperties", {"versioningScheme": scheme}:
            if store.value(*proposal.key).get("versioningScheme", scheme) != scheme:
                yield "Versioning Scheme cannot change."
        case "schemaMetadata", {"fields": fields}:
            yield from _field_paths(fields)
        case "editableSchemaMetadata", {"editableSchemaFieldInfo": fields}:
            yield from _field_paths(fields)
        case "structuredProperties", {"properties": [_, *_] as assignments}:
            yield from _assignments(store, urn, assignments)
        case "status", {"lifecycleStage": stage} if not store.exists(stage):
            yield f"Lifecycle stage {stage} does not exist"
        case "logicalParent", {"parent": {"destinationUrn": parent}}:
            yield from _linked_columns(store, child=urn, parent=parent)
        case "corpUserEditableInfo" | "corpGroupEditableInfo", {"pictureLink": link}:
            yield from _picture(link)
        case "corpUserInfo", {"system": True} if not by_system:
            if not store.value(*proposal.key).get("system"):
                yield "Only a system user may set the system flag."


def _field_paths(fields: list[Value]) -> Iterator[str]:
    paths = [field["fieldPath"] for field in fields]
    if not all(paths):
        yield "the aspect has empty field path"
    if len(set(paths)) < len(paths):
        yield "the aspect has duplicated field paths"


def _linked_columns(store: Store, **columns: str) -> Iterator[str]:
    if any(urns.type_of(urn) != "schemaField" for urn in columns.values()):
        return
    for role, urn in columns.items():
        dataset, path = urns.key_of(urn).values()
        fields = store.value(dataset, "schemaMetadata").get("fields", [])
        if all(field["fieldPath"] != path for field in fields):
            yield f"Field path '{path}' not found on {role} dataset {dataset}"


def _picture(link: str) -> Iterator[str]:
    """The server resolves the host. Here its name decides, so that nothing is looked up."""
    if not link.strip() or link.startswith("assets/"):
        return
    url = urlsplit(link)
    if url.scheme != "https":
        yield f"URL scheme '{url.scheme}' is not allowed for 'pictureLink'."
    host = url.hostname or ""
    try:
        is_private = ipaddress.ip_address(host).is_private
    except ValueError:
        is_private = "." not in host or host.endswith((".internal", ".invalid", ".local"))
    if is_private:
        yield "URL for 'pictureLink' points to a private/internal network address."


def _assignments(store: Store, urn: str, assignments: list[Value]) -> Iterator[str]:
    names = [item["propertyUrn"] for item in assignments]
    if len(set(names)) < len(names):
        yield "A property has multiple entries"
    if not any(store.row(name, "propertyDefinition") for name in names):
        yield f"No structured property definition exists for {', '.join(names)}"
    for name, item in zip(names, assignments, strict=True):
        if store.is_soft_deleted(name):
            yield f"Cannot apply soft deleted property {name}"
        if definition := store.value(name, "propertyDefinition"):
            platform = store.value(urn, "dataPlatformInstance").get("platform")
            for reason in _assignment(definition, item["values"], platform):
                yield f"Property: {name} {reason}"


def _assignment(definition: Value, values: list[Value], platform: str | None) -> Iterator[str]:
    if len(values) > 1 and definition.get("cardinality", "SINGLE") == "SINGLE":
        yield "has cardinality 1, but multiple values were assigned"
    member = "double" if definition.get("valueType", "").endswith("number") else "string"
    allowed = [item["value"] for item in definition.get("allowedValues", [])]
    for value in values:
        if member not in value:
            yield f"takes a {member}, not {value}"
        if "allowedValues" in definition and value not in allowed:
            yield f"value: {value} should be one of {allowed}"
        if len(value.get("string", "").encode()) > _MAX_PROPERTY_BYTES:
            yield f"has a value which exceeds the maximum of {_MAX_PROPERTY_BYTES} UTF-8 bytes"
    if (platforms := definition.get("allowedPlatforms")) and platform not in platforms:
        belongs = f"belongs to platform {platform}" if platform else "does not have a data platform"
        yield f"is restricted to data platforms {platforms}, but the entity {belongs}."
