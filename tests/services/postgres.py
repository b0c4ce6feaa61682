"""PostgreSQL."""

import contextlib
import os
import pwd
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from tests.services.cache import CACHE, conda_environment
from tests.services.database import ADMIN, ADMIN_PASSWORD, Database, DatabaseServer
from tests.services.process import HOST, Process, find_program, free_port, run, scratch


class Postgres(DatabaseServer):
    scheme = "postgresql+psycopg2"
    system_database = "postgres"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def database_options(self) -> str:
        """A linguistic collation, as most installations have: its order is not byte order."""
        [(version,)] = self.execute("SHOW server_version_num")
        collations = {name for (name,) in self.execute("SELECT collname FROM pg_collation")}
        if int(version) >= 150000 and "en-US-x-icu" in collations:
            return "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US-u-ka-shifted'"
        if "en_US.utf8" in collations:
            return "TEMPLATE template0 LC_COLLATE 'en_US.utf8'"
        return ""

    def drop_database(self, name: str) -> None:
        self.execute(f"DROP DATABASE IF EXISTS {self.quote(name)} WITH (FORCE)")

    def create_reader(self, reader: Database) -> None:
        password = reader.password.replace("'", "''")
        Database(self, reader.name).execute(
            f"CREATE USER {reader.username} PASSWORD '{password}'",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader.username}",
            f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader.username}",
        )


@contextlib.contextmanager
def postgres_server(*settings: str) -> Iterator[Postgres]:
    """PostgreSQL. `settings` are further `name=value` pairs, and win over ours."""
    programs = _programs()
    with scratch("postgres") as directory:
        options = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            if programs.is_relative_to(CACHE):  # Other users cannot enter root's home.
                programs = shutil.copytree(programs.parent, directory / "programs") / "bin"
        password = directory / "password"
        password.write_text(ADMIN_PASSWORD)
        password.chmod(0o644)
        login = [f"--username={ADMIN}", f"--pwfile={password}", "--auth=scram-sha-256"]
        storage = ["--pgdata=data", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run([programs / "initdb", *login, *storage], **options)
        port = free_port()
        ours = [
            f"listen_addresses={HOST}",
            f"port={port}",
            "unix_socket_directories=",
            "shared_buffers=32MB",
            "dynamic_shared_memory_type=mmap",  # In the data directory, so a kill leaks nothing.
            "fsync=off",
        ]
        process = Process(
            [programs / "postgres", "-D", "data", *(f"--{pair}" for pair in [*ours, *settings])],
            log=directory / "log",
            ready=lambda: server.execute("SELECT 1"),
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            **options,
        )
        server = Postgres(process, port)
        with process:
            yield server
            server.stop()  # Releases its System V shared memory.


def _programs() -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if postgres := find_program("postgres", extra_dirs=debian):
        return postgres.resolve().parent
    install = "PostgreSQL (apt-get install postgresql)"
    return conda_environment("postgresql", "postgresql", install=install) / "bin"
