"""What a DataHub server stores without being sent it."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from metadata_assets.core.model.aspects import key_aspect
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.urn import entity_type, problem
from metadata_assets.core.model.values import first, pluck

MAINTAINED_ASPECTS = frozenset({"forms", "incidentsSummary", "siblings", "versionSetProperties"})
"""The server's hooks write these when other aspects change."""
_DEFAULT_ASPECTS = frozenset({"browsePaths", "browsePathsV2", "dataPlatformInstance"})
_ROOT_USER = "urn:li:corpuser:datahub"
_DBT_NODE = "urn:li:dataset:(urn:li:dataPlatform:dbt,"

_BUILT_IN = re.compile(
    r"""urn:li:(
        (dataPlatform|dataType|entityType|dataHubRole|lifecycleStageType):.*
        | ownershipType:__system__.*
        | corpuser:(datahub|__datahub_system)
        | dataHubPolicy:(7|view-entity-page-all|view-dataset-sensitive
            |editor-metadata-policy-entities|asset-owners-metadata-policy)
        | dataHubPage(Module|Template):[a-z][a-z0-9_]*  # Those that users make have a UUID.
        | dataJob:\(urn:li:dataFlow:\(datahub,.*  # It holds the checkpoints of `datahub ingest`.
    )""",
    re.VERBOSE,
)


def is_built_in(urn: str) -> bool:
    """Tells whether a server may have created this entity when it was installed or upgraded."""
    return bool(_BUILT_IN.fullmatch(urn))


def without_propagated(documentation: Any) -> Any:
    """Leaves out the entries that one of DataHub's actions wrote. An odd shape stays as it is."""
    with suppress(KeyError, TypeError):
        written = [
            entry
            for entry in documentation["documentations"]
            if entity_type(first(entry, "attribution.source") or "") != "dataHubAction"
        ]
        return documentation | {"documentations": written}
    return documentation


def is_propagated(stored: Proposal) -> bool:
    """Tells whether this is a column's documentation with no entry but an action's.

    An action leaves the list empty when it takes its last entry back.
    """
    if (stored.entity_type, stored.aspect) != ("schemaField", "documentation"):
        return False
    return not stored.syntax_error() and without_propagated(stored.json()) == {"documentations": []}


def possible_siblings(lineage: Proposal) -> list[str]:
    """Lists the upstreams that a server may pair with this dataset, and create if it lacks them."""
    is_dbt = lineage.urn.startswith(_DBT_NODE)
    if not (is_dbt or _DBT_NODE.encode() in lineage.value) or lineage.syntax_error():
        return []
    upstreams = pluck(lineage.json(), "upstreams.dataset")
    return [it for it in upstreams if it.startswith(_DBT_NODE) != is_dbt and not problem(it)]


def added_aspects(urn: str, aspects: Collection[str]) -> set[str]:
    """Returns the aspects of an entity that a server may have added to it."""
    added = {key_aspect(entity_type(urn)), *_DEFAULT_ASPECTS, *MAINTAINED_ASPECTS}
    if "schemaFieldAliases" in aspects:  # Written together, where a server makes field entities.
        added |= {"schemaFieldAliases", "status"}
    if urn == _ROOT_USER:
        added |= {"corpUserInfo", "corpUserEditableInfo"}
    return added.intersection(aspects)
