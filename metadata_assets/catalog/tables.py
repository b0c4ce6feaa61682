"""What the file holds, and how rows get in and out in bulk."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.core.model import aspects

FORMAT = 1
"""Goes up when an older release could no longer write the file safely."""
INDEX_FORMAT = 4
"""Goes up when the derived tables change. They are then built again from the aspects."""

# The first two are the official Lite's. Version 0 is current, and 1 to N are every value so far.
STORED = {
    "metadata_aspect_v2": "urn VARCHAR, aspect_name VARCHAR, version BIGINT, metadata JSON, "
    "system_metadata JSON, createdon BIGINT",
    "metadata_edge_v2": "src_id VARCHAR, relnship VARCHAR, dst_id VARCHAR, dst_label VARCHAR",
    "catalog_event": "id BIGINT, event_id BIGINT, urn VARCHAR, aspect VARCHAR, time BIGINT, "
    "metadata JSON, system_metadata JSON",
    "catalog_setting": "name VARCHAR, value VARCHAR",
}

# In a version's system metadata, under `properties`: when it was stored here, and by which run.
LOADED_AT, LOADED_BY = "catalogLoadedAt", "catalogLoadedByRun"

# Each row belongs to the entity `id`, and to the aspect that it was derived from.
DERIVED = {
    "catalog_entity": "id BIGINT, urn VARCHAR, type VARCHAR, platform VARCHAR, env VARCHAR",
    "catalog_aspect": "id BIGINT, aspect VARCHAR",
    "catalog_fact": "id BIGINT, aspect VARCHAR, kind VARCHAR, value VARCHAR, target BIGINT, "
    "words VARCHAR",
    "catalog_lineage": "id BIGINT, aspect VARCHAR, upstream_id BIGINT, downstream_id BIGINT, "
    "upstream VARCHAR, downstream VARCHAR, via VARCHAR, columns VARCHAR",
}

# Subqueries that take a list as one JSON string. DuckDB converts a Python list value by value,
# which is many times slower.
IDS = """(SELECT unnest(from_json(?, '["BIGINT"]')))"""
TEXTS = """(SELECT unnest(from_json(?, '["VARCHAR"]')))"""
ROWS = """(SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS r)"""


class EventRow(NamedTuple):
    """A row of `catalog_event`."""

    id: int
    event_id: int
    urn: str
    aspect: str
    time: int | None
    metadata: str
    system_metadata: str | None


def json_list(values: Iterable[Any]) -> str:
    """Builds the parameter for `IDS`, `TEXTS` or `ROWS`."""
    return msgspec.json.encode(list(values)).decode()


@lru_cache(maxsize=16384)
def id_of(text: str) -> int:
    """Hashes a URN to 64 bits. No table has an index, and integers scan far quicker."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def insert(db: Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Inserts the rows through a DataFrame, whose strings DuckDB reads in place."""
    if not rows:
        return
    import pandas  # Slow to load, and readers do not need it.

    types = dict(column.split() for column in (STORED | DERIVED)[table].split(", "))
    frame = pandas.DataFrame(rows, columns=list(types), dtype=object)
    # DuckDB would choose an integer's width from a sample.
    integers = {name: "Int64" for name, kind in types.items() if kind == "BIGINT"}
    db.from_df(frame.astype(integers)).insert_into(table)


def delete(db: Connection, table: str, column: str, ids: Iterable[int]) -> None:
    if chosen := list(ids):
        db.execute(f"DELETE FROM {table} WHERE {column} IN {IDS}", [json_list(chosen)])


# A server stores half of a surrogate pair, and DuckDB's JSON type refuses it. We store it as
# the noncharacter U+FDD0 followed by its four hex digits, and undo that when reading. A real U+FDD0
# is stored in the same way.
MARK = "\\ufdd0"
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u([dD][89a-fA-F]..|fdd0)|\\.")
_MARKED = re.compile(r"\\ufdd0([dD][89a-fA-F][0-9a-fA-F]{2}|fdd0)|\\.")


def to_stored(raw: bytes) -> str:
    text = raw.decode()
    if "\\u" in text:
        return _ESCAPE.sub(lambda found: rf"\ufdd0{found[1]}" if found[1] else found[0], text)
    return text


def from_stored(text: str) -> bytes:
    if MARK in text:
        text = _MARKED.sub(lambda found: rf"\u{found[1]}" if found[1] else found[0], text)
    return text.encode()


def parsed(text: str) -> Any:
    return aspects.loads(from_stored(text))
