"""Aspects as they were written, in bulk. Each call takes its own turn on the file."""

from collections.abc import Collection, Iterator

from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.tables import ROWS, TEXTS, from_stored, id_of, packed
from metadata_assets.model.proposal import Key, Proposal

URNS_PER_PAGE = 50_000
_ENTITIES_PER_EXPORT = 2_000


def current_values(file: CatalogFile, keys: Collection[Key]) -> dict[Key, bytes]:
    """The current value of each of these keys that is stored. Ask for 10,000 or so at a time."""
    with file.reading() as db:
        rows = db.execute(
            f"SELECT urn, aspect_name, metadata FROM metadata_aspect_v2 SEMI JOIN {ROWS} "
            "ON urn = r[1] AND aspect_name = r[2] WHERE version = 0",
            [packed(keys)],
        ).fetchall()
    return {(urn, aspect): from_stored(value) for urn, aspect, value in rows}


def events(file: CatalogFile, keys: Collection[Key]) -> dict[Key, list[bytes]]:
    """The timeseries events of each of these keys that has any, oldest first."""
    with file.reading() as db:
        rows = db.execute(
            f"SELECT urn, aspect, metadata FROM catalog_event SEMI JOIN {ROWS} "
            "ON id = r[1]::BIGINT AND aspect = r[2] ORDER BY time, event_id",
            [packed((id_of(urn), aspect) for urn, aspect in keys)],
        ).fetchall()
    found: dict[Key, list[bytes]] = {}
    for urn, aspect, value in rows:
        found.setdefault((urn, aspect), []).append(from_stored(value))
    return found


def urns(file: CatalogFile) -> Iterator[str]:
    """Every entity in URN order, soft-deleted ones too. The file is free between pages."""
    for page in _pages(file, URNS_PER_PAGE):
        yield from page


def proposals(file: CatalogFile, *, all_versions: bool = False) -> Iterator[Proposal]:
    """Every current aspect and event, or every version oldest first, entity by entity."""
    for page in _pages(file, _ENTITIES_PER_EXPORT):
        with file.reading() as db:
            rows = db.execute(
                "SELECT urn, aspect_name, metadata, system_metadata, version "
                f"FROM metadata_aspect_v2 WHERE urn IN {TEXTS} AND (version > 0) = ? "
                "UNION ALL SELECT urn, aspect, metadata, system_metadata, time "
                f"FROM catalog_event WHERE urn IN {TEXTS} ORDER BY 1, 2, 5",
                [packed(page), all_versions, packed(page)],
            ).fetchall()
        for urn, aspect, value, system, _ in rows:
            yield Proposal(urn, aspect, from_stored(value), system and from_stored(system))


def _pages(file: CatalogFile, size: int) -> Iterator[list[str]]:
    after = ""
    while True:
        with file.reading() as db:
            sql = "SELECT urn FROM catalog_entity WHERE urn > ? ORDER BY urn LIMIT ?"
            page = [urn for (urn,) in db.execute(sql, [after, size]).fetchall()]
        if not page:
            return
        yield page
        after = page[-1]
