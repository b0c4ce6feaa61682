"""What depends on an entity or on its columns, by the catalog's lineage."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, entities, lineage
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core.model import impact
from metadata_assets.core.model.impact import Description, Impact
from metadata_assets.core.model.lineage import ColumnLink, Link

_COLUMN_LINKS = msgspec.json.Decoder(list[ColumnLink])


@dataclass(frozen=True)
class CatalogGraph:
    """An open catalog as an `impact.Graph`."""

    db: Connection

    def links_from(self, urns: Collection[str]) -> Iterator[Link]:
        removed = cached.removed(self.db)
        # `id` is the entity that states the link, which is the job where there is a `via`.
        rows = self.db.execute(
            "SELECT upstream, downstream, via, columns FROM catalog_lineage WHERE rowid IN ("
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
        about = entities.summaries(
            self.db, {*urns, *(it for some in owners.values() for it in some)}
        )
        return {
            urn: Description(about[urn].name, tuple(sorted(about[it].name for it in owners[urn])))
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
    return impact.walk(CatalogGraph(db), urn, columns, limit=limit, seconds=seconds)
