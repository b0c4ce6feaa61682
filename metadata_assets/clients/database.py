"""Defines how a recipe names a SQL database, and connects to it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import quote

import sqlalchemy as sa
from pydantic import AliasChoices, Field, model_validator

from metadata_assets.clients import mysql_settings
from metadata_assets.core.config.base import Config, Secret
from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError
from metadata_assets.core.redaction import DATABASE_LOGIN
from metadata_assets.core.timeouts import call_within

CONNECT_TIMEOUT_SECONDS = 15

_DEFAULT_PORTS = {"mysql": 3306, "mariadb": 3306, "postgresql": 5432}
_MYSQL_CANNOT_CONNECT = 2003
# Too many connections, a shutdown, a lock wait, a deadlock, a killed query, a lost connection.
_MYSQL_TRANSIENT = {0, 1040, 1053, 1203, 1205, 1213, 1226, 1317, 1927, 2002, 2003, 2006, 2013, 4031}
# A lost connection, a rolled-back transaction, lack of resources, a shutdown.
_POSTGRES_TRANSIENT = ("08", "40", "53", "57P")
_POSTGRES_LOGIN_REFUSED = re.compile(
    r"authentication failed|does not exist|pg_hba|no password|invalid (dsn|\w+ value)",
    re.IGNORECASE,
)


class DatabaseConfig(Config):
    """A SQL database: `sqlalchemy_uri`, or its parts."""

    IGNORED: ClassVar[tuple[str, ...]] = ("database_alias",)

    scheme: str | None = None
    """`mysql+pymysql` (MariaDB too), `postgresql+psycopg2` or `sqlite`."""
    host_port: str | None = None
    """Such as `localhost:3306`."""
    host: str | None = None
    """With `port`, in place of `host_port`."""
    port: int | None = Field(None, ge=1, le=65535)
    """Goes with `host`."""
    database: str | None = Field(None, validation_alias=AliasChoices("database", "db"))
    """The database's name, or SQLite's file. Also `db`."""
    username: str | None = None
    """An account that may only read is enough."""
    password: Secret | None = None
    """As typed, with no URL escaping."""
    sqlalchemy_uri: str | None = Field(None, repr=False)
    """The whole address, in place of the keys above."""
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to SQLAlchemy's `create_engine`, such as `connect_args`."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        url = self.url
        backend = url.get_backend_name()
        if backend in ("mysql", "mariadb") and not url.drivername.endswith("+pymysql"):
            raise ValueError("for MySQL and MariaDB the scheme must be `mysql+pymysql`")
        if backend == "sqlite" and not url.database:
            raise ValueError("for SQLite, give the file as `database`")
        if backend not in (*_DEFAULT_PORTS, "sqlite"):
            raise ValueError("the scheme must be mysql+pymysql, postgresql+psycopg2 or sqlite")
        if url.port is not None and not 0 < url.port < 65536:
            raise ValueError("the port must be between 1 and 65535")
        return self

    @property
    def url(self) -> sa.URL:
        url = parse_url(self.sqlalchemy_uri) if self.sqlalchemy_uri else self._url_from_parts()
        if url.drivername in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg2")
        return url

    def _url_from_parts(self) -> sa.URL:
        if not self.scheme:
            raise ValueError("give `scheme` and `host_port`, or `sqlalchemy_uri`")
        if self.scheme.startswith("sqlite"):
            return sa.URL.create(self.scheme, database=self.database)
        given = (self.host or self.host_port or "").strip()
        address = re.fullmatch(r"\[?(.+?)\]?(?::(\d+))?", given)
        if not address or re.search(r"[/@\s]", address[1]) or address[1].count(":") == 1:
            raise ValueError("give `host_port` as host:port, such as `localhost:3306`")
        port = self.port or (int(address[2]) if address[2] else None)
        password = self.password.get_secret_value() if self.password else None
        return sa.URL.create(self.scheme, self.username, password, address[1], port, self.database)

    @property
    def identity(self) -> str:
        """The database's address, the same however the recipe spells it."""
        url = self.url
        backend = url.get_backend_name()
        if backend == "sqlite":
            return f"sqlite:///{self._sqlite_file}"
        host = url.host or url.query.get("unix_socket") or url.query.get("host") or "localhost"
        port = url.port or _DEFAULT_PORTS[backend]
        return f"{backend}://{str(host).lower()}:{port}/{url.database or ''}"

    @property
    def _sqlite_file(self) -> Path:
        return Path(str(self.url.database).removeprefix("file:")).expanduser().resolve()

    def engine(self, **connect_args: Any) -> sa.Engine:
        """Makes an engine for reading. The recipe's `connect_args` win over those given here."""
        url = self.url
        if url.get_backend_name() == "sqlite":
            # Read-only, so that a mistyped path is an error and not a new, empty database.
            file = f"file:{quote(str(self._sqlite_file))}"
            url = url.set(database=file, query={"mode": "ro", "uri": "true"})
        else:
            connect_args = {"connect_timeout": CONNECT_TIMEOUT_SECONDS} | connect_args
        if url.get_driver_name() == "pymysql":
            connect_args["charset"] = "utf8mb4"
            if url.password:  # PyMySQL would send it as Latin-1, and the server expects UTF-8.
                connect_args["password"] = url.password.encode()
        options = {"hide_parameters": True} | self.options
        options["connect_args"] = connect_args | self.options.get("connect_args", {})
        with database_errors(self.identity):
            try:
                engine = sa.create_engine(url, **options)
            except TypeError as error:
                raise PermanentError(f"{self.identity}: `options`: {error}") from None
        if url.get_driver_name() == "pymysql":
            sa.event.listen(engine, "do_connect", self._check_settings)
            sa.event.listen(engine, "do_connect", _connect_in_time)
        return engine

    def _check_settings(self, dialect: Any, _: object, args: Any, settings: dict[str, Any]) -> None:
        if fault := mysql_settings.fault(settings):
            raise UsageError(f"{self.identity}: {fault}")


