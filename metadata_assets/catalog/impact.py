"""What depends on an entity or on its columns, by the catalog's lineage."""

import csv
import io
import math
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, entities, lineage, names
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core import printable
from metadata_assets.core.model import impact
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.impact import Dependent, Description, Impact
from metadata_assets.core.model.lineage import ColumnLink, Link

_COLUMN_LINKS = msgspec.json.Decoder(list[ColumnLink])
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class CatalogGraph:
    """An open catalog as an `impact.Graph`."""

    db: Connection
    with_columns: bool = True
    """A walk from a whole entity is quicker without the links' columns."""

    def links_from(self, urns: Collection[str]) -> Iterator[Link]:
        removed = cached.removed(self.db)
        pairs = "columns" if self.with_columns else "NULL"
        # `id` is the entity that states the link, which is the job where there is a `via`.
        rows = self.db.execute(
            f"SELECT DISTINCT upstream, downstream, via, {pairs} "
            "FROM catalog_lineage WHERE rowid IN ("
            f"SELECT rowid FROM catalog_lineage WHERE upstream_id IN {IDS} UNION ALL "
            f"SELECT rowid FROM catalog_lineage WHERE id IN {IDS} AND via IS NOT NULL) "
            f"AND downstream_id NOT IN {removed} AND (via IS NULL OR id NOT IN {removed})",
            [json_list(map(id_of, urns))] * 2,
        ).fetchall()
        for upstream, downstream, via, columns in rows:
            yield Link(upstream, downstream, via, columns and _COLUMN_LINKS.decode(columns))

    def case_sensitive(self, urns: Collection[str]) -> set[str]:
        return lineage.case_sensitive(self.db, urns)

    def describe(self, urns: Collection[str]) -> dict[str, Description]:
        owners = entities.owners(self.db, urns)
        named = entities.display_names(self.db, set(urns).union(*owners.values()))
        return {
            urn: Description(named[urn], tuple(sorted(named[it] for it in owners[urn])))
            for urn in urns
        }


def dependents(
    db: Connection,
    urn: str,
    columns: Collection[str] = (),
    *,
    limit: int = impact.LIMIT,
    seconds: float = impact.SECONDS,
) -> Impact:
    """Lists what depends on these columns, or with none on the entity. Neither has to exist."""
    graph = CatalogGraph(db, with_columns=bool(columns))
    return impact.walk(graph, urn, columns, limit=limit, seconds=seconds)


def all_dependents(db: Connection, urn: str, columns: Iterable[str] = ()) -> tuple[Dependent, ...]:
    """Lists them with no bound, for columns that a user typed. A mistyped one is refused."""
    chosen = [_find_column(db, urn, column) for column in columns]
    return dependents(db, urn, chosen, limit=sys.maxsize, seconds=math.inf).dependents


def _find_column(db: Connection, urn: str, column: str) -> str:
    """An entity without a schema may have any column."""
    try:
        return lineage.find_column(db, urn, column)
    except entities.NotFound:
        if entities.columns(db, [urn]) or not column.strip():
            raise
        return column_name(names.clean_input(column))


def as_csv(found: Iterable[Dependent], delimiter: str = ",") -> str:
    """Writes the list for a spreadsheet, which takes no cell of it for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(field.name for field in fields(Dependent))
    writer.writerows(map(_cell, vars(dependent).values()) for dependent in found)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = printable.line("; ".join(value) if isinstance(value, tuple) else str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
