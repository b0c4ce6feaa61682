"""A source DataHub's aspect table, written to as its server writes.

table = AspectTable.in_sqlite(tmp_path)      # or AspectTable(mysql.create_database())
table.write(dataset(1), "status", {"removed": False})
recipe = write_recipe(tmp_path, table.source(), rest(gms))

With `table.log = ChangeLog(topic)`, as the fixture `changes` sets it, `write`, `delete`,
`roll_back` and `restore_indexes` publish what DataHub would. `insert` and `fill` do not.
"""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import sqlalchemy as sa

from tests.services.gms import urns
from tests.services.gms.changelog import Version

START = datetime(2024, 1, 1)

_TYPES = {
    "mysql": ("longtext", "datetime(6)", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
    "postgresql": ("text", "timestamp", ""),
    "sqlite": ("text", "text", ""),
}
PLATFORM_INFO = {"name": "new", "type": "OTHERS", "datasetNameDelimiter": "."}


def dataset(name):
    return f"urn:li:dataset:(urn:li:dataPlatform:mysql,shop.t{name},PROD)"


def status(label):
    """A `status` that is valid in DataHub's model, and differs from those with other labels."""
    stamp = {"time": 0, "actor": "urn:li:corpuser:test", "message": str(label)}
    return {"removed": False, "lifecycleLastUpdated": stamp}


def label(status):
    return status["lifecycleLastUpdated"]["message"]


def definition(name, **fields):
    """A structured property's `propertyDefinition`."""
    types = {
        "valueType": "urn:li:dataType:datahub.string",
        "entityTypes": ["urn:li:entityType:datahub.dataset"],
    }
    return {"qualifiedName": name, **types, **fields}


def now():
    return datetime.now(UTC).replace(tzinfo=None)


class AspectTable:
    def __init__(self, database, *, index=True, stamp_type=None, name="metadata_aspect_v2"):
        self.database, self.engine = database, database.engine
        self.log = None
        text, stamp, options = _TYPES[self.engine.dialect.name]
        columns = ("urn", "aspect", "version", "metadata", "systemmetadata", "createdon")
        self.table = sa.table(name, *map(sa.column, columns), sa.column("createdby"))
        self.execute(
            f"CREATE TABLE {name} (urn varchar(500) NOT NULL, aspect varchar(200) NOT NULL, "
            f"version bigint NOT NULL, metadata {text} NOT NULL, systemmetadata {text}, "
            f"createdon {stamp_type or stamp} NOT NULL, createdby varchar(255) NOT NULL, "
            f"createdfor varchar(255), PRIMARY KEY (urn, aspect, version)) {options}"
        )
        if index:
            self.execute(f"CREATE INDEX timeIndex ON {name} (createdon)")

    @classmethod
    def in_sqlite(cls, folder, **options):
        file = folder / "source.sqlite"
        engine = sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool)
        sa.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
        connection = {"scheme": "sqlite", "database": str(file)}
        return cls(SimpleNamespace(engine=engine, connection=connection), **options)

    def source(self, **config):
        """A recipe's source block."""
        quick = {"structured_properties_template_cache_invalidation_interval": 0}
        connection = {"database_connection": self.database.connection}
        return {"type": "datahub", "config": quick | connection | config}

    def execute(self, statement, *parameters):
        with self.engine.begin() as connection:
            statement = sa.text(statement) if isinstance(statement, str) else statement
            result = connection.execute(statement, *parameters)
            return result.all() if result.returns_rows else None

    def insert(self, rows):
        """Each is (urn, aspect, value, createdon), and may go on with system metadata, version."""
        self.execute(self.table.insert(), [_row(*row) for row in rows])

    def fill(self, count, aspect="status", step=timedelta(seconds=1), start=START):
        """One row for each of `count` datasets. Any aspect but these two is a custom model's."""
        valid = {"status": status, "datasetProperties": lambda n: {"name": str(n)}}
        value = valid.get(aspect, lambda n: {"n": n})
        self.insert((dataset(n), aspect, value(n), start + n * step) for n in range(count))

    def write(self, urn, aspect, value, at=None, system=None):
        """The old value moves into history and keeps its stamp."""
        c = self.table.c
        key = (c.urn == urn, c.aspect == aspect)
        row = _row(urn, aspect, value, at or now(), system)
        old = self._announced(*key).get((urn, aspect))
        with self.engine.begin() as connection:
            latest = connection.scalar(sa.select(sa.func.max(c.version)).where(*key))
            if latest is not None:
                moved = self.table.update().where(*key, c.version == 0).values(version=latest + 1)
                connection.execute(moved)
            connection.execute(self.table.insert(), row)
        if self.log:
            self.log.written(urn, aspect, _version(row["metadata"], row["systemmetadata"]), old)

    def delete(self, urn, aspect=None):
        """All versions of one aspect. Without one, or with the key aspect, the entity."""
        c = self.table.c
        is_entity = aspect is None or aspect == urns.key_aspect(urn)
        where = [c.urn == urn] if is_entity else [c.urn == urn, c.aspect == aspect]
        gone = {name: last for (_, name), last in self._announced(*where).items()}
        self.execute(self.table.delete().where(*where))
        if gone and is_entity:
            self.log.entity_deleted(urn, gone)
        elif gone:
            self.log.aspect_deleted(urn, aspect, gone[aspect])

    def roll_back(self, urn, aspect):
        """The version before returns with its old stamp. If there is none, the aspect goes."""
        c = self.table.c
        key = (c.urn == urn, c.aspect == aspect)
        [(latest,)] = self.execute(sa.select(sa.func.max(c.version)).where(*key))
        if not latest:
            self.delete(urn, aspect)
            return
        undone = self._announced(*key)
        with self.engine.begin() as connection:
            connection.execute(self.table.delete().where(*key, c.version == 0))
            restore = self.table.update().where(*key, c.version == latest).values(version=0)
            connection.execute(restore)
        for restored in self._announced(*key).values():
            self.log.rolled_back(urn, aspect, restored, undone[urn, aspect])

    def restore_indexes(self):
        for key, current in self._announced().items():
            self.log.restated(*key, current)

    def _announced(self, *where):
        """Current rows, as messages carry them. None are read where there is no log."""
        c = self.table.c
        query = sa.select(c.urn, c.aspect, c.metadata, c.systemmetadata).where(c.version == 0)
        rows = self.execute(query.where(*where)) if self.log else []
        return {(urn, aspect): _version(*texts) for urn, aspect, *texts in rows}

    @property
    def current(self):
        c = self.table.c
        rows = self.execute(sa.select(c.urn, c.aspect, c.metadata).where(c.version == 0))
        return {(urn, aspect): json.loads(value) for urn, aspect, value in rows}


def _version(metadata, system):
    return Version(metadata.encode(), system and json.loads(system))


def _row(urn, aspect, value, createdon, system=None, version=0):
    return {
        "urn": urn,
        "aspect": aspect,
        "version": version,
        "metadata": value if isinstance(value, str) else json.dumps(value),
        "systemmetadata": json.dumps(system) if isinstance(system, dict) else system,
        "createdon": f"{createdon:%Y-%m-%d %H:%M:%S.%f}",
        "createdby": "urn:li:corpuser:test",
    }
