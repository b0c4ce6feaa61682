"""What one aspect adds to search. A value of the wrong shape adds nothing."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from metadata_assets.catalog import markdown, names
from metadata_assets.catalog.tables import json_list
from metadata_assets.core.model import lineage
from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.values import pluck

# For each aspect, the paths to its values, and the kind of fact that each one is.
_TITLE_FIELDS = {
    "name": "name",
    "title": "name",
    "displayName": "name",
    "description": "description",
}
_COLUMN_NOTES = {
    "description": "column description",
    "globalTags.tags.tag": "column tag",
    "glossaryTerms.terms.urn": "column term",
}
_FACTS: dict[str, dict[str, str]] = {
    "container": {"container": "container"},
    "containerProperties": {**_TITLE_FIELDS, "env": "env"},
    "corpGroupInfo": {**_TITLE_FIELDS, "members": "member", "admins": "member"},
    "corpUserInfo": {"displayName": "name", "fullName": "name", "title": "description"},
    "corpUserEditableInfo": {"displayName": "name"},
    "dataPlatformInstance": {"platform": "platform"},
    "dataProcessInstanceInput": {"inputs": "run of", "inputEdges.destinationUrn": "run of"},
    "dataProcessInstanceOutput": {"outputs": "run of", "outputEdges.destinationUrn": "run of"},
    "dataProcessInstanceRelationships": {"parentTemplate": "run of"},
    "dataProductProperties": {**_TITLE_FIELDS, "assets.destinationUrn": "asset"},
    "deprecation": {"replacement": "replacement"},
    "documentation": {"documentations.documentation": "description"},
    "domainProperties": {**_TITLE_FIELDS, "parentDomain": "container"},
    "domains": {"domains": "domain", "domainAssociations.domain": "domain"},
    "editableSchemaMetadata": {f"editableSchemaFieldInfo.{p}": k for p, k in _COLUMN_NOTES.items()},
    "globalTags": {"tags.tag": "tag"},
    "glossaryNodeInfo": {"name": "name", "definition": "description", "parentNode": "container"},
    "glossaryRelatedTerms": {
        "isRelatedTerms": "inherits",
        "hasRelatedTerms": "contains",
        "values": "value",
        "relatedTerms": "related term",
    },
    "glossaryTermInfo": {"name": "name", "definition": "description", "parentNode": "container"},
    "glossaryTerms": {"terms.urn": "term"},
    "groupMembership": {"groups": "group"},
    "nativeGroupMembership": {"nativeGroups": "group"},
    "ownership": {"owners.owner": "owner"},
    "propertyDefinition": {"displayName": "name", "description": "description"},
    "schemaMetadata": {
        "fields.fieldPath": "column",
        **{f"fields.{path}": kind for path, kind in _COLUMN_NOTES.items()},
    },
    "siblings": {"siblings": "sibling"},
    "status": {},
    "subTypes": {"typeNames": "subtype"},
}
LABELS = ("owner", "tag", "term", "domain", "column tag", "column term")
"""Links whose target's name is searched too: a dataset is found by its owner's name."""
_LINKS = {
    *LABELS,
    *("container", "run of", "asset", "group", "member", "sibling", "replacement"),
    *("inherits", "contains", "value", "related term"),
}
_COLUMN_NOTE_ASPECTS = ("documentation", "globalTags", "glossaryTerms")
"""A `schemaField` with one of these links to its dataset, which shows them and is found by them."""


class Fact(NamedTuple):
    """Something about an entity that can be searched for or shown: a row of `catalog_fact`."""

    kind: str
    value: str | None = None
    """What is shown: a name, a description, the URN of a link, or a JSON list of columns."""
    words: str | None = None
    """What is searched."""
    is_link: bool = False


def is_indexed(aspect: str) -> bool:
    return aspect in _FACTS or aspect in lineage.ASPECTS or has_title(aspect)


def has_title(aspect: str) -> bool:
    """Tells whether the aspect may hold a name and a description, going by DataHub's naming."""
    return aspect.endswith(("Properties", "Info")) and aspect != "structuredProperties"


def urn_facts(urn: str) -> Iterator[Fact]:
    """Returns the facts in the URN itself: a name, and for a job the flow that contains it."""
    own = names.describe(urn)
    yield Fact("urn", own.name, _name_words(f"{own.name} {own.platform or ''}"))
    if own.type == "dataJob" and own.platform:
        yield _link("container", urns.parts(urn)[0])


def facts(urn: str, aspect: str, value: Any) -> Iterator[Fact]:
    if aspect == "status" and value.get("removed") is True:
        yield Fact("removed")
    if aspect == "deprecation" and value.get("deprecated") is True:
        yield Fact("deprecated")
    if aspect in _COLUMN_NOTE_ASPECTS and (column := lineage.split_field(urn)):
        yield _link("column of", column.urn)
    if aspect == "schemaMetadata" and lineage.is_case_sensitive(value):
        yield Fact("case-sensitive")
    by_kind: dict[str, list[str]] = defaultdict(list)
    for path, kind in _FACTS.get(aspect, _TITLE_FIELDS if has_title(aspect) else {}).items():
        by_kind[kind] += filter(None, pluck(value, path))
    for kind, texts in by_kind.items():
        if not texts:
            continue
        if kind in _LINKS:
            yield from (_link(kind, target) for target in dict.fromkeys(texts))
        elif kind == "name":
            yield Fact(kind, texts[0], _name_words(" ".join(texts)))
        elif kind == "description":
            yield Fact(kind, texts[0][:500], _description_words(texts))
        elif kind == "platform":
            if not names.describe(urn).platform:
                yield Fact(kind, names.describe(texts[0]).name)
        elif kind in ("subtype", "env"):
            yield Fact(kind, texts[0])
        elif kind == "column":
            columns = list(map(column_name, texts))
            yield Fact(kind, json_list(columns), names.words(" ".join(columns)))
        else:
            yield Fact(kind, None, _description_words(texts))


def _description_words(texts: list[str]) -> str:
    if markdown.may_have_markup(joined := " ".join(texts)):
        joined = " ".join(map(markdown.to_text, texts))
    return names.words(joined)


def _name_words(name: str) -> str:
    return names.words(f"{name} {name.replace('_', ' ')}")


@lru_cache(maxsize=4096)
def _link(kind: str, target: str) -> Fact:
    words = _name_words(names.describe(target).name) if kind in LABELS else None
    return Fact(kind, target, words, is_link=True)
