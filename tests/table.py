"""A source DataHub's aspect table, written to as its server writes.

table = AspectTable.in_sqlite(tmp_path)      # or AspectTable(mysql.create_database())
table.write(dataset(1), "status", {"removed": False})
recipe = write_recipe(tmp_path, table.source(), rest(gms))
"""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import sqlalchemy as sa

START = datetime(2024, 1, 1)

_TYPES = {
    "mysql": ("longtext", "datetime(6)", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
    "postgresql": ("text", "timestamp", ""),
    "sqlite": ("text", "text", ""),
}


def dataset(name):
    return f"urn:li:dataset:(urn:li:dataPlatform:mysql,shop.t{name},PROD)"


def now():
    return datetime.now(UTC).replace(tzinfo=None)


class AspectTable:
    def __init__(self, database, *, index=True, stamp_type=None, name="metadata_aspect_v2"):
        self.database, self.engine = database, database.engine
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
        self.insert((dataset(n), aspect, {"n": n}, start + n * step) for n in range(count))

    def write(self, urn, aspect, value, at=None, system=None):
        """The old value moves into history and keeps its stamp."""
        c = self.table.c
        key = (c.urn == urn, c.aspect == aspect)
        with self.engine.begin() as connection:
            latest = connection.scalar(sa.select(sa.func.max(c.version)).where(*key))
            if latest is not None:
                moved = self.table.update().where(*key, c.version == 0).values(version=latest + 1)
                connection.execute(moved)
            connection.execute(self.table.insert(), _row(urn, aspect, value, at or now(), system))

    def delete(self, urn):
        self.execute(self.table.delete().where(self.table.c.urn == urn))

    @property
    def current(self):
        c = self.table.c
        rows = self.execute(sa.select(c.urn, c.aspect, c.metadata).where(c.version == 0))
        return {(urn, aspect): json.loads(value) for urn, aspect, value in rows}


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
