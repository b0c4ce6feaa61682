"""The aspects of databases, tables, views and procedures."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from metadata_assets.core.model.aspects import Json, audit_stamp
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.mysql import types
from metadata_assets.sources.mysql.config import MySQLConfig
from metadata_assets.sources.mysql.names import Names, flow_name
from metadata_assets.sources.mysql.server import Procedure, Server, Table, TableColumn

if TYPE_CHECKING:  # sqlglot is slow to import, and many scans need none of it.
    from metadata_assets.sources.mysql.lineage import Derivation, Lineage, Name

# No time of the scan goes into an aspect, so that an unchanged table makes no new version.
_INGESTION = audit_stamp(actor="urn:li:corpuser:_ingestion")
_CONFIDENCE = 0.9


class Entities:
    """Makes the records that describe a server's databases, tables, views and procedures."""

    def __init__(self, config: MySQLConfig, server: Server, domains: Mapping[str, str]) -> None:
        self._config = config
        self._server = server
        self._names = Names(config)
        self._domains = [(domains[name], pattern) for name, pattern in config.domain.items()]

    def database(self, name: str) -> Iterator[Proposal]:
        config = self._config
        instance = {"instance": config.platform_instance} if config.platform_instance else {}
        key = {"platform": config.PLATFORM, **instance, "env": config.env, "database": name}
        found = {
            "containerProperties": {"customProperties": key, "name": name, "env": config.env},
            "dataPlatformInstance": self._platform_instance(),
        }
        found |= self._common_aspects("Database", None) | self._domain(name)
        return _records(self._names.container(name), found)

    def table(self, table: Table, definition: str = "") -> Iterator[Proposal]:
        properties: Json = {"customProperties": {}, "name": table.name, "tags": []}
        found = {"datasetProperties": properties}
        if table.columns:
            found["schemaMetadata"] = self._schema(table)
        if table.is_view:
            properties["customProperties"]["is_view"] = "True"
        elif table.comment and table.columns:
            properties["description"] = table.comment
        if definition:
            properties["customProperties"]["view_definition"] = definition
            logic = {"viewLogic": definition, "viewLanguage": "SQL"}
            found["viewProperties"] = {"materialized": False, **logic}
        found |= self._common_aspects("View" if table.is_view else "Table", table.database)
        found |= self._domain(table.full_name)
        return _records(self._names.dataset(table.database, table.name), found)

    def view_lineage(self, view: Table, definition: str, lineage: "Lineage") -> Iterator[Proposal]:
        if not lineage.reads:
            return
        names = self._names
        dataset = names.dataset(view.database, view.name)
        query = names.view_query(view.database, view.name)
        edge = {"auditStamp": _INGESTION, "created": _INGESTION, "type": "VIEW", "query": query}
        upstreams = self._datasets(lineage.reads)
        aspect: Json = {"upstreams": [{"dataset": name, **edge} for name in upstreams]}
        columns = [self._derivation(found) | {"query": query} for found in lineage.columns]
        if columns:
            aspect["fineGrainedLineages"] = columns
        yield Proposal.of(dataset, "upstreamLineage", aspect)

        source_columns = sorted({source for column in columns for source in column["upstreams"]})
        view_columns = [
            names.column(view.database, view.name, column.name) for column in view.columns
        ]
        found: dict[str, Json] = {
            "queryProperties": {
                "customProperties": {},
                "statement": {"value": definition, "language": "SQL"},
                "source": "SYSTEM",
                "created": _INGESTION,
                "lastModified": _INGESTION,
            },
            "querySubjects": {
                "subjects": [
                    {"entity": name}
                    for name in (*upstreams, *source_columns, dataset, *view_columns)
                ]
            },
            "dataPlatformInstance": {"platform": names.platform},
            "status": {"removed": False},
        }
        yield from _records(query, found)

    def flow(self, database: str) -> Iterator[Proposal]:
        found = {"dataFlowInfo": {"customProperties": {}, "name": flow_name(database)}}
        common = self._common_aspects("Procedures Container", database)
        return _records(self._names.flow(database), found | common)

    def procedure(
        self, database: str, procedure: Procedure, lineage: "Lineage", calls: "list[Name]"
    ) -> Iterator[Proposal]:
        kind = "Stored Procedure"
        info: Json = {"customProperties": {}, "name": procedure.name, "type": {"string": kind}}
        if procedure.comment:
            info["description"] = procedure.comment
        found = {"dataJobInfo": info}
        if procedure.body:
            statement = {"value": procedure.body, "language": "SQL"}
            found["dataTransformLogic"] = {"transforms": [{"queryStatement": statement}]}
        if lineage.reads or lineage.writes or calls:
            optional = {
                "inputDatajobs": list(dict.fromkeys(self._names.job(*call) for call in calls)),
                "fineGrainedLineages": [self._derivation(column) for column in lineage.columns],
            }
            found["dataJobInputOutput"] = {
                "inputDatasets": self._datasets(lineage.reads),
                "outputDatasets": self._datasets(lineage.writes),
                **{name: items for name, items in optional.items() if items},
            }
        job = self._names.job(database, procedure.name)
        return _records(job, found | self._common_aspects(kind, database))

    def _common_aspects(self, subtype: str, database: str | None) -> dict[str, Json]:
        """Makes the aspects that every entity has: status, subtype, container and browse path."""
        found: dict[str, Json] = {
            "status": {"removed": False},
            "subTypes": {"typeNames": [subtype]},
        }
        path = []
        if self._names.instance:
            found["dataPlatformInstance"] = self._platform_instance()
            path.append(self._names.instance)
        if database is not None:
            path.append(self._names.container(database))
            found["container"] = {"container": path[-1]}
        return found | {"browsePathsV2": {"path": [{"id": step, "urn": step} for step in path]}}

    def _platform_instance(self) -> Json:
        instance = self._names.instance
        return {"platform": self._names.platform} | ({"instance": instance} if instance else {})

    def _domain(self, name: str) -> dict[str, Json]:
        matches = [domain for domain, pattern in self._domains if pattern.admits(name)]
        return {"domains": {"domains": matches[-1:]}} if matches else {}

    def _schema(self, table: Table) -> Json:
        schema: Json = {
            "schemaName": table.full_name,
            "platform": self._names.platform,
            "version": 0,
            "created": audit_stamp(),
            "lastModified": audit_stamp(),
            "hash": "",
            "platformSchema": {"com.linkedin.schema.MySqlDDL": {"tableSchema": ""}},
            "fields": [self._field(table, column) for column in table.columns],
        }
        column = self._names.column
        if table.foreign_keys:
            schema["foreignKeys"] = [
                {
                    "name": name,
                    "foreignFields": [
                        column(key.database, key.table, other) for other in key.columns.values()
                    ],
                    "sourceFields": [
                        column(table.database, table.name, own) for own in key.columns
                    ],
                    "foreignDataset": self._names.dataset(key.database, key.table),
                }
                for name, key in table.foreign_keys.items()
            ]
        return schema

    def _field(self, table: Table, column: TableColumn) -> Json:
        kind, native = types.describe(column.type)
        found = {
            "fieldPath": column.name,
            "nullable": column.nullable or table.is_view,
            "type": {"type": {f"com.linkedin.schema.{kind}Type": {}}},
            "nativeDataType": native + self._collation(table, column),
            "recursive": False,
            "isPartOfKey": column.name in table.primary_key,
        }
        if column.comment:
            found["description"] = column.comment
        return found

    def _collation(self, table: Table, column: TableColumn) -> str:
        """Prints the collation as SHOW CREATE TABLE does, since the official source reads that."""
        name = column.collation
        if not name or table.is_view:
            return ""
        if name != table.collation:
            return f" CHARACTER SET {name.split('_')[0]} COLLATE {name}"
        is_implied = self._server.is_mariadb or name in self._server.default_collations
        return "" if is_implied else f" COLLATE {name}"

    def _datasets(self, tables: "set[Name]") -> list[str]:
        return sorted({self._names.dataset(*table) for table in tables})

    def _derivation(self, derivation: "Derivation") -> Json:
        return {
            "upstreamType": "FIELD_SET",
            "upstreams": [self._names.column(*source) for source in derivation.sources],
            "downstreamType": "FIELD",
            "downstreams": [self._names.column(*derivation.column)],
            "transformOperation": derivation.operation,
            "confidenceScore": _CONFIDENCE,
        }


def _records(name: str, found: Mapping[str, Json]) -> Iterator[Proposal]:
    return (Proposal.of(name, aspect, value) for aspect, value in found.items())
