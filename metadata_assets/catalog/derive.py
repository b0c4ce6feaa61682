"""What one aspect adds to search and to the graph. A value of the wrong shape adds nothing."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from metadata_assets.catalog import names
from metadata_assets.model import urn as urns
from metadata_assets.model.values import pluck

# For each aspect, the paths to its values, and the kind of fact that each one is.
_TITLED = {"name": "name", "title": "name", "displayName": "name", "description": "description"}
_COLUMN_NOTES = {
    "description": "column description",
    "globalTags.tags.tag": "column tag",
    "glossaryTerms.terms.urn": "column term",
}
_FACTS: dict[str, dict[str, str]] = {
    "container": {"container": "container"},
    "containerProperties": {**_TITLED, "env": "env"},
    "corpGroupInfo": {"displayName": "name", "description": "description"},
    "corpUserInfo": {"displayName": "name", "fullName": "name", "title": "description"},
    "corpUserEditableInfo": {"displayName": "name"},
    "dataPlatformInstance": {"platform": "platform"},
    "dataProcessInstanceInput": {"inputs": "run of", "inputEdges.destinationUrn": "run of"},
    "dataProcessInstanceOutput": {"outputs": "run of", "outputEdges.destinationUrn": "run of"},
    "dataProcessInstanceRelationships": {"parentTemplate": "run of"},
    "dataProductProperties": {**_TITLED, "assets.destinationUrn": "asset"},
    "documentation": {"documentations.documentation": "description"},
    "domainProperties": {**_TITLED, "parentDomain": "container"},
    "domains": {"domains": "domain", "domainAssociations.domain": "domain"},
    "editableSchemaMetadata": {f"editableSchemaFieldInfo.{p}": k for p, k in _COLUMN_NOTES.items()},
    "globalTags": {"tags.tag": "tag"},
    "glossaryNodeInfo": {"name": "name", "definition": "description", "parentNode": "container"},
    "glossaryTermInfo": {"name": "name", "definition": "description", "parentNode": "container"},
    "glossaryTerms": {"terms.urn": "term"},
    "ownership": {"owners.owner": "owner"},
    "propertyDefinition": {"displayName": "name", "description": "description"},
    "schemaMetadata": {
        "fields.fieldPath": "column",
        **{f"fields.{path}": kind for path, kind in _COLUMN_NOTES.items()},
    },
    "status": {},
    "subTypes": {"typeNames": "subtype"},
}
LABELS = ("owner", "tag", "term", "domain", "column tag", "column term")
"""Links through which an entity is found by the name of what it links to."""
_LINKS = {*LABELS, "container", "run of", "asset"}

# For each aspect, the paths to the entity's upstreams and to its downstreams.
_LINEAGE: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "chartInfo": (("inputs.string", "inputs", "inputEdges.destinationUrn"), ()),
    "dashboardInfo": (
        (
            *("charts", "chartEdges.destinationUrn", "dashboards.destinationUrn"),
            *("datasets", "datasetEdges.destinationUrn"),
        ),
        (),
    ),
    "dataJobInputOutput": (
        (
            *("inputDatasets", "inputDatasetEdges.destinationUrn"),
            *("inputDatajobs", "inputDatajobEdges.destinationUrn"),
        ),
        ("outputDatasets", "outputDatasetEdges.destinationUrn"),
    ),
    "inputFields": ((), ()),
    "mlFeatureProperties": (("sources",), ()),
    "mlModelProperties": (("mlFeatures", "trainingJobs"), ("downstreamJobs", "groups")),
    "mlPrimaryKeyProperties": (("sources",), ()),
    "upstreamLineage": (("upstreams.dataset",), ()),
}


class Fact(NamedTuple):
    kind: str
    value: str | None = None
    """What is shown: a name, a description, or the URN of a link."""
    words: str | None = None
    """What is searched."""
    is_link: bool = False


class Flow(NamedTuple):
    upstream: str
    downstream: str
    via: str | None = None
    """The job that carries the columns."""
    columns: list[tuple[str, str, str | None]] | None = None
    """Upstream column, downstream column and operation. None where whole entities are linked."""


def is_indexed(aspect: str) -> bool:
    return aspect in _FACTS or aspect in _LINEAGE or is_titled(aspect)


def is_titled(aspect: str) -> bool:
    """DataHub's convention, which custom models follow too."""
    return aspect.endswith(("Properties", "Info")) and aspect != "structuredProperties"


