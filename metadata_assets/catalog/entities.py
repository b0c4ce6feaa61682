"""Finds an entity, and reads its summary, its aspects and its links."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, names
from metadata_assets.catalog.tables import IDS, id_of, json_list, parsed
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.lineage import split_field
from metadata_assets.core.model.urn import PREFIX

_CANDIDATES_SHOWN = 10
_EPOCH = datetime.fromtimestamp(0, UTC)


class NotFound(UsageError):
    """The catalog has no such entity, column or path."""


@dataclass(frozen=True)
class Summary:
    """What a listing shows of one entity."""

    urn: str
    name: str
    type: str
    subtype: str | None
    platform: str | None
    env: str | None
    description: str | None
    """The first 500 characters."""
    removed: bool
    deprecated: bool
    table: str | None
    """For a column, the name of the entity that has it."""


def summaries(db: Connection, urns: Iterable[str]) -> dict[str, Summary]:
    """Returns each entity's summary. For one that is not stored, it is made from the URN."""
    if not (asked := dict.fromkeys(urns)):
        return {}
    tables = {urn: column.urn for urn in asked if (column := split_field(urn))}
    facts = _summary_facts(db, {*asked, *tables.values()})
    table_names = {urn: _name(table, facts[table]) for urn, table in tables.items()}
    return {urn: _summary(urn, facts[urn], table_names.get(urn)) for urn in asked}


def display_names(db: Connection, urns: Iterable[str]) -> dict[str, str]:
    """Returns the names of `summaries` alone, which is quicker for thousands of entities."""
    facts = _summary_facts(db, urns, "kind = 'name'")
    return {urn: _name(urn, own) for urn, own in facts.items()}


def _summary_facts(
    db: Connection, urns: Iterable[str], condition: str = "true"
) -> dict[str, dict[str, Any]]:
    ids = {urn: id_of(urn) for urn in urns}
    facts: dict[int, dict[str, Any]] = defaultdict(dict)
    for entity, kind, value in db.execute(
        f"SELECT id, kind, value FROM {cached.SUMMARY_FACTS.source(db)} "
        f"WHERE id IN {IDS} AND {condition} "
        "ORDER BY aspect ILIKE '%editable%', aspect",  # People's edits come last, and win.
        [json_list(ids.values())],
    ).fetchall():
        facts[entity][kind] = value
    return {urn: facts[entity] for urn, entity in ids.items()}


def _name(urn: str, facts: dict[str, Any]) -> str:
    return facts.get("name") or names.describe(urn).short_name


def _summary(urn: str, facts: dict[str, Any], table: str | None) -> Summary:
    own = names.describe(urn)
    return Summary(
        urn=urn,
        name=_name(urn, facts),
        type=own.type,
        subtype=facts.get("subtype"),
        platform=own.platform or facts.get("platform"),
        env=own.env or facts.get("env"),
        description=facts.get("description"),
        removed="removed" in facts,
        deprecated="deprecated" in facts,
        table=table,
    )


def siblings(db: Connection, urns: Iterable[str]) -> dict[str, list[str]]:
    """Returns the live siblings of the entities that have any, whichever side names the other."""
    rows = db.execute(
        "WITH stated AS (SELECT id, urn, target, value FROM catalog_fact "
        "JOIN catalog_entity USING (id) WHERE kind = 'sibling' AND id <> target) "
        "SELECT urn, list(value ORDER BY value) "
        "FROM (FROM stated UNION SELECT target, value, id, urn FROM stated) "
        f"WHERE id IN {IDS} AND target NOT IN {cached.removed(db)} GROUP BY urn",
        [json_list(map(id_of, urns))],
    )
    return dict(rows.fetchall())


def owners(db: Connection, urns: Collection[str]) -> dict[str, set[str]]:
    """Returns the URNs of each entity's owners, with those of its siblings."""
    others = siblings(db, urns)
    holders = {id_of(urn): urn for urn in set(urns).union(*others.values())}
    rows = db.execute(
        "SELECT id, list(value) FROM catalog_fact "
        f"WHERE kind = 'owner' AND id IN {IDS} GROUP BY id",
        [json_list(holders)],
    )
    own = {holders[entity]: found for entity, found in rows.fetchall()}
    return {
        urn: {owner for holder in (urn, *others.get(urn, ())) for owner in own.get(holder, ())}
        for urn in urns
    }


