"""The data for each section of the entity page. An aspect of the wrong shape is skipped."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from metadata_assets.catalog import entities, names
from metadata_assets.catalog.derive import has_title
from metadata_assets.catalog.entities import Summary
from metadata_assets.catalog.tables import Connection, id_of
from metadata_assets.model.aspects import Json, column_name
from metadata_assets.model.values import pluck

_PROFILES_SHOWN = 7
_RUNS_SHOWN = 20
_EVENTS_PER_RUN = 50

Aspects = dict[str, Json]


@dataclass(frozen=True)
class SchemaRow:
    name: str
    type: str | None
    nullable: bool
    is_key: bool
    description: str | None
    labels: list[str]
    """The URNs of its tags and terms."""


@dataclass(frozen=True)
class RunRow:
    about: Summary
    started: int
    status: str | None
    millis: int | None


def _first(value: Any, *paths: str, wanted: type = str) -> Any:
    return next((found for path in paths for found in pluck(value, path, wanted) if found), None)


def _title_aspects(values: Aspects) -> list[Json]:
    """The aspects that describe the entity, with what a person wrote first."""
    chosen = sorted(filter(has_title, values), key=lambda name: "editable" not in name.lower())
    return [values[name] for name in chosen]


def parents(db: Connection, urn: str) -> list[str]:
    """The containers around an entity, outermost first."""
    chain = [urn]
    while above := [
        p for p in entities.links_from(db, chain[0]).get("container", ()) if p not in chain
    ]:
        chain.insert(0, above[0])
    return chain[:-1]


def description(values: Aspects) -> str | None:
    holder = {"all": [*_title_aspects(values), values.get("documentation")]}
    text = _first(holder, "all.description", "all.definition", "all.documentations.documentation")
    return text.strip() if text else None


def links(values: Aspects) -> list[tuple[str, str]]:
    holder = {"all": _title_aspects(values)}
    source = _first(holder, "all.externalUrl", "all.dashboardUrl", "all.chartUrl")
    found = [("Open at the source", source)] if source else []
    for element in pluck(values, "institutionalMemory.elements", dict):
        if url := _first(element, "url"):
            found.append((_first(element, "description") or url, url))
    return found


def properties(values: Aspects) -> list[tuple[str, Any]]:
    custom = pluck({"all": _title_aspects(values)}, "all.customProperties", dict)
    found = sorted({name: text for block in custom for name, text in block.items()}.items())
    for entry in pluck(values, "structuredProperties.properties", dict):
        given = (
            _shown(value) for union in pluck(entry, "values", dict) for value in union.values()
        )
        found.append((names.describe(_first(entry, "propertyUrn") or "").name, ", ".join(given)))
    return found


def _shown(value: Any) -> str:
    return f"{value:.15g}" if type(value) is float else str(value)


def columns(values: Aspects) -> list[SchemaRow]:
    edits = defaultdict(list)
    for edit in pluck(values, "editableSchemaMetadata.editableSchemaFieldInfo", dict):
        edits[column_name(_first(edit, "fieldPath") or "")].append(edit)
    keys = pluck(values, "schemaMetadata.primaryKeys")
    found = []
    for field in pluck(values, "schemaMetadata.fields", dict):
        name = column_name(_first(field, "fieldPath") or "")
        notes = {"all": [*edits[name], field]}
        labels = pluck(notes, "all.globalTags.tags.tag") + pluck(
            notes, "all.glossaryTerms.terms.urn"
        )
        found.append(
            SchemaRow(
                name=name,
                type=_first(field, "nativeDataType"),
                nullable=field.get("nullable") is True,
                is_key=field.get("isPartOfKey") is True or name in keys,
                description=_first(notes, "all.description"),
                labels=list(dict.fromkeys(labels)),
            )
        )
    return found


def profile(db: Connection, urn: str) -> Json | None:
    """The newest profile's columns, and the row counts of the last few."""
    events = [event for _, event in entities.events(db, [urn], "datasetProfile", _PROFILES_SHOWN)]
    if not events:
        return None
    counts = [_first(event, "rowCount", wanted=int) or 0 for event in events]
    return {
        "fields": pluck(events[0], "fieldProfiles", dict),
        "trend": [
            (e, max(n, 0) * 100 // max(*counts, 1)) for e, n in zip(events, counts, strict=True)
        ],
    }


def runs(db: Connection, urn: str) -> list[RunRow]:
    """The newest runs of a job or flow, or of the jobs that read or write a dataset."""
    newest = db.execute(
        "SELECT urn FROM catalog_event WHERE aspect = 'dataProcessInstanceRunEvent' AND (id = $id "
        "OR id IN (SELECT id FROM catalog_fact WHERE kind = 'run of' AND target = $id)) "
        "GROUP BY urn ORDER BY min(time) DESC, urn LIMIT $limit",
        {"id": id_of(urn), "limit": _RUNS_SHOWN},
    ).fetchall()
    events: dict[str, list[Json]] = {run: [] for (run,) in newest}
    limit = _RUNS_SHOWN * _EVENTS_PER_RUN
    for run, event in entities.events(db, events, "dataProcessInstanceRunEvent", limit):
        events[run].append(event)
    about = entities.summaries(db, events)
    return [_run(about[run], newest_first) for run, newest_first in events.items() if newest_first]


def _run(about: Summary, events: list[Json]) -> RunRow:
    last, started = events[0], events[-1]["timestampMillis"]
    millis = _first(last, "durationMillis", wanted=int)
    if millis is None and last.get("status") == "COMPLETE" and len(events) > 1:
        millis = last["timestampMillis"] - started
    return RunRow(about, started, _first(last, "result.type", "status"), millis)
