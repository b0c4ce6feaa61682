"""Converts the official client's records to the parent's, and back."""

import json
from typing import Any

from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.emitter.mcp_builder import mcps_from_mce
from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform
from datahub.metadata.schema_classes import (
    GenericAspectClass,
    MetadataChangeEventClass,
    MetadataChangeProposalClass,
    SystemMetadataClass,
)
from datahub.utilities.urns.urn import guess_entity_type

Fields = list[Any]
"""A record as the parent knows it."""


def encode(record: Any) -> list[Fields]:
    """Encodes a proposal as one record, or a snapshot as one record for each aspect."""
    proposals = mcps_from_mce(record) if isinstance(record, MetadataChangeEventClass) else [record]
    return [_fields(proposal) for proposal in proposals]


def _fields(proposal: Any) -> Fields:
    if isinstance(proposal, MetadataChangeProposalWrapper):
        proposal = proposal.make_mcp()
    if not isinstance(proposal, MetadataChangeProposalClass) or not proposal.entityUrn:
        raise TypeError(f"a {type(proposal).__name__} without `entityUrn` cannot be delivered")
    system = proposal.systemMetadata
    return [
        proposal.entityUrn,
        proposal.aspectName or f"{proposal.entityType}Key",
        proposal.aspect.value.decode(errors="surrogateescape") if proposal.aspect else "",
        json.dumps(pre_json_transform(system.to_obj())) if system else None,
        proposal.changeType,
        proposal.headers or None,
    ]


def unparsed(fields: Fields) -> Any:
    """Builds the proposal with its aspect as bytes, as the official client holds patches."""
    urn, aspect, value, system, change_type, headers = fields
    content_type = "application/json-patch+json" if change_type == "PATCH" else "application/json"
    raw = value.encode(errors="surrogateescape")
    return MetadataChangeProposalClass(
        entityType=guess_entity_type(urn),
        entityUrn=urn,
        changeType=change_type,
        aspectName=aspect,
        aspect=GenericAspectClass(raw, content_type) if raw else None,
        systemMetadata=system_metadata(system),
        headers=headers,
    )


def system_metadata(text: str | None) -> Any:
    return SystemMetadataClass.from_obj(post_json_transform(json.loads(text))) if text else None


def parsed(fields: Fields) -> Any:
    """Builds the proposal with its aspect parsed, if it is an UPSERT of an official aspect."""
    proposal = unparsed(fields)
    return MetadataChangeProposalWrapper.try_from_mcpc(proposal) or proposal
