"""Version sets: the side effects that set `isLatest`, and what a member is checked for.

They read committed rows only. So two members in one batch can both become the latest, and a
member that is sent again loses its flag.
"""

import re
from collections.abc import Iterator
from typing import Any

from tests.services.gms import urns
from tests.services.gms.messages import Key, Proposal, Rejected
from tests.services.gms.store import Store
from tests.services.gms.validators import invalid

Value = dict[str, Any]

_MEMBER, _SET = "versionProperties", "versionSetProperties"
_DEFAULT_SCHEME = "LEXICOGRAPHIC_STRING"


def side_effects(store: Store, urn: str, aspect: str, value: Value) -> Iterator[tuple[Key, Value]]:
    """The further rows that this write changes, in the same transaction."""
    if aspect == _MEMBER:
        latest = store.value(value["versionSet"], _SET).get("latest")
        old = store.value(latest, _MEMBER)
        if latest == urn or (old and value["sortId"] <= old["sortId"]):
            return
        scheme = value.get("versioningScheme", _DEFAULT_SCHEME)
        yield (value["versionSet"], _SET), {"versioningScheme": scheme, "latest": urn}
        if old:
            yield (latest, _MEMBER), old | {"isLatest": False}
        yield (urn, _MEMBER), value | {"isLatest": True}
    elif aspect == _SET:
        before, latest = store.value(urn, _SET).get("latest"), value["latest"]
        if before != latest and (old := store.value(before, _MEMBER)):
            yield (before, _MEMBER), old | {"isLatest": False}
        if not (new := store.value(latest, _MEMBER)):
            raise Rejected(500, f"Cannot set latest version to unversioned entity: {latest}")
        if new.get("isLatest") is False:  # A member without the flag does not get it.
            yield (latest, _MEMBER), new | {"isLatest": True}


def check_member(store: Store, proposal: Proposal, value: Value) -> None:
    if proposal.aspect != _MEMBER:
        return
    version_set, sort_id = value["versionSet"], value["sortId"]
    if (expected := urns.key_of(version_set)["entityType"]) != urns.type_of(proposal.urn):
        raise invalid(proposal, f"Version Set entity type does not match, expected: {expected}")
    if scheme := store.value(version_set, _SET).get("versioningScheme"):
        if scheme != value.get("versioningScheme", _DEFAULT_SCHEME):
            raise invalid(proposal, f"Versioning Scheme does not match. Expected Scheme: {scheme}")
        if scheme != _DEFAULT_SCHEME and not re.fullmatch("[A-Z]{8}", sort_id):
            raise invalid(proposal, f"Invalid sortID for Versioning Scheme. ID: {sort_id}")
    label = value["version"].get("versionTag")
    for urn, other in store.values_of(_MEMBER):
        is_sibling = urn != proposal.urn and other["versionSet"] == version_set
        if is_sibling and (
            other["sortId"] == sort_id or other["version"].get("versionTag") == label
        ):
            raise invalid(proposal, f"Sort Id and Version label must be unique: {sort_id}, {label}")
