"""The catalog from Python."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from metadata_assets.catalog import (
    DEFAULT_FILE,
    Direction,
    browse,
    entities,
    history,
    impact,
    index,
    lineage,
    search,
    stored,
)
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.core.model.impact import Dependent

if TYPE_CHECKING:
    from pandas import DataFrame


class Catalog:
    """A local catalog, as the sink `datahub-lite` writes it.

    The file is open only during a call, so runs can write to it meanwhile. An `entity` is a URN,
    or a name that only one entity has.
    """

    def __init__(self, file: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self._file = CatalogFile.at(file)

    def __repr__(self) -> str:
        return f"Catalog({str(self._file.path)!r})"

    def search(
        self,
        query: str = "",
        *,
        type: str | None = None,
        platform: str | None = None,
        env: str | None = None,
        tag: str | Sequence[str] | None = None,
        term: str | Sequence[str] | None = None,
        domain: str | Sequence[str] | None = None,
        owner: str | Sequence[str] | None = None,
        container: str | Sequence[str] | None = None,
        include_removed: bool = False,
        limit: int | None = 20,
    ) -> "DataFrame":
        """Finds the entities that match every word, best first. No words match everything.

        A tag, term, domain, owner or container is given by its URN or its name. Of a list, an
        entity must have each.
        """
        links = search.link_filters(tag, term, domain, owner, container)
        wanted = search.Query(query, type, platform, env, include_removed, links)
        with self._file.reading() as db:
            return _frame(search.Hit, search.search(db, wanted, limit).hits)

    def get(
        self, entity: str, *, aspects: str | Sequence[str] = (), as_of: datetime | None = None
    ) -> dict[str, Any]:
        """Returns the URN and each aspect's value by name. A timeseries gives its newest event."""
        with self._file.reading() as db:
            urn = entities.resolve(db, entity)
            return {"urn": urn, **entities.values(db, urn, _names(aspects), as_of)}

    def ls(self, path: str = "/", *, include_removed: bool = False) -> "DataFrame":
        """Lists what is at a path such as `/mysql/shop`, or in the container with this URN."""
        with self._file.reading() as db:
            return _frame(browse.Entry, browse.entries(db, path, include_removed))

    def lineage(
        self,
        entity: str,
        *,
        direction: Direction = "both",
        depth: int | None = 3,
        column: str | None = None,
        include_removed: bool = False,
    ) -> "DataFrame":
        """Lists the edges within `depth` hops of the entity or of one column, nearest first."""
        with self._file.reading() as db:
            urn = entities.resolve(db, entity)
            edges = lineage.walk(db, urn, direction, depth, column, include_removed)
            return _frame(lineage.Edge, edges)

    def impact(self, entity: str, *, column: str | Sequence[str] = ()) -> "DataFrame":
        """Lists all that depends on the entity, or on one or several of its columns."""
        with self._file.reading() as db:
            urn = entities.resolve(db, entity)
            return _frame(Dependent, impact.all_dependents(db, urn, _names(column)))

    def history(
        self, entity: str, *, aspects: str | Sequence[str] = (), column: str | None = None
    ) -> "DataFrame":
        """Lists what changed from version to version, newest first."""
        with self._file.reading() as db:
            urn = entities.resolve(db, entity)
            return _frame(history.Change, history.changes(db, urn, _names(aspects), column))

    def export(self, target: str | os.PathLike[str], *, all_versions: bool = False) -> int:
        """Writes everything in DataHub's file format. Returns the number of records."""
        return stored.export(self._file, target, all_versions=all_versions)

    def reindex(self) -> None:
        """Derives search and lineage again from the aspects, after they were edited with SQL."""
        with self._file.writing() as db:
            index.rebuild(db)


def _names(aspects: str | Sequence[str]) -> Sequence[str]:
    return [aspects] if isinstance(aspects, str) else aspects


def _frame(record: type, rows: Iterable[Any]) -> "DataFrame":
    import pandas

    columns = [field.name for field in dataclasses.fields(record)]
    frame = pandas.DataFrame(map(vars, rows), columns=columns, dtype=object)
    # Columns of any type stay objects, or pandas would turn their integers into floats.
    typed = [field.name for field in dataclasses.fields(record) if field.type is not Any]
    frame[typed] = frame[typed].infer_objects()
    return frame
