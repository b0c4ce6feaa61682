"""What changed between the versions of an entity's aspects, when, and in which run."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, entities, names
from metadata_assets.catalog.tables import LOADED_AT, LOADED_BY, parsed
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.differences import (
    STAMPS,
    FieldChange,
    column_in,
    differences,
    path_text,
)
from metadata_assets.core.model.values import pluck

_PLACEHOLDERS = {"urn:li:corpuser:unknown", "no-run-id-provided"}
_SAME_TIME = timedelta(minutes=1)


@dataclass(frozen=True)
class Change:
    """One line of an entity's history."""

    time: datetime | None
    """The time comes from the record's own stamp, as do `run_id`, `pipeline` and `actor`."""
    aspect: str
    version: int
    change: str
    """`created` for an aspect's first version; then `added`, `removed` or `changed`."""
    path: str
    before: Any
    after: Any
    column: str | None
    run_id: str | None
    pipeline: str | None
    actor: str | None
    loaded_time: datetime | None
    """When the version was stored in this catalog, or None where the writer did not note that."""
    loaded_run_id: str | None

    @property
    def was_loaded_later(self) -> bool:
        """Tells whether the load is another event than the one that the record's stamp names."""
        if not (self.time and self.loaded_time):
            return False
        return self.loaded_run_id != self.run_id or abs(self.loaded_time - self.time) > _SAME_TIME


class _Author(NamedTuple):
    """Who wrote a version, as far as that is recorded."""

    run_id: str | None
    pipeline: str | None
    actor: str | None
    loaded_time: datetime | None
    loaded_run_id: str | None


def changes(
    db: Connection, urn: str, wanted: Collection[str] = (), column: str | None = None
) -> list[Change]:
    """Lists changes, newest first. With `column`, it lists only that column's, from its start."""
    column = aspects.column_name(names.clean_input(column)) if column else None
    rows = db.execute(
        "SELECT aspect_name, version, metadata, system_metadata, createdon "
        f"FROM {cached.versions(db, urn)} WHERE aspect_name NOT IN ? ORDER BY aspect_name, version",
        [list(aspects.TIMESERIES)],
    ).fetchall()
    found: list[tuple[int, Change]] = []
    previous: dict[str, Json] = {}
    sort_times: dict[str, int] = {}
    loaded_by: dict[str, str | None] = {}
    earlier_stamps: dict[str, list[Json]] = defaultdict(list)
    for aspect, version, text, system, millis in rows:
        if wanted and aspect not in wanted:
            continue
        value, system = parsed(text), parsed(system or "{}")
        # A stamp that an earlier version had says nothing of who made this one.
        stamps = [it for it in _stamps(system, value) if it not in earlier_stamps[aspect]]
        earlier_stamps[aspect] += stamps
        author = _author(system, stamps)
        # Writers' clocks may disagree, and a version must never sort before an earlier one.
        last, when = sort_times.get(aspect, 0), millis
        if when <= last and author.loaded_time and author.loaded_run_id != loaded_by.get(aspect):
            when = entities.to_millis(author.loaded_time)  # An old record was edited or put back.
        sort_times[aspect], loaded_by[aspect] = max(when, last), author.loaded_run_id
        for difference in _version_changes(previous.get(aspect), value, column):
            change = Change(
                time=entities.to_time(millis),
                aspect=aspect,
                version=version,
                change=difference.kind,
                path=path_text(difference.path),
                before=difference.before,
                after=difference.after,
                column=column_in(difference.path),
                **author._asdict(),
            )
            found.append((sort_times[aspect], change))
        previous[aspect] = value
    found.sort(key=lambda entry: (entry[0], entry[1].version), reverse=True)
    return [change for _, change in found]


def _stamps(system: Json, value: Json) -> list[Json]:
    """Lists a version's audit stamps, the most reliable first."""
    own = (*pluck(value, "lastModified", dict), *pluck(value, "auditStamp", dict))
    return [*pluck(system, "aspectModified", dict), *own]


def _author(system: Json, stamps: list[Json]) -> _Author:
    def first(*texts: str) -> str | None:
        return next((text for text in texts if text not in _PLACEHOLDERS), None)

    loaded_by = pluck(system, f"properties.{LOADED_BY}")
    loaded_at = first(*pluck(system, f"properties.{LOADED_AT}")) or ""
    return _Author(
        run_id=first(*pluck(system, "runId"), *loaded_by),
        pipeline=first(*pluck(system, "pipelineName")),
        actor=first(*(actor for stamp in stamps for actor in pluck(stamp, "actor"))),
        loaded_time=entities.to_time(int(loaded_at)) if loaded_at.isdecimal() else None,
        loaded_run_id=first(*loaded_by),
    )


def _version_changes(old: Json | None, new: Json, column: str | None) -> list[FieldChange]:
    """Lists what one version changed, with the changes to audit stamps last."""
    if old is None and column is None:
        return [FieldChange("created", ())]
    found = sorted(differences(old or {}, new), key=lambda d: bool(STAMPS & set(d.path)))
    if column is None:
        return found or [FieldChange("changed", (), old, new)]
    return [d for d in found if (column_in(d.path) or "").casefold() == column.casefold()]
