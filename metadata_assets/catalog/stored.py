"""Aspects as they were written, in bulk. Each call opens and closes the file itself."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from metadata_assets.catalog import index
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.tables import IDS, ROWS, TEXTS, from_stored, id_of, json_list
from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Key, Proposal, entity_key

URNS_PER_PAGE = 50_000
_EXPORT_START = b'[\n{"entityType":'
_ENTITIES_PER_EXPORT = 2_000


def lookup(file: CatalogFile, keys: Collection[Key]) -> list[Proposal]:
    """Reads the current value of each stored key, or all its timeseries events, oldest first.

    Each call scans the file, so ask for 10,000 or so at a time.
    """
    versioned = [key for key in keys if key[1] not in aspects.TIMESERIES]
    timeseries = [(id_of(urn), aspect) for urn, aspect in keys if aspect in aspects.TIMESERIES]
    with file.reading() as db:
        rows = db.execute(
            "SELECT urn, aspect_name, metadata, system_metadata, version FROM metadata_aspect_v2 "
            f"WHERE rowid IN {IDS} "
            "UNION ALL SELECT urn, aspect, metadata, system_metadata, time FROM catalog_event "
            f"SEMI JOIN {ROWS} ON id = r[1]::BIGINT AND aspect = r[2] ORDER BY 5",
            [json_list(index.current_rows(db, versioned)), json_list(timeseries)],
        ).fetchall()
    return list(map(_proposal, rows))


def urns(file: CatalogFile) -> Iterator[str]:
    """Lists every entity in URN order, soft-deleted ones too. The file is free between pages."""
    for page in _pages(file, URNS_PER_PAGE):
        yield from page


def sizes(file: CatalogFile, urns: Collection[str]) -> list[tuple[Key, int]]:
    """Lists each versioned aspect of these entities with its size. A key aspect that was never
    written has the size 0."""
    with file.reading() as db:
        if not (known := index.known(db, urns)):  # That spares a scan of the aspect table.
            return []
        rows = db.execute(
            "SELECT urn, aspect_name, strlen(metadata) FROM metadata_aspect_v2 "
            f"WHERE version = 0 AND urn IN {TEXTS} AND aspect_name NOT IN {TEXTS}",
            [json_list(known), json_list(aspects.TIMESERIES)],
        ).fetchall()
    found = dict.fromkeys(map(entity_key, known), 0)
    return list((found | {(urn, aspect): size for urn, aspect, size in rows}).items())


def referrers(file: CatalogFile, urn: str, limit: int) -> list[str]:
    """Lists at most `limit` of the entities that link to this one."""
    with file.reading() as db:
        rows = db.execute(
            "SELECT urn FROM catalog_entity "
            "WHERE id IN (SELECT id FROM catalog_fact WHERE target = ?) LIMIT ?",
            [id_of(urn), limit],
        ).fetchall()
    return [name for (name,) in rows]


def downstreams(file: CatalogFile, urns: Collection[str], limit: int) -> list[str]:
    """Lists at most `limit` of the entities and jobs that a link from one of these leads to."""
    with file.reading() as db:
        rows = db.execute(
            "SELECT DISTINCT coalesce(via, downstream) FROM catalog_lineage "
            f"WHERE upstream_id IN {IDS} LIMIT ?",
            [json_list(map(id_of, urns)), limit],
        ).fetchall()
    return [name for (name,) in rows]


def proposals(file: CatalogFile, *, all_versions: bool = False) -> Iterator[Proposal]:
    """Reads every current aspect and event, or every version oldest first, entity by entity.

    Definitions come before the values that need them, so a server takes them in this order.
    """
    conditions = [f"type IN {tier!r}" for tier in aspects.PREREQUISITES]
    for condition in (*conditions, f"type NOT IN {aspects.DEFINITION_TYPES!r}"):
        for page in _pages(file, _ENTITIES_PER_EXPORT, condition):
            with file.reading() as db:
                rows = db.execute(
                    "SELECT urn, aspect_name, metadata, system_metadata, version "
                    f"FROM metadata_aspect_v2 WHERE urn IN {TEXTS} AND (version > 0) = ? "
                    f"AND aspect_name NOT IN {TEXTS} "
                    "UNION ALL SELECT urn, aspect, metadata, system_metadata, time "
                    f"FROM catalog_event WHERE urn IN {TEXTS} ORDER BY 1, 2, 5",
                    [json_list(page), all_versions, json_list(aspects.TIMESERIES), json_list(page)],
                ).fetchall()
            yield from map(_proposal, rows)


def export(file: CatalogFile, target: str | os.PathLike[str], *, all_versions: bool) -> int:
    """Writes `proposals` to a file, which appears only once it is whole. Returns their number."""
    path = Path(target).expanduser().resolve()
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        _refuse_to_replace(path)
        with open(draft, "wb", opener=private.opener) as out:
            count = write_entries(proposals(file, all_versions=all_versions), out)
        draft.replace(path)
    except OSError as error:
        raise PermanentError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return count


def _refuse_to_replace(path: Path) -> None:
    """Only an earlier export may be replaced, in case the catalog was given as the target."""
    if path.is_file():
        with path.open("rb") as existing:
            if existing.read(len(_EXPORT_START)) in (b"", b"[]\n", _EXPORT_START):
                return
    if path.exists():
        raise UsageError(
            f"{path} exists and is no earlier export. Name another file to write. "
            "The catalog to read is given with --file."
        )


def write_entries(records: Iterable[Proposal], out: BinaryIO) -> int:
    count = 0
    for count, record in enumerate(records, 1):
        out.write((b"[\n" if count == 1 else b",\n") + encode_entry(record))
    out.write(b"\n]\n" if count else b"[]\n")
    return count


def _proposal(row: tuple[Any, ...]) -> Proposal:
    urn, aspect, value, system, _ = row
    return Proposal(urn, aspect, from_stored(value), system and from_stored(system))


def _pages(file: CatalogFile, size: int, condition: str = "true") -> Iterator[list[str]]:
    sql = f"SELECT urn FROM catalog_entity WHERE {condition} AND urn > ? ORDER BY urn LIMIT ?"
    after = ""
    while True:
        with file.reading() as db:
            page = [urn for (urn,) in db.execute(sql, [after, size]).fetchall()]
        if page:
            yield page
        if len(page) < size:
            return
        after = page[-1]
