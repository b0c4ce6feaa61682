import pytest

from metadata_assets.clients import database
from metadata_assets.clients.database import DatabaseConfig, database_errors
from metadata_assets.core.errors import PermanentError, TransientError


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(database, "CONNECT_TIMEOUT_SECONDS", 1)


@pytest.mark.slow
def test_a_port_that_never_greets_is_given_up(gms):
    config = DatabaseConfig(sqlalchemy_uri=f"mysql+pymysql://user@127.0.0.1:{gms.port}/db")
    with pytest.raises(TransientError, match="timed out"), database_errors(config.identity):
        config.engine(read_timeout=3600).connect()


def test_a_query_may_take_longer_than_the_greeting(mysql):
    config = DatabaseConfig(**mysql.create_database().connection)
    with config.engine(read_timeout=60).connect() as connection:
        assert connection.exec_driver_sql("SELECT SLEEP(1.5)").scalar() == 0


@pytest.mark.parametrize("setting", ["ssl-mode=REQUIRED", "sslmode=REQUIRED"])
def test_a_wrong_postgres_setting_is_no_outage(tmp_path, setting):
    config = DatabaseConfig(sqlalchemy_uri=f"postgresql:///db?host={tmp_path}&{setting}")
    with pytest.raises(PermanentError, match=r"ssl-?mode"), database_errors(config.identity):
        config.engine().connect()
