"""A scan that loses its connection, or is stopped, while it reads ahead."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.sources.mysql.config import MySQLConfig
from metadata_assets.sources.mysql.entities import Entities
from metadata_assets.sources.mysql.server import Server, connected

pytestmark = pytest.mark.slow


def test_every_query_after_a_lost_connection_can_be_retried(host):
    with connected(MySQLConfig.model_validate(host.login())) as server:
        host.server.execute(f"KILL {server.query('SELECT connection_id()')[0][0]}")
        for _ in range(2):
            with pytest.raises(TransientError):
                server.query("SELECT 1")


def test_a_stopped_scan_drops_the_reading_that_has_not_begun(host, shop, monkeypatch):
    begun, stopped = [], threading.Event()
    shutdown, query = ThreadPoolExecutor.shutdown, Server.query

    def slow_table_listing(self, sql, *values):
        if "information_schema.tables" in sql:
            begun.append(values[0])
            stopped.wait(30)
        return query(self, sql, *values)

    def releasing_shutdown(self, wait=True, **options):
        shutdown(self, wait=False, **options)
        stopped.set()
        shutdown(self)

    def interrupt(self, database):
        raise TransientError("stopped")

    monkeypatch.setattr(Server, "query", slow_table_listing)
    monkeypatch.setattr(ThreadPoolExecutor, "shutdown", releasing_shutdown)
    monkeypatch.setattr(Entities, "database", interrupt)
    with pytest.raises(TransientError, match="stopped"):
        host.scan(database_pattern={"allow": ["full_"]})
    assert len(begun) <= 1
