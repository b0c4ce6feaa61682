"""Opens the state store, and brings its format up to date."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metadata_assets.clients.database import (
    CONNECT_TIMEOUT_SECONDS,
    DatabaseConfig,
    database_errors,
)
from metadata_assets.core import environment, private, redaction
from metadata_assets.core.errors import Error, PermanentError, UsageError
from metadata_assets.core.home import home
from metadata_assets.core.scratch import scratch_folder
from metadata_assets.state import tables
from metadata_assets.state.locks import AdvisoryLock, FileLock, Lock, remove_free_files

URL_VARIABLE = "METADATA_ASSETS_STATE_URL"
_SPARE = "outages"
_BUSY_SECONDS = 60
_LOG_BYTES = 64 << 20
_REWRITTEN_BYTES = 512 << 20
"""Rewriting more would keep other runs waiting for too long."""


class StateStore:
    """The database that holds every pipeline's state. Threads may share it."""

    def __init__(
        self, url: str | None = None, *, scratch: bool = False, common: bool = False
    ) -> None:
        """`scratch` is for a new file that is thrown away, and so needs no migration.

        `common` opens the store of no environment, whichever is chosen.
        """
        self._url, address = url, _address(url or os.environ.get(URL_VARIABLE))
        if address.get_backend_name() == "sqlite" and not (scratch or common):
            file = Path(str(address.database))
            address = address.set(database=str(file.with_stem(environment.own(file.stem))))
        self.shared = address.get_backend_name() == "postgresql"
        """Whether several machines can use it."""
        name = None if common else environment.name()
        self._schema = f"metadata_assets_{name}" if name and self.shared else None
        self._open = threading.local()
        self.address = address.set(query={}).render_as_string()
        self.place = f"The state store {self.address}"
        with self._errors():
            self._engine = _postgres(address) if self.shared else _sqlite(address)
        try:
            if scratch:
                with self.transaction() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    tables.metadata.create_all(connection)
            else:
                self._upgrade()
        except BaseException:
            self.close()
            raise

    def open_common(self) -> "StateStore":
        """Opens the store beside this one that all environments can see."""
        return StateStore(self._url, common=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Begins a transaction, or joins the one that this thread has open."""
        if connection := getattr(self._open, "connection", None):
            yield connection
            return
        with self._errors(), self._engine.begin() as self._open.connection:
            try:
                if self._schema:  # LOCAL, since a pooler may hand the connection to others.
                    self._open.connection.exec_driver_sql(
                        f'SET LOCAL search_path = "{self._schema}"'
                    )
                yield self._open.connection
            finally:
                self._open.connection = None

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        with self.transaction() as connection:
            return connection.execute(query).all()

    def scalar(self, query: sa.Executable) -> Any:
        with self.transaction() as connection:
            return connection.scalar(query)

    def change(self, statement: sa.Executable, rows: Sequence[Any] | None = None) -> int:
        """Runs the statement once, or once for each of the rows. Returns how many it changed."""
        if rows is not None and not rows:
            return 0
        with self.transaction() as connection:
            return connection.execute(statement, rows).rowcount

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """Makes an INSERT that can say what to do on a conflict."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    def put(self, table: sa.Table, **row: Any) -> None:
        keys = table.primary_key.columns
        changed = {name: value for name, value in row.items() if name not in keys}
        statement = self.insert(table).values(row)
        self.change(statement.on_conflict_do_update(index_elements=keys, set_=changed))

    def lock(self, name: str) -> Lock:
        """Gives a lock that dies with its process."""
        if self.shared:
            return AdvisoryLock(self._engine, environment.own(name), self.place)
        return FileLock(self._lock_folder, name)

    @property
    def _lock_folder(self) -> Path:
        return Path(f"{self._engine.url.database}.locks")

    def pipelines(self) -> list[str]:
        """Lists every pipeline that has run, whether or not a recipe still names it."""
        names = (sa.select(table.c.pipeline) for table in (tables.steps, tables.changing_runs))
        return [name for (name,) in self.rows(sa.union(*names))]

    def compact(self) -> None:
        """Gives back the space of a file that is mostly free. Postgres sees to its own."""
        if self.shared:
            return
        with self._errors(), self._engine.connect() as connection:
            remove_free_files(self._lock_folder)
            pages, free, size = (
                connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
                for name in ("page_count", "freelist_count", "page_size")
            )
            if free > pages / 2 and (pages - free) * size < _REWRITTEN_BYTES:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with database_errors(self.place):
                yield
        except OSError as error:
            raise PermanentError(f"{self.place}: {error}") from None

    def _upgrade(self) -> None:
        if self._version() == tables.VERSION:
            return
        from alembic import command, config, util  # Slow to import, and seldom needed.

        settings = config.Config()
        settings.set_main_option("script_location", f"{__package__}:migrations")
        with self.lock("upgrade").held(_BUSY_SECONDS), self.transaction() as connection:
            if not self.shared:  # The driver opens no transaction for DDL on its own.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif self._schema and not sa.inspect(connection).has_schema(self._schema):
                connection.execute(sa.schema.CreateSchema(self._schema))
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise PermanentError(
                    f"{self.place} was written by a newer metadata-assets. Upgrade this one."
                ) from None

    def _version(self) -> str | None:
        with self.transaction() as connection:
            if not sa.inspect(connection).has_table(tables.VERSION_TABLE):
                return None
            version = sa.select(sa.column("version_num", sa.Text)).select_from(
                sa.table(tables.VERSION_TABLE)
            )
            return str(connection.scalar(version))


@contextmanager
def scratch_store() -> Iterator[StateStore]:
    """Opens an empty store that is deleted afterwards."""
    with scratch_folder() as folder:
        url = sa.URL.create("sqlite", database=str(folder / "state"))
        with StateStore(str(url), scratch=True) as store:
            yield store


@contextmanager
def spare_store() -> Iterator[StateStore]:
    """Opens this machine's store for what is told while the state store is down.

    If the disk refuses that too, it opens a scratch store.
    """
    with ExitStack() as opened:
        try:
            url = sa.URL.create("sqlite", database=str(home() / f"{_SPARE}.sqlite"))
            store = opened.enter_context(StateStore(str(url)))
        except Error:
            store = opened.enter_context(scratch_store())
        yield store


def has_spare_store() -> bool:
    return os.access(home() / f"{environment.own(_SPARE)}.sqlite", os.F_OK)


def _address(url: str | None) -> sa.URL:
    if not url:
        return sa.URL.create("sqlite", database=str(home() / "state.sqlite"))
    redaction.remember_all(url)
    try:
        address = DatabaseConfig(sqlalchemy_uri=url).url
        if address.get_backend_name() in ("sqlite", "postgresql"):
            return address
    except ValueError:
        pass
    raise UsageError(
        f"{URL_VARIABLE} must be sqlite:///<file> or postgresql://<user>:<password>@<host>/<db>."
    )


def _postgres(address: sa.URL) -> sa.Engine:
    return sa.create_engine(
        address,
        hide_parameters=True,
        pool_pre_ping=True,
        max_overflow=-1,
        connect_args={"connect_timeout": CONNECT_TIMEOUT_SECONDS, "keepalives_idle": 30},
    )


def _sqlite(address: sa.URL) -> sa.Engine:
    file = Path(str(address.database)).expanduser().resolve()
    private.make_folder(file.parent)
    if not file.exists():  # SQLite gives its journals the same mode.
        file.touch(mode=0o600)
    engine = sa.create_engine(
        address.set(database=str(file)),
        hide_parameters=True,
        max_overflow=-1,
        connect_args={"timeout": _BUSY_SECONDS},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        # A power cut may then undo the last commits, whole. An older checkpoint only resends.
        driver.execute("PRAGMA synchronous = NORMAL")
        driver.execute("PRAGMA wal_autocheckpoint = 8000")  # A first copy rewrites the same pages.
        driver.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")

    return engine
