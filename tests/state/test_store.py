import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.state import rate, runs, tables
from metadata_assets.state.checkpoints import Checkpoint, Route
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.records import IdRange
from metadata_assets.state.store import StateStore
from tests.support.pipeline import deliver, invoke, letters
from tests.support.table import status

ROUTE = Route("pipeline", "stream", "source", "target")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/new folder/state.db"
    else:
        url = request.getfixturevalue("postgres").create_database().url.replace("+psycopg2", "")
    monkeypatch.setenv("METADATA_ASSETS_STATE_URL", url)
    return url


@pytest.fixture
def store(url):
    with StateStore() as store:
        yield store


def test_the_migrations_end_at_todays_tables(store):
    with store.transaction() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": tables.VERSION_TABLE}
        )
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.VERSION


def test_many_may_create_it_at_once(url):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: StateStore().close(), range(6)))) == 1


def test_a_newer_format_is_refused(store):
    with store.transaction() as connection:
        connection.execute(sa.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '99'"))
    with pytest.raises(PermanentError, match="newer metadata-assets"):
        StateStore()


def test_a_wrong_address_is_not_echoed():
    with pytest.raises(UsageError) as raised:
        StateStore("mysql://user:hunter2-pw@host/db")
    assert "hunter2" not in str(raised.value)


def test_a_lock_dies_with_its_process(store):
    holder = (
        "from metadata_assets.state.store import StateStore\n"
        "lock = StateStore().lock('a'); print(lock.acquire(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as process:
        assert process.stdout.readline() == b"True\n"
        assert store.lock("a").is_taken() and not store.lock("b").is_taken()
        process.kill()
    lock = store.lock("a")
    assert lock.acquire(30)
    lock.release()


def test_a_lock_that_postgres_dropped_is_noticed(postgres):
    database = postgres.create_database()
    with StateStore(database.url) as store, (lock := store.lock("a")).held(0):
        database.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
        )
        with pytest.raises(TransientError, match="dropped the lock"):
            lock.confirm()


def test_a_lock_is_in_a_transaction_which_a_pooler_cannot_share(postgres):
    database = postgres.create_database()
    setting = "idle_in_transaction_session_timeout"
    database.execute(f'ALTER DATABASE "{database.name}" SET {setting} = 9999')
    with StateStore(database.url) as store, (lock := store.lock("a")).held(0):
        held = lock._connection
        assert held.scalar(sa.text(f"SHOW {setting}")) == "0"
        lock.confirm()
        holder = "pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
        found = database.execute(f"SELECT state, backend_xid, backend_xmin FROM {holder}")
        assert found == [("idle in transaction", None, None)]  # So it stops no vacuum.
        held.commit()
        with pytest.raises(TransientError, match="dropped the lock"):
            lock.confirm()


def test_a_dead_letter_keeps_any_bytes_and_an_entitys_deletion_closes_it(store):
    record = Proposal(
        "urn:li:tag:\0\ud800", "a", b"\xff\0", b"{}", "UPSERT", {"h": "1"}, ("u", "a")
    )
    other = Proposal("urn:li:tag:other", "a")
    letters = PipelineState(store, "pipeline").dead_letters(ROUTE)
    letters.add(ROUTE, "run", [Refusal(it, "why\0\ud800") for it in (record, other)], readable=True)
    assert [it.record for it in letters] == [record, other]
    letters.close([IdRange.replaced_by(Proposal(record.urn, "tagKey", change_type="DELETE"))])
    assert [it.key for it in letters.without_values()] == [other.key]


def test_calls_in_an_atomic_block_are_undone_together(store):
    state = PipelineState(store, "pipeline")
    with pytest.raises(ZeroDivisionError), state.atomically():
        state.notes.put("first", 1)
        state.checkpoints(ROUTE).save(Checkpoint({"at": state.notes.get("first")}))
        raise ZeroDivisionError
    assert (state.notes.get("first"), state.checkpoints(ROUTE).load()) == (None, None)


def test_the_rate_limit_is_shared_by_all_who_use_the_store(store):
    with StateStore() as other:
        waits = [rate.reserve(it, "pipeline", 1000) for it in (store, other, store)]
    assert [round(wait, -3) for wait in waits] == [0, 1000, 2000]
    assert rate.reserve(store, "another", 1) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("ahead", [300, 86_400])
def test_time_that_was_booked_under_a_clock_that_was_ahead_is_not_waited_for(store, ahead):
    rate.reserve(store, "pipeline", 1)
    times = [it for it in tables.rates.c if not it.primary_key]
    store.change(tables.rates.update().values({it: it + ahead for it in times}))
    assert rate.reserve(store, "pipeline", 1) == pytest.approx(0, abs=1e-3)


def test_a_booking_that_waited_for_the_store_keeps_the_later_ones(store):
    rate.reserve(store, "pipeline", 1000)
    with StateStore() as other, ThreadPoolExecutor(1) as thread:
        with store.transaction():
            rate.reserve(store, "pipeline", 1000)
            waiting = thread.submit(rate.reserve, other, "pipeline", 1)
            time.sleep(1.5)
            rate.reserve(store, "pipeline", 1000)
        assert round(waiting.result(), -3) == 3000


def test_a_short_booking_waits_for_a_long_one(store):
    rate.reserve(store, "pipeline", 5000)
    assert round(rate.reserve(store, "pipeline", 1), -3) == 5000


def test_only_the_last_steps_are_kept(store, monkeypatch):
    monkeypatch.setattr(runs, "KEPT_STEPS", 3)
    history, step = PipelineState(store, "p").runs, StepReport("run", "failed")
    for n in range(5):
        at = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=n)
        history.record(RunReport("p", str(n), "run", at, {"s": step}, {}), at)
    assert [run.run_id for run in history.latest(9)] == ["4", "3", "2"]


def test_a_pipeline_lives_in_it(url, table, gms, copy_recipe):
    table.fill(3, step=timedelta(days=1))
    with gms.faults.refuse(lambda proposal: proposal.value == status(1)):
        deliver(recipe := copy_recipe())
    assert len(letters(recipe)) == 1
    deliver(recipe)
    shown = invoke("state", "show", recipe).stdout
    assert "createdon: 2024-01-03T00:00:00" in shown and "Dead letters: 0" in shown
    assert shown.index("succeeded") < shown.index("incomplete") < shown.index("type: datahub")