def own_facts(urn: str) -> Iterator[Fact]:
    """What the URN says: a name, even if no aspect gives one, and the flow that holds a job."""
    own = names.describe(urn)
    yield Fact("urn", own.name, _name_words(f"{own.name} {own.platform or ''}"))
    if own.type == "dataJob" and own.platform:
        yield _link("container", urns.parts(urn)[0])


def facts(urn: str, aspect: str, value: Any) -> Iterator[Fact]:
    if aspect == "status" and value.get("removed") is True:
        yield Fact("removed")
    by_kind: dict[str, list[str]] = defaultdict(list)
    for path, kind in _FACTS.get(aspect, _TITLED if is_titled(aspect) else {}).items():
        by_kind[kind] += filter(None, pluck(value, path))
    for kind, texts in by_kind.items():
        if not texts:
            continue
        if kind in _LINKS:
            yield from (_link(kind, target) for target in dict.fromkeys(texts))
        elif kind == "name":
            yield Fact(kind, texts[0], _name_words(" ".join(texts)))
        elif kind == "description":
            yield Fact(kind, texts[0][:500], names.words(" ".join(texts)))
        elif kind == "platform":
            if not names.describe(urn).platform:
                yield Fact(kind, names.describe(texts[0]).name)
        elif kind in ("subtype", "env"):
            yield Fact(kind, texts[0])
        elif kind == "column":
            yield Fact(kind, None, names.words(" ".join(map(names.column_name, texts))))
        else:
            yield Fact(kind, None, names.words(" ".join(texts)))


def _name_words(name: str) -> str:
    return names.words(f"{name} {name.replace('_', ' ')}")


@lru_cache(maxsize=4096)
def _link(kind: str, target: str) -> Fact:
    words = _name_words(names.describe(target).name) if kind in LABELS else None
    return Fact(kind, target, words, is_link=True)


def flows(urn: str, aspect: str, value: Any) -> Iterator[Flow]:
    if aspect not in _LINEAGE:
        return
    upstreams, downstreams = (
        dict.fromkeys(end for path in paths for end in pluck(value, path) if urns.entity_type(end))
        for paths in _LINEAGE[aspect]
    )
    yield from (Flow(other, urn) for other in upstreams)
    yield from (Flow(urn, other) for other in downstreams)

    columns = defaultdict(list)
    for (up, up_column), (down, down_column), operation in _column_pairs(urn, value):
        columns[up, down].append((up_column, down_column, operation))
    via = urn if aspect == "dataJobInputOutput" else None
    yield from (Flow(up, down, via, pairs) for (up, down), pairs in columns.items())


_Column = tuple[str, str]


def _column_pairs(urn: str, value: Any) -> Iterator[tuple[_Column, _Column, str | None]]:
    for entry in pluck(value, "fineGrainedLineages", dict):
        operation = next((op for op in pluck(entry, "transformOperation") if op != "NONE"), None)
        sources = _columns(entry, "upstreams")
        for target in _columns(entry, "downstreams"):
            yield from ((source, target, operation) for source in sources)
    for entry in pluck(value, "fields", dict):  # A chart's inputFields.
        for source in _columns(entry, "schemaFieldUrn"):
            for path in pluck(entry, "schemaField.fieldPath") if source[0] != urn else ():
                yield source, (urn, names.column_name(path)), None


def _columns(entry: Any, path: str) -> list[_Column]:
    return [column for field in pluck(entry, path) if (column := names.split_field(field))]
