"""The two GraphQL queries with which a token can learn who it is, and what it may do."""

import functools
from typing import TYPE_CHECKING, Any

from tests.services.gms.messages import Request
from tests.services.gms.privileges import ACTOR

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

# GraphQL's names for entity types. It has none for secrets or global settings, among others.
_TYPES = {
    "ACCESS_TOKEN": "dataHubAccessToken",
    "CORP_USER": "corpuser",
    "CUSTOM_OWNERSHIP_TYPE": "ownershipType",
    "DATAHUB_POLICY": "dataHubPolicy",
    "DATAHUB_ROLE": "dataHubRole",
    "DATAHUB_VIEW": "dataHubView",
    "EXECUTION_REQUEST": "dataHubExecutionRequest",
    "INGESTION_SOURCE": "dataHubIngestionSource",
    "MLFEATURE": "mlFeature",
    "MLFEATURE_TABLE": "mlFeatureTable",
    "MLMODEL": "mlModel",
    "MLMODEL_GROUP": "mlModelGroup",
    "MLPRIMARY_KEY": "mlPrimaryKey",
}
_REGULAR_TYPES = """
    APPLICATION ASSERTION BUSINESS_ATTRIBUTE CHART CONTAINER CORP_GROUP DASHBOARD DATASET
    DATA_CONTRACT DATA_FLOW DATA_JOB DATA_PLATFORM DATA_PLATFORM_INSTANCE DATA_PROCESS_INSTANCE
    DATA_PRODUCT DATA_TYPE DOCUMENT DOMAIN ENTITY_TYPE ER_MODEL_RELATIONSHIP FORM GLOSSARY_NODE
    GLOSSARY_TERM INCIDENT METRIC NOTEBOOK POST QUERY ROLE SCHEMA_FIELD SEMANTIC_MODEL
    STRUCTURED_PROPERTY TAG TEST
    """
_TYPES |= {
    name: name[0].lower() + name.title().replace("_", "")[1:] for name in _REGULAR_TYPES.split()
}
_PLATFORM_PRIVILEGES = {
    "managePolicies": "MANAGE_POLICIES",
    "manageIdentities": "MANAGE_USERS_AND_GROUPS",
    "manageIngestion": "MANAGE_INGESTION",
    "manageSecrets": "MANAGE_SECRETS",
    "manageTokens": "MANAGE_ACCESS_TOKENS",
    "manageGlobalSettings": "MANAGE_GLOBAL_SETTINGS",
    "manageStructuredProperties": "MANAGE_STRUCTURED_PROPERTIES",
}
_SCHEMA = f"""
    type Query {{
        me: AuthenticatedUser
        getGrantedPrivileges(input: GetGrantedPrivilegesInput!): Privileges
    }}
    type AuthenticatedUser {{ corpUser: CorpUser!, platformPrivileges: PlatformPrivileges! }}
    type CorpUser {{ urn: String!, username: String! }}
    type PlatformPrivileges {{ {" ".join(f"{name}: Boolean!" for name in _PLATFORM_PRIVILEGES)} }}
    input GetGrantedPrivilegesInput {{ actorUrn: String!, resourceSpec: ResourceSpec }}
    input ResourceSpec {{ resourceType: EntityType!, resourceUrn: String! }}
    type Privileges {{ privileges: [String!]! }}
    enum EntityType {{ {" ".join(_TYPES)} }}
    """


def execute(gms: "GMS", request: Request) -> Any:
    """An error is answered with 200 too, under `errors`."""
    import graphql  # Slow to import, and few tests need it.

    def granted(_info: object, input: dict[str, Any]) -> dict[str, list[str]]:
        if input["actorUrn"] != ACTOR:
            gms.privileges.require("write", "dataHubPolicy")
            return {"privileges": []}
        spec = input.get("resourceSpec")
        resource = spec and (spec["resourceUrn"] or _TYPES[spec["resourceType"]])
        return {"privileges": sorted(gms.privileges.held(resource))}

    held = gms.privileges.held(None)
    me = {
        "corpUser": {"urn": ACTOR, "username": ACTOR.rpartition(":")[2]},
        "platformPrivileges": {field: name in held for field, name in _PLATFORM_PRIVILEGES.items()},
    }
    body, root = request.json(), {"me": me, "getGrantedPrivileges": granted}
    result = graphql.graphql_sync(_schema(), body["query"], root, None, body.get("variables"))
    return result.formatted


@functools.cache
def _schema() -> Any:
    import graphql

    return graphql.build_schema(_SCHEMA)
