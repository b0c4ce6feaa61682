"""Tells whether two database addresses lead to one table.

A restored dump has the same rows as its original, and a cloned server has the same ids too. But
only sessions of one running server see each other's advisory locks, which store nothing.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.clients.database import DatabaseConfig, database_errors


class TableAddress(NamedTuple):
    database: DatabaseConfig
    name: str
    """The name, as `table` or `schema.table`."""


def is_same_table(first: TableAddress, second: TableAddress) -> bool:
    places = f"{first.database.identity} or {second.database.identity}"
    with _connected(first) as one, _connected(second) as other, database_errors(places):
        if _family(one) != _family(other):
            return False
        if _table_id(one, first.name) != _table_id(other, second.name):
            return False
        if _family(one) == "sqlite":
            return _file(one).samefile(_file(other))
        with suppress(sa.exc.DBAPIError):  # Some clusters and proxies have no such locks.
            return _share_locks(one, other)
        return first.database.identity == second.database.identity


@contextmanager
def _connected(address: TableAddress) -> Iterator[sa.Connection]:
    engine = address.database.engine()
    try:
        with database_errors(address.database.identity):
            connection = engine.connect()
        with connection:
            yield connection
    finally:
        engine.dispose()  # This ends the session, and its lock with it.


def _family(connection: sa.Connection) -> str:
    return connection.dialect.name.replace("mariadb", "mysql")


def _file(connection: sa.Connection) -> Path:
    return Path(connection.exec_driver_sql("PRAGMA database_list").all()[0].file)


def _table_id(connection: sa.Connection, name: str) -> object:
    """Returns an id that is the same for every spelling of one table's name on one server."""
    schema, _, table = name.rpartition(".")
    if _family(connection) == "postgresql":
        quoted = connection.dialect.identifier_preparer.format_table(
            sa.table(table, schema=schema or None)
        )
        query = sa.text("SELECT current_database(), to_regclass(:name)::oid")
        return tuple(connection.execute(query, {"name": quoted}).one())
    if _family(connection) == "mysql":
        query = sa.text("SELECT DATABASE(), @@lower_case_table_names")
        default_schema, ignores_case = connection.execute(query).one()
        full_name = f"{schema or default_schema}.{table}"
        return full_name.lower() if ignores_case else full_name
    return table.lower()


def _share_locks(one: sa.Connection, other: sa.Connection) -> bool:
    """Tells whether a lock that is taken on one connection is refused on the other."""
    if _family(one) == "postgresql":
        take = sa.text("SELECT pg_try_advisory_xact_lock(:lock)")
    else:
        take = sa.text("SELECT GET_LOCK(CONCAT('metadata-assets-', :lock), 0)")
    lock = {"lock": secrets.randbits(62)}
    return bool(one.scalar(take, lock)) and not other.scalar(take, lock)
