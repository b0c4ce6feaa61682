"""Reads an entity's outgoing links, and pages of its incoming links."""

from collections import defaultdict
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, entities
from metadata_assets.catalog.tables import TEXTS, id_of, json_list

PER_PAGE = 60

# A stored entity's page shows these kinds of link in other sections.
_SHOWN_ELSEWHERE = ("run of", "column of", "sibling")
_SHARED_BY_SIBLINGS = ("owner", "tag", "term", "domain")


class LinkPage(NamedTuple):
    total: int
    page: int
    pages: int
    urns: list[str]


def is_target(db: Connection, urn: str) -> bool:
    sql = f"SELECT 1 FROM {cached.LINKS.source(db)} WHERE target = ? LIMIT 1"
    return bool(db.execute(sql, [id_of(urn)]).fetchall())


def outgoing(db: Connection, urn: str) -> dict[str, list[str]]:
    """Returns the URNs that this entity links to, by the kind of link."""
    rows = db.execute("SELECT kind, value, target FROM catalog_fact WHERE id = ?", [id_of(urn)])
    found = defaultdict(list)
    for kind, value in sorted({row[:2] for row in rows.fetchall() if row[2] is not None}):
        found[kind].append(value)
    return dict(found)


def of_siblings(db: Connection, urn: str, own: dict[str, list[str]]) -> dict[str, dict[str, str]]:
    """Returns the owners, tags, terms and domains that only a sibling has, with that sibling."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in _SHARED_BY_SIBLINGS}
    for sibling in entities.siblings(db, [urn]).get(urn, ()):
        theirs = outgoing(db, sibling)
        for kind, labels in found.items():
            labels |= {it: sibling for it in theirs.get(kind, ()) if it not in own.get(kind, ())}
    return found


def parents(db: Connection, urn: str, links: dict[str, list[str]]) -> list[str]:
    """Returns the containers around an entity with these outgoing links, outermost first."""
    chain = [urn]
    while above := [parent for parent in links.get("container", ()) if parent not in chain]:
        chain.insert(0, above[0])
        links = outgoing(db, above[0])
    return chain[:-1]


def incoming(
    db: Connection, urn: str, members: list[str], is_stored: bool, pages: dict[str, int]
) -> dict[str, LinkPage]:
    """Returns one page of the entities that link to this one, for each kind of link.

    The `members` that a group names are listed with the users who name the group.
    """
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE linking AS SELECT kind, urn FROM catalog_entity JOIN (
            SELECT DISTINCT id, kind FROM {cached.LINKS.source(db)}
            WHERE target = ? AND NOT ({is_stored} AND kind IN {_SHOWN_ELSEWHERE!r})
                AND (kind <> 'replacement' OR id IN {cached.deprecated(db)})
        ) USING (id) WHERE id NOT IN {cached.removed(db)}""",
        [id_of(urn)],
    )
    if members:
        db.execute(
            f"INSERT INTO linking SELECT 'group', * FROM {TEXTS} EXCEPT FROM linking",
            [json_list(members)],
        )
    found = {}
    for kind, total in db.execute("SELECT kind, count(*) FROM linking GROUP BY ALL").fetchall():
        last = -(-total // PER_PAGE)
        page = min(pages.get(kind, 1), last)
        rows = db.execute(
            "SELECT urn FROM linking WHERE kind = ? ORDER BY urn LIMIT ? OFFSET ?",
            [kind, PER_PAGE, (page - 1) * PER_PAGE],
        )
        found[kind] = LinkPage(total, page, last, [other for (other,) in rows.fetchall()])
    return dict(sorted(found.items(), key=lambda item: (item[0].startswith("column"), item[0])))
