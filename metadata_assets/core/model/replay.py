"""Removes the marks that a server adds to stored records, and that must not be sent again."""

import re

from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Proposal

_MARK = re.compile(rb'"(?:isNoOp|appSource|telemetry)')


def remove_server_marks(record: Proposal) -> None:
    """Removes the server's marks in place. The record's JSON must be valid."""
    system = record.system_metadata
    if system and (system[0] != ord("{") or (b'"properties"' in system and _MARK.search(system))):
        record.system_metadata = _without_marks(system)
    if record.aspect == "versionProperties" and b'"isLatest"' in record.value:
        value = record.json()
        # The server adds this field, and refuses a write that has it.
        if isinstance(value, dict) and (flag := value.pop("isLatest", None)) is not None:
            record.value, record.was_latest = aspects.dumps(value), flag is True


def _without_marks(raw: bytes) -> bytes | None:
    """Drops the properties that would hide a row from search, break tracing or slow indexing."""
    system = aspects.loads(raw)
    if not isinstance(system, dict):
        return None
    properties = system.get("properties")
    if not isinstance(properties, dict):
        return raw
    kept = {
        name: value
        for name, value in properties.items()
        if name not in ("isNoOp", "appSource") and not name.startswith("telemetry")
    }
    return raw if len(kept) == len(properties) else aspects.dumps(system | {"properties": kept})
