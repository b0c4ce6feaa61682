"""A proposal as an entry of DataHub's file format."""

from typing import Any

import msgspec

from metadata_assets.model.proposal import Proposal


def encode_entry(record: Proposal, *, nested_string: bool = False) -> bytes:
    """One line of JSON. The aspect's bytes are copied in, not parsed.

    With `nested_string` the aspect takes the older form: JSON text inside a string.
    """
    entry: dict[str, Any] = {
        "entityType": record.entity_type,
        "entityUrn": record.urn,
        "changeType": record.change_type,
        "aspectName": record.aspect,
    }
    if record.value and nested_string:
        entry["aspect"] = {"value": record.value.decode(), "contentType": record.content_type}
    elif record.value:
        entry["aspect"] = {"json": msgspec.Raw(record.value)}
    if record.system_metadata:
        entry["systemMetadata"] = msgspec.Raw(record.system_metadata)
    if record.headers:
        entry["headers"] = record.headers
    # In JSON a raw line end can only be white space between tokens.
    return msgspec.json.encode(entry).replace(b"\n", b" ").replace(b"\r", b" ")
