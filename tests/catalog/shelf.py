"""A catalog under test, written through the sink, and builders for what goes into it."""

import json
from pathlib import Path

from metadata_assets.catalog import stored
from metadata_assets.catalog.api import Catalog
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sinks.lite import SINK, LiteConfig


class Shelf(Catalog):
    def __init__(self, path, **config):
        super().__init__(path)
        self.path = Path(path)
        self.config = LiteConfig(config={"file": str(path)}, **config)
        self.file = self.config.catalog_file
        self.report = Report()

    def open(self):
        return SINK.open(self.config, SinkContext("test", self.report))

    def write(self, *records):
        """One batch. Returns the refusals."""
        with self.open() as writer:
            return list(writer.write(records, sync=False))

    def put(self, *records):
        assert self.write(*records) == []

    def sql(self, query, *parameters):
        with self.file.reading() as db:
            return db.execute(query, parameters).fetchall()

    def versions(self, entity, aspect):
        rows = self.sql(
            "SELECT metadata FROM metadata_aspect_v2 "
            "WHERE urn = ? AND aspect_name = ? AND version > 0 ORDER BY version",
            entity,
            aspect,
        )
        return [json.loads(value) for (value,) in rows]

    def contents(self):
        return [(r.urn, r.aspect, r.json()) for r in stored.proposals(self.file)]

    def found(self, query="", **filters):
        return list(self.search(query, **filters).urn)


def table(name, platform="mysql", env="PROD"):
    return urn.dataset(platform, name, env)


def change(entity, aspect, value=None, kind="UPSERT", headers=None, **system):
    raw = b"" if value is None else value if isinstance(value, bytes) else aspects.dumps(value)
    return Proposal(entity, aspect, raw, aspects.dumps(system) if system else None, kind, headers)


def removed(entity, is_removed=True):
    return change(entity, "status", {"removed": is_removed})


def field(name, native="INT", kind="NumberType", **more):
    shape = {"type": {f"com.linkedin.schema.{kind}": {}}}
    return {"fieldPath": name, "nativeDataType": native, "type": shape, **more}


def schema(entity, *fields, **system):
    value = {"fields": [field(f) if isinstance(f, str) else f for f in fields]}
    return change(entity, "schemaMetadata", value, **system)


def carried(source, source_column, target, target_column, operation=None):
    return {
        "upstreams": [urn.schema_field(source, source_column)],
        "downstreams": [urn.schema_field(target, target_column)],
        **({"transformOperation": operation} if operation else {}),
    }


def reads(entity, *upstreams, columns=()):
    value = {"upstreams": [{"dataset": u} for u in upstreams], "fineGrainedLineages": columns}
    return change(entity, "upstreamLineage", value)