def _connect_in_time(dialect: Any, _: object, args: Any, settings: dict[str, Any]) -> Any:
    """Limits the wait for a login, since a port that is not MySQL's may never answer.

    PyMySQL's `connect_timeout` ends once the socket is open. After that it would wait as long as
    for a query.
    """
    seconds = 2 * settings["connect_timeout"]  # Once for the socket, and once for the login.
    try:
        return call_within(seconds, lambda: dialect.connect(*args, **settings))
    except TimeoutError:
        message = f"The login timed out after {seconds:g} s. Is this a MySQL server's port?"
        raise dialect.loaded_dbapi.OperationalError(_MYSQL_CANNOT_CONNECT, message) from None


def parse_url(text: str) -> sa.URL:
    """Parses a database URL, in which a password or an option may hold an unescaped "@"."""
    login = ""
    if found := DATABASE_LOGIN.match(text):
        login, text = found[1] + found[2].replace("@", "%40"), found[3]
    place, mark, options = text.partition("?")
    text = login + place + mark + options.replace("@", "%40")
    try:
        return sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError("the address must look like scheme://user:password@host:port/db") from None


@contextmanager
def database_errors(place: str) -> Iterator[None]:
    """Turns a driver's errors into ours, transient or permanent."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise classify(error.orig or error, place) from None
    except (ModuleNotFoundError, sa.exc.NoSuchModuleError) as error:
        raise PermanentError(
            f"{place}: the driver is missing ({error}). "
            "For Postgres, install metadata-assets with its `postgres` extra."
        ) from None


def classify(error: BaseException, place: str) -> Error:
    """Turns a driver's exception into a TransientError or a PermanentError."""
    code = error.args[0] if error.args else None
    message = " ".join(str(error.args[-1] if isinstance(code, int) else error).split())
    if isinstance(code, int):
        transient = code in _MYSQL_TRANSIENT
    elif state := getattr(error, "pgcode", None) or getattr(error, "sqlstate", None):
        transient = state.startswith(_POSTGRES_TRANSIENT)
    elif name := getattr(error, "sqlite_errorname", None):
        transient = name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR"))
    else:  # libpq gives no code for a failure to connect.
        transient = not _POSTGRES_LOGIN_REFUSED.search(message)
    kind = TransientError if transient else PermanentError
    return kind(f"{place}: {message or 'connection lost'}")
