"""What the catalog refuses, as a server would."""

from datetime import datetime
from typing import Any

from metadata_assets.catalog.entities import to_millis
from metadata_assets.core.model import aspects
from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.values import depth

MAX_DEPTH = 200
_WRITES = {"UPSERT", "UPDATE", "RESTATE", "CREATE", "CREATE_ENTITY", "PATCH"}


def checked_value(record: Proposal) -> Any:
    """Parses the record's value. Raises ValueError if the record is invalid in itself."""
    if not record.aspect or not record.aspect.isprintable():
        raise ValueError("The aspect has no usable name.")
    if reason := urns.problem(record.urn):
        raise ValueError(f"The URN is not valid: {reason}.")
    if record.change_type == "DELETE":
        return None
    if record.change_type not in _WRITES:
        raise ValueError(f"The change type {record.change_type} is unknown.")
    return (_json if record.change_type == "PATCH" else json_object)(record.value, "aspect")


def json_object(raw: bytes, what: str) -> Json:
    if type(value := _json(raw, what)) is not dict:
        raise ValueError(f"The {what} is not a JSON object.")
    return value


def _json(raw: bytes, what: str) -> Any:
    try:
        value = aspects.loads(raw)
    except ValueError as error:
        raise ValueError(f"The {what} is not JSON: {error}") from None
    may_be_deep = len(raw) > 2 * MAX_DEPTH and raw.count(b"{") + raw.count(b"[") > MAX_DEPTH
    if may_be_deep and depth(value) > MAX_DEPTH:
        raise ValueError(f"The {what} is nested more than {MAX_DEPTH} levels deep.")
    return value


def check_conditions(record: Proposal, stored: tuple[int, int] | None) -> None:
    """Raises ValueError unless the headers' conditions hold for the stored version and its time."""
    for name, wanted in _headers(record).items():
        if not _holds(name, wanted, *(stored or (-1, None))):
            raise ValueError(f"The condition {name}: {wanted} does not hold.")


def _holds(header: str, wanted: str, version: int, modified: int | None) -> bool:
    if header == "if-version-match":
        return wanted == str(version)
    if modified is not None and header in ("if-modified-since", "if-unmodified-since"):
        is_newer = modified > to_millis(datetime.fromisoformat(wanted))
        return is_newer == (header == "if-modified-since")
    return True


def _headers(record: Proposal) -> dict[str, str]:
    return {name.lower(): str(value) for name, value in (record.headers or {}).items()}
