"""The lineage that an aspect states. A value of the wrong shape states none."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.values import pluck

_CHART, _DASHBOARD = "urn:li:chart:", "urn:li:dashboard:"
# Some writers leave commas and parentheses in a field path unescaped.
_FIELD = re.compile(r"urn:li:schemaField:\(([^(,]+\((?:[^()]++|\([^()]*+\))*+\)),(.+)\)", re.DOTALL)


class _LineagePaths(NamedTuple):
    """Where in an aspect the URNs of the entity's upstreams and downstreams are."""

    upstreams: tuple[str, ...] = ()
    downstreams: tuple[str, ...] = ()


_LINEAGE = {
    "chartInfo": _LineagePaths(("inputs.string", "inputs", "inputEdges.destinationUrn")),
    "dashboardInfo": _LineagePaths(
        upstreams=(
            *("charts", "chartEdges.destinationUrn", "dashboards.destinationUrn"),
            *("datasets", "datasetEdges.destinationUrn"),
        ),
    ),
    "dataJobInputOutput": _LineagePaths(
        upstreams=(
            *("inputDatasets", "inputDatasetEdges.destinationUrn"),
            *("inputDatajobs", "inputDatajobEdges.destinationUrn"),
        ),
        downstreams=("outputDatasets", "outputDatasetEdges.destinationUrn"),
    ),
    "inputFields": _LineagePaths(),  # It has column lineage only.
    "mlFeatureProperties": _LineagePaths(("sources",)),
    "mlModelProperties": _LineagePaths(
        upstreams=("mlFeatures", "trainingJobs"), downstreams=("downstreamJobs", "groups")
    ),
    "mlPrimaryKeyProperties": _LineagePaths(("sources",)),
    "upstreamLineage": _LineagePaths(("upstreams.dataset",)),
}
ASPECTS = frozenset(_LINEAGE)
"""The aspects that state lineage."""
ASPECTS_OF = {
    "chart": ("chartInfo", "inputFields"),
    "dashboard": ("dashboardInfo", "inputFields"),
    "dataJob": ("dataJobInputOutput",),
    "dataset": ("upstreamLineage",),
    "mlFeature": ("mlFeatureProperties",),
    "mlModel": ("mlModelProperties",),
    "mlPrimaryKey": ("mlPrimaryKeyProperties",),
}
"""The same, by the entity types that have them."""


class EntityColumn(NamedTuple):
    """One column of an entity."""

    urn: str
    column: str


class ColumnLink(NamedTuple):
    """Lineage from one column to another."""

    upstream: str
    downstream: str | None
    """The column is None where a job reads the column without writing it anywhere."""
    operation: str | None


class Link(NamedTuple):
    """Lineage from one entity to another."""

    upstream: str
    downstream: str
    via: str | None = None
    """The job that reads the upstream columns and writes the downstream ones."""
    columns: list[ColumnLink] | None = None
    """The list is None where whole entities are linked."""


class _ColumnEdge(NamedTuple):
    source: EntityColumn
    target: EntityColumn
    operation: str | None = None


def split_field(field_urn: str) -> EntityColumn | None:
    """Returns the entity and the column that a schemaField URN names, if it is one."""
    if not (found := _FIELD.fullmatch(field_urn)):
        return None
    parent, path = found.groups()
    for char in ",()␟" if "%" in path else "":
        path = path.replace(urns.escape(char), char)
    return EntityColumn(parent, column_name(path))


def is_case_sensitive(schema: Any) -> bool:
    """Tells whether a `schemaMetadata` has columns whose names differ only in letter case."""
    columns = set(map(column_name, pluck(schema, "fields.fieldPath")))
    return len(set(map(str.casefold, columns))) < len(columns)


def is_shown_on(upstream: str, downstream: str) -> bool:
    """Tells whether a link puts a chart or a dashboard on a dashboard, with all of its columns."""
    return downstream.startswith(_DASHBOARD) and upstream.startswith((_CHART, _DASHBOARD))


def links(urn: str, aspect: str, value: Any) -> Iterator[Link]:
    """Returns the links that one aspect of the entity states."""
    if aspect not in _LINEAGE:
        return
    upstreams, downstreams = (
        dict.fromkeys(end for path in paths for end in pluck(value, path) if urns.entity_type(end))
        for paths in _LINEAGE[aspect]
    )
    yield from (Link(other, urn) for other in upstreams)
    yield from (Link(urn, other) for other in downstreams)

    columns = defaultdict(list)
    edges = list(_column_edges(urn, value))
    for source, target, operation in edges:
        link = ColumnLink(source.column, target.column, operation)
        columns[source.urn, target.urn].append(link)
    via = urn if aspect == "dataJobInputOutput" else None
    yield from (Link(up, down, via, pairs) for (up, down), pairs in columns.items())

    only_read, written = defaultdict(list), {edge.source for edge in edges}
    for source in _columns(value, "inputDatasetFields"):
        if source not in written:
            only_read[source.urn].append(ColumnLink(source.column, None, "READ"))
    yield from (Link(up, urn, None, pairs) for up, pairs in only_read.items())


def _column_edges(urn: str, value: Any) -> Iterator[_ColumnEdge]:
    for entry in pluck(value, "fineGrainedLineages", dict):
        operation = next((op for op in pluck(entry, "transformOperation") if op != "NONE"), None)
        sources = _columns(entry, "upstreams")
        for target in _columns(entry, "downstreams"):
            yield from (_ColumnEdge(source, target, operation) for source in sources)
    for entry in pluck(value, "fields", dict):  # A chart's inputFields.
        for source in _columns(entry, "schemaFieldUrn"):
            for path in pluck(entry, "schemaField.fieldPath") if source.urn != urn else ():
                yield _ColumnEdge(source, EntityColumn(urn, column_name(path)))


def _columns(entry: Any, path: str) -> list[EntityColumn]:
    return [column for field in pluck(entry, path) if (column := split_field(field))]
