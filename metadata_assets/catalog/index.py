"""Keeps the derived tables in step with the aspects."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import derive, names, tables
from metadata_assets.catalog.tables import IDS, ROWS, TEXTS, id_of, json_list
from metadata_assets.core.model import aspects, lineage
from metadata_assets.core.model.aspects import EVENT_KEY
from metadata_assets.core.model.proposal import Key

_REBUILD_ROWS = 20_000

_Row = tuple[Any, ...]


class Derived(msgspec.Struct, gc=False):
    """The rows that one URN or one aspect gives to each of the derived tables."""

    entities: Sequence[_Row] = ()
    aspects: Sequence[_Row] = ()
    facts: Sequence[_Row] = ()
    lineage: Sequence[_Row] = ()


def known(db: Connection, urns: Iterable[str]) -> set[str]:
    """Returns the URNs among these that the catalog has."""
    by_id = {id_of(urn): urn for urn in urns}
    found = db.execute(f"SELECT id FROM catalog_entity WHERE id IN {IDS}", [json_list(by_id)])
    return {by_id[entity] for (entity,) in found.fetchall()}


def current_rows(db: Connection, keys: Collection[Key]) -> dict[int, int]:
    """Finds the rowid of each key's current value, with the key's last version.

    The aspect table is slow to scan, so only keys that it has are sought, and no value is read.
    """
    ids = json_list({id_of(urn) for urn, _ in keys})
    present = set(db.execute(f"FROM catalog_aspect WHERE id IN {IDS}", [ids]).fetchall())
    if not (stored := [(urn, aspect) for urn, aspect in keys if (id_of(urn), aspect) in present]):
        return {}
    found = db.execute(
        "SELECT max(rowid) FILTER (version = 0), max(version) "
        f"FROM metadata_aspect_v2 SEMI JOIN {ROWS} ON urn = r[1] AND aspect_name = r[2] "
        "GROUP BY urn, aspect_name",
        [json_list(stored)],
    )
    return dict(found.fetchall())


def of_entity(urn: str) -> Derived:
    entity, (kind, _, platform, env) = id_of(urn), names.describe(urn)
    facts = _fact_rows(entity, "", derive.urn_facts(urn))
    return Derived(entities=[(entity, urn, kind, platform, env)], facts=facts)


def of_aspect(urn: str, aspect: str, value: Any) -> Derived:
    entity = id_of(urn)
    rows = Derived(aspects=((entity, aspect),))
    if derive.is_indexed(aspect) and type(value) is dict:
        rows.facts = _fact_rows(entity, aspect, derive.facts(urn, aspect, value))
        rows.lineage = [
            (entity, aspect, id_of(up), id_of(down), up, down, via, columns and json_list(columns))
            for up, down, via, columns in lineage.links(urn, aspect, value)
        ]
    return rows


def _fact_rows(entity: int, aspect: str, facts: Iterable[derive.Fact]) -> list[_Row]:
    return [
        (entity, aspect, kind, value, id_of(value) if is_link else None, words)
        for kind, value, words, is_link in facts
    ]


def add(db: Connection, derived: Sequence[Derived]) -> None:
    tables.insert(db, "catalog_entity", [row for it in derived for row in it.entities])
    tables.insert(db, "catalog_aspect", [row for it in derived for row in it.aspects])
    tables.insert(db, "catalog_fact", [row for it in derived for row in it.facts])
    tables.insert(db, "catalog_lineage", [row for it in derived for row in it.lineage])


def forget_aspects(db: Connection, keys: Iterable[Key]) -> None:
    if rows := [(id_of(urn), aspect) for urn, aspect in keys]:
        for table in ("catalog_aspect", "catalog_fact", "catalog_lineage"):
            db.execute(
                f"DELETE FROM {table} USING {ROWS} WHERE id = r[1]::BIGINT AND aspect = r[2]",
                [json_list(rows)],
            )


def forget_entities(db: Connection, urns: Collection[str]) -> None:
    for table in tables.DERIVED:
        tables.delete(db, table, "id", map(id_of, urns))


def forget_emptied(db: Connection, urns: Collection[str]) -> None:
    """Removes those of the entities that have no aspect or event left."""
    if urns:
        left = db.execute(
            f"SELECT id FROM catalog_aspect WHERE id IN {IDS} "
            f"UNION SELECT id FROM catalog_event WHERE id IN {IDS}",
            [json_list(map(id_of, urns))] * 2,
        ).fetchall()
        ids = {entity for (entity,) in left}
        forget_entities(db, [urn for urn in urns if id_of(urn) not in ids])


def event_id(urn: str, aspect: str, event: aspects.Json) -> int:
    """Hashes the fields that identify an event on a server, so that a resent event overwrites.

    It is stored, and so is part of the file's format.
    """
    return id_of(json.dumps([urn, aspect, *map(event.get, EVENT_KEY)], sort_keys=True))


def rebuild(db: Connection, *, temporary: bool = False) -> None:
    """Derives everything again from the stored aspects, a slice at a time.

    Temporary tables hide the file's own for as long as the connection lasts.
    """
    # DuckDB would merge the row groups of the aspects too, which doubles the file's size.
    db.execute("SET max_vacuum_tasks = 0").fetchall()
    for name, columns in tables.DERIVED.items():
        db.execute(f"CREATE OR REPLACE {'TEMP' * temporary} TABLE {name} ({columns})")
    _import_official_events(db)
    [(last,)] = db.execute("SELECT coalesce(max(rowid), -1) FROM metadata_aspect_v2").fetchall()
    for start in range(0, last + 1, _REBUILD_ROWS):
        rows = db.execute(
            "SELECT urn, aspect_name, metadata FROM metadata_aspect_v2 "
            "WHERE rowid >= ? AND rowid < ? AND version = 0",
            [start, start + _REBUILD_ROWS],
        ).fetchall()
        urns = dict.fromkeys(urn for urn, _, _ in rows)
        seen = known(db, urns)
        entities = [of_entity(urn) for urn in urns if urn not in seen]
        values = [of_aspect(urn, name, aspects.loads(text.encode())) for urn, name, text in rows]
        add(db, entities + values)
    only_events = "SELECT DISTINCT urn FROM catalog_event ANTI JOIN catalog_entity USING (id)"
    add(db, [of_entity(urn) for (urn,) in db.execute(only_events).fetchall()])


def _import_official_events(db: Connection) -> None:
    """Copies into `catalog_event` the timeseries that the official client stored as versions."""
    rows = db.execute(
        "SELECT urn, aspect_name, metadata, system_metadata FROM metadata_aspect_v2 "
        f"WHERE aspect_name IN {TEXTS} AND version > 0 ORDER BY version",
        [json_list(aspects.TIMESERIES)],
    ).fetchall()
    events = {}
    for urn, aspect, text, system in rows:
        event = tables.parsed(text)
        key = event_id(urn, aspect, event)
        time = event.get("timestampMillis")
        events[key] = tables.EventRow(id_of(urn), key, urn, aspect, time, text, system)
    present = db.execute(
        f"SELECT event_id FROM catalog_event WHERE event_id IN {IDS}", [json_list(events)]
    )
    for (key,) in present.fetchall():
        del events[key]
    tables.insert(db, "catalog_event", list(events.values()))
