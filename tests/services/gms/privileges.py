"""What the token may do: DataHub's privileges, and which of them each operation takes."""

from dataclasses import dataclass
from typing import Self

from tests.services.gms import model, urns
from tests.services.gms.messages import Rejected

ACTOR = "urn:li:corpuser:ingestion"

_READ = "VIEW_ENTITY_PAGE GET_ENTITY_PRIVILEGE EDIT_ENTITY DELETE_ENTITY"
_PROPERTIES = "MANAGE_STRUCTURED_PROPERTIES"
_PEOPLE = "MANAGE_USERS_AND_GROUPS"

# Any one of the privileges will do. These are the tables of DataHub's PoliciesConfig.
_ANY_TYPE = {
    "create": "CREATE_ENTITY EDIT_ENTITY",
    "read": _READ,
    "write": "EDIT_ENTITY",
    "delete": "DELETE_ENTITY",
    "read timeseries": "GET_TIMESERIES_ASPECT_PRIVILEGE EDIT_ENTITY DELETE_ENTITY",
    "delete timeseries": "DELETE_ENTITY",
    "read the backlog": "MANAGE_SYSTEM_OPERATIONS",
    "execute": "EXECUTE_ENTITY",
}
_BY_TYPE = {
    "dataHubPolicy": dict.fromkeys(("create", "write", "delete"), "MANAGE_POLICIES"),
    "dataHubSecret": dict.fromkeys(("create", "read", "write", "delete"), "MANAGE_SECRETS"),
    "corpuser": {
        "create": f"CREATE_USERS_AND_GROUPS {_PEOPLE} CREATE_USERS UPDATE_USERS",
        "write": f"UPDATE_USERS_AND_GROUPS {_PEOPLE} UPDATE_USERS",
        "delete": f"{_PEOPLE} UPDATE_USERS",
    },
    "corpGroup": {
        "create": f"CREATE_USERS_AND_GROUPS {_PEOPLE} CREATE_GROUPS UPDATE_GROUPS",
        "write": f"UPDATE_USERS_AND_GROUPS {_PEOPLE} UPDATE_GROUPS",
        "delete": f"{_PEOPLE} UPDATE_GROUPS",
    },
    "dataHubIngestionSource": {
        "create": "MANAGE_INGESTION",
        "execute": "EXECUTE_ENTITY MANAGE_INGESTION",
        "write": "EDIT_ENTITY MANAGE_INGESTION",
        "delete": "DELETE_ENTITY MANAGE_INGESTION",
    },
    "globalSettings": {
        "read": f"{_READ} MANAGE_GLOBAL_SETTINGS",
        **dict.fromkeys(("create", "write", "delete"), "MANAGE_GLOBAL_SETTINGS"),
    },
    "dataHubAccessToken": {
        operation: f"{_ANY_TYPE[operation]} MANAGE_ACCESS_TOKENS"
        for operation in ("create", "read", "write", "delete")
    },
    "structuredProperty": {
        "create": _PROPERTIES,
        "read": f"VIEW_ENTITY_PAGE {_PROPERTIES}",
        "write": f"EDIT_ENTITY {_PROPERTIES}",
        "delete": f"DELETE_ENTITY {_PROPERTIES}",
    },
}
ALL = frozenset(
    name for table in (_ANY_TYPE, *_BY_TYPE.values()) for name in " ".join(table.values()).split()
)


@dataclass(eq=False)
class Rule:
    """A grant or a revocation. It ends with `release()`, or with its `with` block."""

    names: frozenset[str]
    on: str | None  # An entity type, a URN, or None for everything.
    granted: bool
    released: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self.released = True


class Privileges:
    """The token has every privilege until a rule says otherwise. The newest rule decides."""

    def __init__(self) -> None:
        self._rules: list[Rule] = []

    def reset(self) -> None:
        self._rules = []

    def grant(self, *names: str, on: str | None = None) -> Rule:
        return self._add(names, on, granted=True)

    def revoke(self, *names: str, on: str | None = None) -> Rule:
        return self._add(names, on, granted=False)

    def only(self, *names: str) -> Rule:
        """Take away all but these."""
        self.grant(*names)
        return self.revoke(*ALL.difference(names))

    def deny(self, operation: str, on: str | None = None) -> Rule:
        """Take away each privilege that allows the operation. Editing allows reading, too."""
        return self.revoke(*_accepted(operation, on), on=on)

    def held(self, resource: str | None) -> frozenset[str]:
        """On a URN, on a whole entity type, or, for None, on no resource in particular."""
        held, scopes = ALL, {None, resource, _type_of(resource)}
        for rule in self._rules:
            if rule.on in scopes and not rule.released:
                held = held | rule.names if rule.granted else held - rule.names
        return held

    def allows(self, operation: str, resource: str | None) -> bool:
        return not self._rules or not self.held(resource).isdisjoint(_accepted(operation, resource))

    def require(self, operation: str, *resources: str | None) -> None:
        """Like the server's, the refusal does not say which resource it is about."""
        if not all(self.allows(operation, resource) for resource in resources):
            raise Rejected(403, f"{ACTOR} is unauthorized to {operation}.")

    def _add(self, names: tuple[str, ...], on: str | None, granted: bool) -> Rule:
        if unknown := set(names) - ALL:
            raise ValueError(f"no such privileges: {sorted(unknown)}")
        if on and not model.entity_type(_type_of(on)):
            raise ValueError(f"no such entity type: {on}")
        rule = Rule(frozenset(names), on, granted)
        self._rules = [*(old for old in self._rules if not old.released), rule]
        return rule


def _type_of(resource: str | None) -> str | None:
    return urns.type_of(resource) if resource and resource.count(":") > 2 else resource


def _accepted(operation: str, resource: str | None) -> list[str]:
    return _BY_TYPE.get(_type_of(resource), {}).get(operation, _ANY_TYPE[operation]).split()
