"""Builds the schema table: each column with its notes, wherever they are stored."""

from collections import defaultdict
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core.model.aspects import Json, column_name
from metadata_assets.core.model.lineage import split_field
from metadata_assets.core.model.values import first, pluck

_INDEXED_DESCRIPTION_LENGTH = 500


@dataclass(frozen=True)
class SchemaRow:
    """One column of a dataset, as the schema table shows it."""

    name: str
    type: str | None
    nullable: bool
    is_key: bool
    description: str | None
    continued_at: str | None
    """The `schemaField` entity that has the rest of a long description."""
    labels: list[str]


@dataclass
class _FieldEntity:
    urn: str | None = None
    description: str | None = None
    labels: list[str] = field(default_factory=list)


def rows(db: Connection, urn: str, values: dict[str, Json]) -> list[SchemaRow]:
    """Lists the columns. An edited description wins over the column entity's, then the schema's."""
    if not (fields := pluck(values, "schemaMetadata.fields", dict)):
        return []
    edits = defaultdict(list)
    for edit in pluck(values, "editableSchemaMetadata.editableSchemaFieldInfo", dict):
        edits[_name(edit)].append(edit)
    keys = pluck(values, "schemaMetadata.primaryKeys")
    own = _field_entities(db, urn, [_name(column) for column in fields])
    found = []
    for column in fields:
        name = _name(column)
        entity, notes = own[name], {"all": [*edits[name], column]}
        edited = first({"all": edits[name]}, "all.description")
        is_cut = not edited and len(entity.description or "") == _INDEXED_DESCRIPTION_LENGTH
        tags = pluck(notes, "all.globalTags.tags.tag")
        terms = pluck(notes, "all.glossaryTerms.terms.urn")
        found.append(
            SchemaRow(
                name=name,
                type=first(column, "nativeDataType"),
                nullable=column.get("nullable") is True,
                is_key=column.get("isPartOfKey") is True or name in keys,
                description=edited or entity.description or first(column, "description"),
                continued_at=entity.urn if is_cut else None,
                labels=list(dict.fromkeys(filter(None, [*tags, *terms, *entity.labels]))),
            )
        )
    return found


def _name(column: Json) -> str:
    return column_name(first(column, "fieldPath") or "")


def _field_entities(db: Connection, urn: str, columns: list[str]) -> dict[str, _FieldEntity]:
    """Reads the notes on a dataset's `schemaField` entities, whose URNs may differ in case."""
    found: dict[str, _FieldEntity] = defaultdict(_FieldEntity)
    ids = db.execute(
        f"SELECT id FROM {cached.LINKS.source(db)} WHERE target = ? AND kind = 'column of'",
        [id_of(urn)],
    ).fetchall()
    if not ids:
        return found
    spellings = {name.casefold(): name for name in columns} | {name: name for name in columns}
    for entity, kind, value in db.execute(
        f"SELECT urn, kind, value FROM catalog_fact JOIN catalog_entity USING (id) "
        f"WHERE id IN {IDS} AND kind IN ('description', 'tag', 'term') "
        f"AND id NOT IN {cached.removed(db)} ORDER BY ALL",
        [json_list(entity for (entity,) in ids)],
    ).fetchall():
        if place := split_field(entity):
            notes = found[spellings.get(place.column) or spellings.get(place.column.casefold(), "")]
            if kind == "description":
                notes.urn, notes.description = entity, value
            else:
                notes.labels.append(value)
    return found
