"""Asks a server's graph index which entities refer to one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from metadata_assets.clients.gms.reads import ask, escaped
from metadata_assets.clients.http import Http
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.lineage import split_field
from metadata_assets.core.model.values import pluck

USES = (
    *("TaggedWith", "SchemaFieldTaggedWith", "EditableSchemaFieldTaggedWith"),
    *("TermedWith", "SchemaFieldWithGlossaryTerm", "EditableSchemaFieldWithGlossaryTerm"),
    *("IsA", "HasA", "HasValue", "IsRelatedTo", "AssociatedWith", "IsPartOf"),
    *("OwnedBy", "ownershipType", "IsMemberOfGroup", "IsMemberOfNativeGroup", "ReportsTo"),
)
"""The relationships by which an entity uses a tag, term, domain, owner, group or parent."""
LINEAGE = (
    *("DownstreamOf", "Consumes", "consumesField", "Contains", "DashboardContainsDashboard"),
    *("DerivedFrom", "TrainedBy"),
)
"""The relationships by which an entity names its upstreams."""


def referrers(http: Http, name: str, limit: int) -> set[str] | None:
    """Asks the graph index who uses an entity. Gives None unless one answer names them all.

    Pages would shift while edges go, and so could hide one.
    """
    with suppress(PermanentError, LookupError, TypeError):
        answer = _incoming(http, name, USES, limit)
        if answer["total"] <= len(answer["entities"]):
            return {entity["urn"] for entity in answer["entities"]}
    return None


def downstreams(http: Http, name: str, limit: int) -> list[str]:
    """Asks the graph index who names an entity or a column as an upstream, soft-deleted or not.

    Each edge gives one URN. That from a column gives its entity's.
    """
    found = pluck(_incoming(http, name, LINEAGE, limit), "entities.urn")
    return [column.urn if (column := split_field(it)) else it for it in found]


def _incoming(http: Http, name: str, relationships: Sequence[str], limit: int) -> Any:
    query = {
        "urn": escaped(name),  # The server decodes it twice.
        "direction": "INCOMING",
        "relationshipTypes": relationships,
        "count": limit,
    }
    return ask(http, f"/openapi/relationships/v1/?{urlencode(query, doseq=True)}")
