"""What MySQL, MariaDB and PostgreSQL servers have in common."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from tests.services.process import Process, Service

ADMIN = "admin"
ADMIN_PASSWORD = "admin-s3cret-7f3a"
READER_PASSWORD = "reader-s3cret-91c4"


@dataclass(frozen=True)
class Database:
    """One database, as seen through one login."""

    server: "DatabaseServer"
    name: str
    username: str = ADMIN
    password: str = ADMIN_PASSWORD

    @property
    def host_port(self) -> str:
        return self.server.host_port

    @property
    def url(self) -> str:
        server = self.server
        url = sa.URL.create(
            server.scheme, self.username, self.password, server.host, server.port, self.name
        )
        return url.render_as_string(hide_password=False)

    @cached_property
    def engine(self) -> sa.Engine:
        # Without a pool, nothing needs disposing and a server restart leaves nothing stale.
        return sa.create_engine(self.url, poolclass=sa.NullPool)

    @property
    def connection(self) -> dict[str, str]:
        """A recipe's `database_connection`."""
        return {
            "scheme": self.server.scheme,
            "host_port": self.host_port,
            "username": self.username,
            "password": self.password,
            "database": self.name,
        }

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        """Run statements exactly as written, committing each. Returns the last one's rows."""
        with self.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT", no_parameters=True)
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else []

    def reader(self, password: str = READER_PASSWORD) -> "Database":
        """This database through a new user who may only SELECT, from later tables too."""
        reader = replace(self, username=self.server.unique_name("reader"), password=password)
        self.server.create_reader(reader)
        return reader

    def drop(self) -> None:
        self.server.drop_database(self.name)


class DatabaseServer(Service):
    scheme: str
    system_database: str
    username = ADMIN
    password = ADMIN_PASSWORD

    def __init__(self, process: Process, port: int) -> None:
        super().__init__(process, port)
        self.admin = Database(self, self.system_database)
        self.execute = self.admin.execute
        self._numbers = itertools.count(1)

    def create_database(self, name: str | None = None) -> Database:
        """A new, empty database with the admin's login."""
        name = name or self.unique_name("db")
        self.execute(f"CREATE DATABASE {self.quote(name)} {self.database_options()}")
        return Database(self, name)

    def drop_database(self, name: str) -> None:
        self.execute(f"DROP DATABASE IF EXISTS {self.quote(name)}")

    def unique_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers):04}"

    def quote(self, name: str) -> str:
        raise NotImplementedError

    def database_options(self) -> str:
        raise NotImplementedError

    def create_reader(self, reader: Database) -> None:
        raise NotImplementedError
