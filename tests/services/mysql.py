"""MySQL 8 and MariaDB."""

import contextlib
import getpass
import hashlib
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pymysql.converters import escape_string

from tests.services.cache import cached, conda_environment
from tests.services.database import ADMIN, ADMIN_PASSWORD, Database, DatabaseServer
from tests.services.process import (
    HOST,
    Process,
    find_program,
    free_port,
    require_program,
    run,
    scratch,
)

_SETTINGS = [
    "--no-defaults",
    f"--user={getpass.getuser()}",
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-log-at-trx-commit=2",  # Commits survive a kill, and need no fsync.
    "--innodb-use-native-aio=0",
    "--max-allowed-packet=64M",
    "--character-set-server=utf8mb4",
    "--skip-name-resolve",
]
_CREATE_ADMIN = f"""\
CREATE USER IF NOT EXISTS '{ADMIN}'@'%' IDENTIFIED BY '{ADMIN_PASSWORD}';
GRANT ALL ON *.* TO '{ADMIN}'@'%' WITH GRANT OPTION;
"""


class MySQL(DatabaseServer):
    scheme = "mysql+pymysql"
    system_database = "mysql"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def database_options(self) -> str:
        return "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"  # As DataHub creates its own.

    def create_reader(self, reader: Database) -> None:
        user = f"'{reader.username}'@'%'"
        self.execute(
            f"CREATE USER {user} IDENTIFIED BY '{escape_string(reader.password)}'",
            f"GRANT SELECT ON {self.quote(reader.name)}.* TO {user}",
        )


def mysql_server(*options: str) -> contextlib.AbstractContextManager[MySQL]:
    """MySQL 8. `options` are further mysqld flags, and win over ours."""
    mysqld = find_program("mysqld")
    if not (mysqld and re.search(r"Ver 8\.", run([mysqld, "--version"]))):  # MariaDB has one too.
        mysqld = conda_environment("mysql-8", "mysql-server=8.*", install="MySQL 8") / "bin/mysqld"
    settings = [*_SETTINGS, "--skip-log-bin", "--loose-innodb-redo-log-capacity=32M"]
    initialize = [mysqld, *settings, "--initialize-insecure"]
    return _serve(mysqld, initialize, [*settings, "--mysqlx=OFF", *options])


def mariadb_server(*options: str) -> contextlib.AbstractContextManager[MySQL]:
    """MariaDB. `options` are further mariadbd flags, and win over ours."""
    install = "MariaDB (apt-get install mariadb-server)"
    mariadbd = require_program("mariadbd", install=install)
    settings = [*_SETTINGS, "--innodb-log-file-size=16M"]
    installer = require_program("mariadb-install-db", install=install)
    return _serve(mariadbd, [installer, *settings, "--skip-test-db"], [*settings, *options])


@contextlib.contextmanager
def _serve(program: Path, initialize: Sequence[object], options: Sequence[str]) -> Iterator[MySQL]:
    # Copying an empty data directory is much quicker than initializing one.
    build = hashlib.sha256(run([program, "--version"]).encode()).hexdigest()[:8]
    empty = cached(
        f"{program.name}-data-{build}", lambda data: run([*initialize, f"--datadir={data}"])
    )
    with scratch(program.name) as directory:
        shutil.copytree(empty, directory / "data")
        (directory / "init.sql").write_text(_CREATE_ADMIN)
        port = free_port()
        command = [
            program,
            *options,
            f"--bind-address={HOST}",
            f"--port={port}",
            f"--datadir={directory}/data",
            f"--tmpdir={directory}",
            f"--socket={directory}/socket",
            f"--pid-file={directory}/pid",
            f"--init-file={directory}/init.sql",
        ]
        process = Process(command, log=directory / "log", ready=lambda: server.execute("SELECT 1"))
        server = MySQL(process, port)
        with process:
            yield server
