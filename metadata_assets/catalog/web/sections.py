"""The data for each section of the entity page. An aspect of the wrong shape is skipped."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog.derive import has_title
from metadata_assets.catalog.tables import id_of, parsed
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.values import first, pluck

RUNS_SHOWN = 20
_BUILT_IN_ROLE = "urn:li:ownershipType:__system__"

Aspects = dict[str, Json]


@dataclass(frozen=True)
class Property:
    name: str
    """A custom property's name, or a structured property's URN."""
    values: list[Any]
    is_structured: bool = False


@dataclass(frozen=True)
class RunRow:
    urn: str
    started: int | None
    status: str | None
    millis: int | None


def _title_aspects(values: Aspects) -> list[Json]:
    """Returns the aspects that describe the entity, with what a person wrote first."""
    chosen = sorted(filter(has_title, values), key=lambda name: "editable" not in name.lower())
    return [values[name] for name in chosen]


def description(values: Aspects) -> str | None:
    holder = {"all": [*_title_aspects(values), values.get("documentation")]}
    text = first(holder, "all.description", "all.definition", "all.documentations.documentation")
    return text.strip() if text else None


def links(values: Aspects) -> list[tuple[str, str]]:
    holder = {"all": _title_aspects(values)}
    source = first(holder, "all.externalUrl", "all.dashboardUrl", "all.chartUrl")
    found = [("Open at the source", source)] if source else []
    for element in pluck(values, "institutionalMemory.elements", dict):
        if url := first(element, "url"):
            found.append((first(element, "description") or url, url))
    return found


def contact(values: Aspects) -> list[tuple[str, str]]:
    """Returns the contact details of a user or a group."""
    holder = {"all": _title_aspects(values)}
    if not any(name.startswith(("corpUser", "corpGroup")) for name in values):
        return []
    fields = {"Title": "title", "Department": "departmentName", "Email": "email", "Slack": "slack"}
    return [(label, text) for label, at in fields.items() if (text := first(holder, f"all.{at}"))]


def roles(values: Aspects) -> dict[str, list[str]]:
    """Returns each owner's roles: an ownership type's URN, or a name such as `TECHNICAL_OWNER`."""
    found = defaultdict(list)
    for owner in pluck(values, "ownership.owners", dict):
        role = (first(owner, "typeUrn", "type") or "NONE").removeprefix(_BUILT_IN_ROLE)
        if role.upper() not in ("NONE", "CUSTOM"):
            found[first(owner, "owner")].append(role)
    return found


def properties(values: Aspects) -> list[Property]:
    found = []
    for entry in pluck(values, "structuredProperties.properties", dict):
        given = [_shown(v) for union in pluck(entry, "values", dict) for v in union.values()]
        found.append(Property(first(entry, "propertyUrn") or "", given, is_structured=True))
    blocks = pluck({"all": _title_aspects(values)}, "all.customProperties", dict)
    custom = {name: text for block in blocks for name, text in block.items()}
    return found + [Property(name, [text]) for name, text in sorted(custom.items())]


def _shown(value: Any) -> str:
    return str(value).removesuffix(".0") if type(value) is float else str(value)


def runs(db: Connection, urn: str) -> list[RunRow]:
    """Returns the newest runs of a job or flow, or of the jobs that read or write a dataset."""
    rows = db.execute(
        "SELECT urn, first(metadata ORDER BY time, rowid), last(metadata ORDER BY time, rowid) "
        "FROM catalog_event WHERE aspect = 'dataProcessInstanceRunEvent' AND (id = $id "
        "OR id IN (SELECT id FROM catalog_fact WHERE kind = 'run of' AND target = $id)) "
        "GROUP BY urn ORDER BY min(time) DESC, urn LIMIT $limit",
        {"id": id_of(urn), "limit": RUNS_SHOWN},
    ).fetchall()
    return [_run(run, parsed(earliest), parsed(last)) for run, earliest, last in rows]


def _run(urn: str, earliest: Json, last: Json) -> RunRow:
    """Summarizes a run from its first and last events, which may lack its start or its end."""
    millis = first(last, "durationMillis", wanted=int)
    started = earliest["timestampMillis"] if earliest.get("status") != "COMPLETE" else None
    if last.get("status") == "COMPLETE":
        if millis is None and started is not None:
            millis = last["timestampMillis"] - started
        elif millis is not None and started is None:
            started = last["timestampMillis"] - millis
    return RunRow(urn, started, first(last, "result.type", "status"), millis)
