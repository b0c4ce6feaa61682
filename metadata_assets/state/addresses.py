"""The addresses under which a pipeline's state is kept, and how it is carried to others."""

from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.state import tables
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.notes import CLAIM, scoped
from metadata_assets.state.store import StateStore


class StoredRoute(NamedTuple):
    """A route that has checkpoints or dead letters."""

    digest: str
    stream: str
    target: str
    source: str | None
    """Only a checkpoint names it, so this is None for a route that has none."""
    dead_letters: int


@dataclass(frozen=True)
class Addresses:
    """Where both the old and the new address have a row, a move keeps that of the new one."""

    store: StateStore
    pipeline: str

    def routes(self) -> list[StoredRoute]:
        c, letters = tables.checkpoints.c, tables.dead_letters.c
        saved = sa.select(c.route, c.stream, c.target, c.source).filter_by(pipeline=self.pipeline)
        sources = {tuple(row[:3]): row.source for row in self.store.rows(saved.distinct())}
        names = (letters.route, letters.stream, letters.target)
        counted = sa.select(*names, sa.func.count()).where(letters.pipeline == self.pipeline)
        counts = {tuple(row[:3]): row[3] for row in self.store.rows(counted.group_by(*names))}
        return [
            StoredRoute(key[0], key[1], key[2], sources.get(key), counts.get(key, 0))
            for key in sorted({*sources, *counts})
        ]

    def targets(self) -> set[str]:
        """Lists the targets that have an inventory, or changes to undo."""
        return {
            row.target
            for table in (tables.inventories, tables.changing_runs)
            for row in self.store.rows(sa.select(table.c.target).filter_by(pipeline=self.pipeline))
        }

    def move_route(self, digest: str, to: Route) -> None:
        if digest == to.digest:
            return
        self._move(tables.checkpoints, "route", digest, to.digest, "name")
        self._move(tables.dead_letters, "route", digest, to.digest, "id")
        self._move(tables.pending, "route", digest, to.digest, "seq")
        self._move(tables.notes, "name", CLAIM.of(digest).name, CLAIM.of(to.digest).name)
        checkpoints, letters = tables.checkpoints, tables.dead_letters
        named = checkpoints.update().values(source=to.source, target=to.target)
        self.store.change(named.where(to.rows_of(checkpoints)))
        self.store.change(letters.update().values(target=to.target).where(to.rows_of(letters)))

    def move_scope(self, old: str, new: str) -> None:
        """Carries the runs' reports, and the scoped notes."""
        if old == new:
            return
        steps, name, ending = tables.steps, tables.notes.c.name, scoped("", old)
        self.store.change(
            steps.update().filter_by(pipeline=self.pipeline, scope=old).values(scope=new)
        )
        names = sa.select(name).filter_by(pipeline=self.pipeline)
        for (found,) in self.store.rows(names.where(name.endswith(ending, autoescape=True))):
            self._move(tables.notes, "name", found, scoped(found.removesuffix(ending), new))

    def move_target(self, old: str, new: str) -> None:
        """Carries the inventory, the changes to undo, and the claim."""
        if old == new:
            return
        query = sa.select(tables.inventories.c.id).filter_by(pipeline=self.pipeline)
        old_id, new_id = (self.store.scalar(query.filter_by(target=it)) for it in (old, new))
        if old_id is not None and new_id is not None:
            for table in (tables.written_keys, tables.supplied_elements):
                self._move(table, "inventory", old_id, new_id, "urn", "aspect")
        self._move(tables.inventories, "target", old, new)
        self._move(tables.changing_runs, "target", old, new, "run_id")
        self._move(tables.notes, "name", CLAIM.of(old).name, CLAIM.of(new).name)

    def _move(self, table: sa.Table, column: str, old: object, new: object, *key: str) -> None:
        """Changes one column. `key` names the other columns that tell the rows apart."""
        there, ours = table.alias(), [table.c[column] == old]
        if "pipeline" in table.c:
            ours.append(table.c.pipeline == self.pipeline)
            key = (*key, "pipeline")
        same = (there.c[name] == table.c[name] for name in key)
        is_taken = sa.exists().where(there.c[column] == new, *same).correlate(table)
        self.store.change(table.delete().where(*ours, is_taken))
        self.store.change(table.update().where(*ours).values({column: new}))
