"""Converts proposals to the entries of DataHub's file format, and back."""

import re
from typing import Any

import msgspec

from metadata_assets.core.model import aspects, snapshot
from metadata_assets.core.model.proposal import CHANGE_TYPES, Proposal
from metadata_assets.core.model.urn import entity_type, problem

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_ASPECT_NAME = re.compile(r"[\w.-]+", re.ASCII)
_NULL = b"null"
_NULL_MEMBER = re.compile(rb":\s*null")
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_AVRO_NAME = f'"{snapshot.AVRO_NAMESPACE}'.encode()


class NotMetadata(ValueError):
    """A JSON object that is neither a proposal nor a change event."""


def encode_entry(record: Proposal, *, nested_string: bool = False) -> bytes:
    """Encodes a record as one line of JSON. The aspect's bytes are copied in, not parsed.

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


def decode_entry(raw: bytes) -> list[Proposal]:
    """Decodes a proposal, or each aspect of a change event. Raises ValueError with the cause."""
    try:
        entry = _members(raw, "a record")
        system = _system_metadata(entry.get("systemMetadata"))
        if "proposedSnapshot" in entry:
            found = snapshot.snapshot_aspects(aspects.loads(entry["proposedSnapshot"]))
            records = [Proposal(urn, name, aspects.dumps(v), system) for urn, name, v in found]
        else:
            records = [_proposal(entry, system)]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    for record in records:
        if not _ASPECT_NAME.fullmatch(record.aspect):
            raise ValueError(f"{record.aspect[:200]!a} is not an aspect's name")
    if records and (cause := problem(records[0].urn)):
        raise ValueError(f"{records[0].urn[:200]!a} is not a valid URN: {cause}")
    return records


def drop_nulls(record: Proposal) -> None:
    """Removes the fields that are null, which a file uses for absent and a server refuses."""
    try:
        record.value = _without_nulls(record.value, record.change_type == "PATCH")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_nulls(raw: bytes, is_patch: bool) -> bytes:
    """Every other value keeps its spelling, so no number is rounded."""
    if not _NULL_MEMBER.search(raw):
        return raw
    if raw.startswith(b"["):
        return b"[%s]" % b",".join(_without_nulls(item, is_patch) for item in _items(raw))
    if not raw.startswith(b"{"):
        return raw
    members = _members(raw, "an aspect")
    if is_patch and "op" in members:
        is_patch = False
        if "value" in aspects.loads(raw):  # An operation without its value would be malformed.
            members.setdefault("value", _NULL)
    return b"{%s}" % b",".join(
        aspects.dumps(name) + b":" + _without_nulls(value, is_patch)
        for name, value in members.items()
    )


def _items(raw: bytes) -> list[bytes]:
    try:
        return [bytes(item) for item in _decode_items(raw)]
    except ValueError:  # As in `_members`.
        return [aspects.dumps(item) for item in aspects.loads(raw)]


def _proposal(entry: dict[str, bytes], system: bytes | None) -> Proposal:
    if "entityUrn" not in entry:
        raise NotMetadata("it has neither `entityUrn` nor `proposedSnapshot`")
    urn, change_type = _text(entry, "entityUrn"), _text(entry, "changeType")
    if change_type not in CHANGE_TYPES:
        raise ValueError(f"`changeType` must be one of {', '.join(CHANGE_TYPES)}")
    kind = entity_type(urn)
    if kind and "entityType" in entry and _text(entry, "entityType").lower() != kind.lower():
        raise ValueError(f"`entityType` must be {kind}, as in its URN")
    headers = aspects.loads(entry["headers"]) if "headers" in entry else {}
    if not isinstance(headers, dict) or not all(isinstance(v, str) for v in headers.values()):
        raise ValueError("`headers` must map names to text")
    if change_type == "DELETE":
        name = _text(entry, "aspectName") if "aspectName" in entry else aspects.key_aspect(kind)
        return Proposal(urn, name, b"", system, change_type, headers or None)
    value = _aspect(entry)
    if not value.startswith((b"{", b"[") if change_type == "PATCH" else b"{"):
        raise ValueError("the aspect must be a JSON object, or for PATCH a list of operations")
    return Proposal(urn, _text(entry, "aspectName"), value, system, change_type, headers or None)


def _aspect(entry: dict[str, bytes]) -> bytes:
    forms = _members(entry.get("aspect", b"{}"), "`aspect`")
    if "json" in forms:
        value = _on_one_line(forms["json"])
    elif "value" in forms:
        value = _text(forms, "value").strip().encode(errors="backslashreplace")
        if error := aspects.syntax_error(value):
            raise ValueError(f"the text in `aspect.value` is not JSON: {error}")
    else:
        raise ValueError('it needs an `aspect` of the form {"json": ...} or {"value": "..."}')
    if _AVRO_NAME in value:
        parsed = aspects.loads(value)
        if (stored := snapshot.with_stored_names(parsed)) != parsed:
            return aspects.dumps(stored)
    return value


def _system_metadata(raw: bytes | None) -> bytes | None:
    if raw is None:
        return None
    if not raw.startswith(b"{"):
        raise ValueError("`systemMetadata` must be a JSON object")
    if _NULL in raw or _AVRO_NAME in raw:
        value = aspects.loads(raw)
        if (stored := snapshot.from_avro(value)) != value:
            return aspects.dumps(stored) if isinstance(stored, dict) else None
    return _on_one_line(raw)


def _members(raw: bytes, what: str) -> dict[str, bytes]:
    """Returns an object's members that are not null, each still as JSON."""
    try:
        members = {name: bytes(value) for name, value in _decode_members(raw).items()}
    except ValueError:  # The slower parser takes half of a surrogate pair, as a server does.
        parsed = aspects.loads(raw)
        if not isinstance(parsed, dict):
            raise ValueError(f"{what} must be a JSON object") from None
        members = {name: aspects.dumps(value) for name, value in parsed.items()}
    return {name: value for name, value in members.items() if value != _NULL}


def _text(members: dict[str, bytes], name: str) -> str:
    value = aspects.loads(members.get(name, _NULL))
    if not isinstance(value, str) or not value:
        raise ValueError(f"it needs `{name}`, as text")
    return value


def _on_one_line(raw: bytes) -> bytes:
    return msgspec.json.format(raw, indent=-1) if b"\n" in raw else raw
