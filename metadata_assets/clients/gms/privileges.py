"""Asks a server whose token ours is, and what its policies grant to it. It writes nothing."""

from collections.abc import Iterable
from typing import Any

from metadata_assets.clients.http import Http
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json

_ME = "{ me { corpUser { urn } } }"
_GRANTED = (
    "query ($input: GetGrantedPrivilegesInput!) "
    "{ getGrantedPrivileges(input: $input) { privileges } }"
)


def token_user(http: Http) -> str:
    """Returns the URN of the user that the token belongs to. An outage is waited out."""
    answer = http.send("POST", "/api/graphql", aspects.dumps({"query": _ME, "variables": {}}))
    try:
        return str(http.parse(answer)["data"]["me"]["corpUser"]["urn"])
    except (KeyError, TypeError):
        raise PermanentError(f"{http.endpoint.url} did not name the token's user.") from None


def granted_privileges(
    http: Http, entity_types: Iterable[str | None]
) -> dict[str | None, frozenset[str]]:
    """Returns the privileges on each entity type, by its GraphQL name. None is the platform."""
    granted: dict[str | None, frozenset[str]] = {}
    try:
        actor = _query(http, _ME, {})["me"]["corpUser"]["urn"]
        for name in entity_types:
            resource = name and {"resourceType": name, "resourceUrn": ""}
            variables = {"input": {"actorUrn": actor, "resourceSpec": resource}}
            answer = _query(http, _GRANTED, variables)
            granted[name] = frozenset(answer["getGrantedPrivileges"]["privileges"])
    except (KeyError, TypeError):  # An error comes with a 200, and without the data.
        raise PermanentError(f"{http.endpoint.url} did not list the token's privileges.") from None
    return granted


def _query(http: Http, query: str, variables: Json) -> Any:
    body = aspects.dumps({"query": query, "variables": variables})
    return http.parse(http.send("POST", "/api/graphql", body, attempts=1))["data"]
