"""Encodes and decodes the messages that the source and the transformers exchange with a child."""

from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal, misuse


def encode(record: Proposal) -> list[Any]:
    system = record.system_metadata and record.system_metadata.decode(errors="surrogateescape")
    value = record.value.decode(errors="surrogateescape")
    return [record.urn, record.aspect, value, system, record.change_type, record.headers]


def decode(fields: list[Any]) -> Proposal:
    urn, aspect, value, system, change_type, headers = fields
    system = system and system.encode(errors="surrogateescape")
    value = value.encode(errors="surrogateescape")
    return Proposal(urn, aspect, value, system, change_type, headers)


def fault(record: Proposal) -> str | None:
    """Says why a child's record cannot be sent, if so. Official code may wrap any bytes."""
    found = misuse(record) or record.syntax_error()
    return found and f"The connector gave a faulty record. {found}"


def server_block(server: ServerConfig | None) -> Json | None:
    """Returns the server as the official client's `datahub_api` block, with its secrets."""
    if not server:
        return None
    keys = set(ServerConfig.model_fields) | set(ServerConfig.IGNORED)
    block = server.model_dump(exclude_unset=True, exclude_none=True)
    return {key: _revealed(value) for key, value in block.items() if key in keys}


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revealed(inner) for key, inner in value.items()}
    return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value)
