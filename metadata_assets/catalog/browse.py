"""The catalog as folders: a platform or an entity type, then containers, then what they hold."""

from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, entities, names
from metadata_assets.catalog.entities import NotFound
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core.config.base import suggest
from metadata_assets.core.model.urn import PREFIX

_MAX_SUGGESTED = 2000


@dataclass(frozen=True)
class Entry:
    """One line of a listing, which is a folder or an entity."""

    path: str
    name: str
    type: str
    """An entity type, or `folder` at the top level."""
    children: int
    urn: str | None


def entries(db: Connection, path: str = "/", include_removed: bool = False) -> list[Entry]:
    """Lists what is at a path, or inside the entity with this URN. A leaf lists itself."""
    path = names.clean_input(path)
    _create_tree(db, include_removed)
    if path.startswith(PREFIX):
        [about] = entities.summaries(db, [entities.resolve(db, path)]).values()
        leaf = Entry(path, about.name, about.type, 0, path)
        return _children(db, [leaf], None) or [leaf]
    sql = "SELECT folder, count(*) FROM tree WHERE parent IS NULL GROUP BY ALL ORDER BY 1"
    level = [
        Entry(f"/{_path_segment(f)}", f, "folder", n, None) for f, n in db.execute(sql).fetchall()
    ]
    chosen: list[Entry] = []
    for step in filter(None, path.split("/")):
        chosen = _choose(level, step.strip(), path)
        level = _children(db, chosen, chosen[0].path)
    return level or chosen


def _create_tree(db: Connection, include_removed: bool) -> None:
    """Makes the temporary table `tree`, with each entity's folder and parent.

    An entity has no parent if its container is missing or hidden, or if they form a cycle.
    """
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE tree AS
        WITH RECURSIVE shown AS (
            FROM {cached.listed(db)} WHERE {include_removed} OR NOT is_removed
        ), link AS (
            SELECT DISTINCT id, target AS parent FROM catalog_fact
            WHERE kind = 'container' AND target IN (SELECT id FROM shown)
        ), above AS (
            FROM link WHERE id IN (SELECT parent FROM link)
            UNION SELECT above.id, link.parent FROM above JOIN link ON link.id = above.parent
        ), acyclic AS (FROM link WHERE id NOT IN (SELECT id FROM above WHERE id = parent))
        SELECT id, urn, coalesce(platform, type) AS folder, parent
        FROM shown LEFT JOIN acyclic USING (id)"""
    )


def _choose(level: list[Entry], step: str, path: str) -> list[Entry]:
    """Returns all entries with this name, such as one database in two environments."""
    for spelling in (str, str.casefold):
        if chosen := [
            entry for entry in level if spelling(_path_segment(entry.name)) == spelling(step)
        ]:
            return chosen
    choices = [_path_segment(entry.name) for entry in level[:_MAX_SUGGESTED]]
    hint = suggest(step, choices) if choices else "What comes before it holds nothing."
    raise NotFound(f"There is no `{step}` in the path {path}. {hint[:500]}")


def _children(db: Connection, parents: list[Entry], path: str | None) -> list[Entry]:
    """Lists what the parents hold. Without the parents' `path`, an entry's path is its URN."""
    ids = [id_of(parent.urn) for parent in parents if parent.urn]
    where = f"parent IN {IDS}" if ids else "parent IS NULL AND folder = ?"
    rows: list[tuple[Any, ...]] = db.execute(
        "SELECT DISTINCT urn, (SELECT count(*) FROM tree child WHERE child.parent = tree.id) "
        f"FROM tree WHERE {where}",
        [json_list(ids) if ids else parents[0].name],
    ).fetchall()
    about = entities.summaries(db, (urn for urn, _ in rows))
    found = []
    for urn, count in rows:
        own_path = f"{path}/{_path_segment(about[urn].name)}" if path else urn
        found.append(Entry(own_path, about[urn].name, about[urn].type, count, urn))
    return sorted(found, key=lambda entry: (not entry.children, entry.name.casefold(), entry.urn))


def _path_segment(name: str) -> str:
    return name.strip().replace("%", "%25").replace("/", "%2F")
