"""A DataHub aspect table in SQLite, holding a year of a made-up shop's metadata."""

import json
import random
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Key
from metadata_assets.demo import shop

DAYS = 365
_SEED = 7

_SCHEMA = """
CREATE TABLE metadata_aspect_v2 (
    urn TEXT NOT NULL, aspect TEXT NOT NULL, version INTEGER NOT NULL, metadata TEXT NOT NULL,
    systemmetadata TEXT, createdon TEXT NOT NULL, createdby TEXT NOT NULL, createdfor TEXT,
    PRIMARY KEY (urn, aspect, version)
);
CREATE INDEX timeIndex ON metadata_aspect_v2 (createdon);
"""


def write_table(path: Path) -> date:
    """Writes the sample table, and returns the day of its oldest row."""
    first_day = datetime.now(UTC).date() - timedelta(days=DAYS)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_SCHEMA)
        insert = "INSERT INTO metadata_aspect_v2 VALUES (?, ?, ?, ?, ?, ?, ?, NULL)"
        db.executemany(insert, _rows(datetime(*first_day.timetuple()[:3], tzinfo=UTC)))
    return first_day


def delete_entity(path: Path, urn: str) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM metadata_aspect_v2 WHERE urn = ?", [urn])


def write_orders(path: Path, *, without: str | None = None) -> None:
    """Writes the newest schema of shop.orders as a metadata file, less the column `without`.

    Each column has a line of its own, so that the tutorial's reader can delete one.
    """
    writes = shop.writes(random.Random(_SEED), DAYS)
    *_, schema = (
        aspects["schemaMetadata"]
        for _, urn, aspects in writes
        if urn == shop.ORDERS and "schemaMetadata" in aspects
    )
    columns = [json.dumps(field) for field in schema["fields"] if field["fieldPath"] != without]
    record = {
        "entityType": "dataset",
        "entityUrn": shop.ORDERS,
        "changeType": "UPSERT",
        "aspectName": "schemaMetadata",
        "aspect": {"json": schema | {"fields": ["COLUMNS"]}},
    }
    text = json.dumps([record], indent=1).replace('"COLUMNS"', ",\n     ".join(columns))
    path.write_text(f"{text}\n")


def _rows(start: datetime) -> Iterator[tuple[object, ...]]:
    """Yields rows as a server stores them: the newest is version 0, and older ones count from 1."""
    versions: defaultdict[Key, list[tuple[int, Json]]] = defaultdict(list)
    for day, urn, aspects in shop.writes(random.Random(_SEED), DAYS):
        for aspect, value in aspects.items():
            versions[urn, aspect].append((day, value))
    for (urn, aspect), history in versions.items():
        for number, (day, value) in enumerate(history, 1):
            moment = start + timedelta(days=day, hours=2, seconds=len(urn))
            system = {
                "lastObserved": int(moment.timestamp() * 1000),
                "runId": f"nightly-{moment:%Y-%m-%d}",
                "version": str(number),
            }
            version = 0 if number == len(history) else number
            stamp = f"{moment:%Y-%m-%d %H:%M:%S.%f}"
            yield urn, aspect, version, json.dumps(value), json.dumps(system), stamp, shop.INGESTION