def columns(db: Connection, urns: Iterable[str]) -> dict[str, list[str]]:
    """Returns the columns in the current schema of the entities that have one."""
    by_id = {id_of(urn): urn for urn in urns}
    rows = db.execute(
        f"SELECT id, value FROM catalog_fact WHERE kind = 'column' AND id IN {IDS}",
        [json_list(by_id)],
    ).fetchall()
    return {by_id[entity]: msgspec.json.decode(value) for entity, value in rows}


def is_known(db: Connection, urn: str) -> bool:
    """Tells whether the entity is stored, or at least named in another's lineage."""
    found = db.execute(
        "SELECT 1 FROM catalog_entity WHERE id = $id UNION ALL "
        "SELECT 1 FROM catalog_lineage WHERE upstream_id = $id OR downstream_id = $id LIMIT 1",
        {"id": id_of(urn)},
    )
    return bool(found.fetchall())


def resolve(db: Connection, entity: str) -> str:
    """Finds the URN of an entity given by its URN, or by a name that only it has."""
    entity = names.clean_input(entity)
    if entity.startswith(PREFIX):
        if not is_known(db, entity):
            raise NotFound(f"The catalog has no entity {entity}. Look for it with search.")
        return entity
    named = db.execute(
        f"SELECT urn, is_removed FROM {cached.listed(db)} WHERE id IN "
        "(SELECT id FROM catalog_fact WHERE kind IN ('urn', 'name') "
        "AND (lower(value) = lower($name) OR ends_with(lower(value), '.' || lower($name)))) "
        "ORDER BY urn",
        {"name": entity},
    ).fetchall()
    found: list[str] = [urn for urn, removed in named if not removed] or [urn for urn, _ in named]
    if not found:
        raise NotFound(f"No entity is named `{entity}`. Look for it with search.")
    if len(found) > 1:
        shown = "".join(f"\n  {urn}" for urn in found[:_CANDIDATES_SHOWN])
        more = "\n  ..." if len(found) > _CANDIDATES_SHOWN else ""
        raise UsageError(f"{len(found)} entities are named `{entity}`. Give a URN:{shown}{more}")
    return found[0]


def values(
    db: Connection, urn: str, wanted: Collection[str] = (), as_of: datetime | None = None
) -> dict[str, Json]:
    """Returns each aspect's value, now or at an earlier time, and each timeseries' newest event."""
    until = 2**63 - 1 if as_of is None else to_millis(as_of)
    rows = db.execute(
        f"SELECT aspect_name, arg_max(metadata, version) FROM {cached.versions(db, urn)} "
        "WHERE createdon <= $until AND aspect_name NOT IN $timeseries GROUP BY ALL UNION ALL "
        "SELECT aspect, arg_max(metadata, time) FROM catalog_event "
        "WHERE id = $id AND time <= $until GROUP BY ALL ORDER BY 1",
        {"id": id_of(urn), "until": until, "timeseries": list(aspects.TIMESERIES)},
    ).fetchall()
    return {name: parsed(value) for name, value in rows if not wanted or name in wanted}


def events(db: Connection, urn: str, aspect: str, limit: int) -> list[Json]:
    """Returns an entity's newest events of one timeseries, newest first."""
    rows = db.execute(
        "SELECT metadata FROM catalog_event WHERE id = ? AND aspect = ? "
        "ORDER BY time DESC, rowid DESC LIMIT ?",
        [id_of(urn), aspect, limit],
    ).fetchall()
    return [parsed(value) for (value,) in rows]


def to_millis(time: datetime) -> int:
    """Converts a time to milliseconds. A time without a zone is UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def to_time(millis: Any) -> datetime | None:
    """Converts milliseconds to a time, or to None unless they fall in the years 1 to 9999."""
    try:
        return _EPOCH + timedelta(milliseconds=millis)
    except (TypeError, OverflowError):
        return None


def time_text(time: Any) -> str:
    """Formats a time or its milliseconds. Anything else gives an empty text."""
    time = time if isinstance(time, datetime) else to_time(time)
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else ""
