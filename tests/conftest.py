"""Fixtures for every test. `tests.services` and `tests.services.gms` describe what they give."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from metadata_assets.core import redaction
from tests.services.browser import browser_page
from tests.services.gms import GMS, ChangeLog
from tests.services.gms.tls import Certificates
from tests.services.inboxes import Mailbox, Webhook
from tests.services.kafka import kafka_broker
from tests.services.kubernetes import kubernetes_server
from tests.services.mysql import mariadb_server, mysql_server
from tests.services.official import official_client
from tests.services.postgres import postgres_server
from tests.services.process import Service, Unavailable
from tests.services.redis import redis_server
from tests.services.topics import Topic
from tests.support.mirror import Mirror
from tests.support.pipeline import DEFAULTS, rest, write_recipe
from tests.support.table import AspectTable

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")

SERVERS = {"mysql", "mariadb", "postgres", "kafka", "redis"}
SLOW_FIXTURES = SERVERS | {"database", "official", "page", "flink", "api_server"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & _fixtures(item):
            item.add_marker(pytest.mark.slow)


def _fixtures(item):
    """Those that a test names, and servers that it is given by name for `getfixturevalue`."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = set(getattr(item, "fixturenames", ()))
    if "request" in names:
        names |= SERVERS & {value for value in parameters if isinstance(value, str)}
    return names


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip a test whose service this machine cannot provide, except in CI."""
    report = yield
    in_ci = os.environ.get("CI", "").lower() in {"true", "1"}
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and not in_ci:
        report.outcome = "skipped"
        report.longrepr = (__file__, 0, str(call.excinfo.value))
    return report


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Keep a test away from the developer's own state, credentials and servers."""
    for name in list(os.environ):
        ours = name.startswith(("DATAHUB_", "METADATA_ASSETS_", "KAFKA_", "DAGSTER_HOME", "KUBE"))
        if ours and not name.startswith("DATAHUB_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("METADATA_ASSETS_HOME", str(tmp_path / ".metadata-assets"))
    monkeypatch.setenv("DATAHUB_SKIP_CONFIG", "true")
    monkeypatch.setenv("DATAHUB_TELEMETRY_ENABLED", "false")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "true")
    redaction.forget_all()  # Other tests' passwords.


@pytest.fixture(autouse=True)
def _garbage_collected():
    """The command line freezes the heap, and a test may run it in this process."""
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def _started():
    return []


@pytest.fixture(autouse=True)
def _servers_running(_started):
    """A test that stops a shared server, and fails, must not take later tests with it."""
    for server in _started:
        server.start()


def _share(server_context, started: list[Service]):
    with server_context as server:
        started.append(server)
        yield server
        started.remove(server)


@pytest.fixture(scope="session")
def mysql(_started):
    yield from _share(mysql_server(), _started)


@pytest.fixture(scope="session")
def mariadb(_started):
    yield from _share(mariadb_server(), _started)


@pytest.fixture(scope="session")
def postgres(_started):
    yield from _share(postgres_server(), _started)


@pytest.fixture(scope="session")
def kafka(_started):
    yield from _share(kafka_broker(), _started)


@pytest.fixture(scope="session")
def redis(_started):
    yield from _share(redis_server(), _started)


@pytest.fixture(scope="session")
def api_server():
    with kubernetes_server() as server:
        yield server


@pytest.fixture
def kubernetes(api_server):
    """The API server, with no resource of Flink's on it."""
    yield api_server
    api_server.clear()


@pytest.fixture(params=["mysql", "mariadb", "postgres"])
def database(request):
    return request.getfixturevalue(request.param).create_database()


@pytest.fixture(scope="session")
def official():
    return official_client()


@pytest.fixture
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def gms():
    with GMS() as server:
        yield server


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture
def mailbox():
    with Mailbox() as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def table(tmp_path):
    """A source DataHub's aspect table, in SQLite."""
    return AspectTable.in_sqlite(tmp_path)


@pytest.fixture
def copy_recipe(tmp_path, table, gms, monkeypatch):
    """Writes the recipe that copies `table` to `gms`. Keywords are the source's config."""
    monkeypatch.setattr("metadata_assets.engine.delivery.sender.FIRST_PAUSE_SECONDS", 0.001)

    def write(sink=(), top=(), **config):
        settings = {"retry_max_times": 1, "max_threads": 4} | dict(sink)
        top = {"verification": {"wait_seconds": 0}} | dict(top)
        return write_recipe(tmp_path, table.source(**config), rest(gms, **settings), **top)

    return write


@pytest.fixture
def no_ingestion_page(monkeypatch):
    """Recipes keep their runs off that page, for a test that looks at every write."""
    monkeypatch.setitem(DEFAULTS, "reporting", [{"type": "datahub", "config": {"enabled": False}}])


@pytest.fixture
def log(kafka, gms):
    """The source's timeseries topic."""
    return Topic(kafka, gms.registry, "mcl", partitions=3)


@pytest.fixture
def changes(kafka, gms, table):
    """The source's versioned topic, on which `table` announces its changes through `table.log`."""
    topic = Topic(kafka, gms.registry, "mcl", partitions=3)
    table.log = ChangeLog(topic)
    return topic


@pytest.fixture
def mirror(tmp_path, table, changes, log, gms):
    return Mirror(tmp_path, table, changes, log, gms)


@pytest.fixture
def inbox(kafka, gms):
    """The target's proposal topic."""
    return Topic(kafka, gms.registry, "mcp", partitions=3)
