import subprocess
import sys
import time

import psutil
import pytest
import sqlalchemy as sa
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.services import cache
from tests.services.kafka import unsecured_token
from tests.services.process import Process


def test_a_reader_can_select_and_nothing_else(database):
    reader = database.reader(password="p@ss/:%'\\#?")
    database.execute("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
    assert reader.execute("SELECT n FROM t") == [(1,)]
    with pytest.raises(sa.exc.DBAPIError, match="denied"):
        reader.execute("INSERT INTO t VALUES (2)")


def test_commits_survive_a_kill(database):
    database.execute("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
    database.server.kill()
    with pytest.raises(sa.exc.OperationalError):
        database.execute("SELECT 1")
    database.server.start()
    assert database.execute("SELECT n FROM t") == [(1,)]


def test_mysql_is_not_mariadb(mysql):
    assert mysql.execute("SELECT VERSION()")[0][0].startswith("8.")


def test_postgres_does_not_sort_by_bytes(postgres):
    assert postgres.create_database().execute("SELECT 'a' < 'B'") == [(True,)]


def test_kafka_keeps_a_large_transactional_message_across_a_restart(kafka):
    topic = kafka.create_topic(partitions=2)
    connection = {"bootstrap.servers": kafka.bootstrap, "log_level": 0}
    producer = Producer({**connection, "transactional.id": "t", "message.max.bytes": 6 << 20})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"x" * 5_200_000, partition=1)
    producer.commit_transaction(60)
    kafka.restart()
    consumer = Consumer({**connection, "group.id": "g"})
    consumer.assign([TopicPartition(topic, 1, 0)])
    assert len(consumer.poll(60).value()) == 5_200_000
    consumer.close()


def test_kafka_takes_sasl_logins(kafka):
    topic = kafka.create_topic()
    for login in kafka.plain_config, {**kafka.oauth_config, "oauth_cb": unsecured_token}:
        producer = Producer({"bootstrap.servers": kafka.sasl_bootstrap, **login})
        producer.poll(0)
        assert topic in producer.list_topics(timeout=30).topics


def test_redis_answers(redis):
    assert pytest.importorskip("redis").from_url(redis.url).ping()


def test_the_browser_runs_scripts(page):
    page.set_content("<button onclick='this.textContent = 6 * 7'>?</button>")
    page.click("button")
    assert page.text_content("button") == "42"


@pytest.mark.slow
def test_a_failed_start_shows_the_log(tmp_path):
    server = Process(["sh", "-c", "echo no such flag"], log=tmp_path / "log", ready=lambda: False)
    with pytest.raises(RuntimeError, match="exited:\nno such flag"):
        server.start()


@pytest.mark.slow
def test_a_server_dies_with_the_process_that_started_it(tmp_path, pytestconfig):
    code = f"""
import os, pathlib
from tests.services.process import Process
server = Process(["sleep", "600"], log=pathlib.Path({str(tmp_path / "log")!r}), ready=lambda: True)
server.start()
print(server.pid, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=pytestconfig.rootpath, **pipes) as test:
        server = psutil.Process(int(test.stdout.readline()))
        test.kill()
    deadline = time.monotonic() + 30
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if server.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(server.pid)
            time.sleep(0.02)


def test_an_interrupted_download_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)

    def interrupted(directory):
        (directory / "half").mkdir(parents=True)
        raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost"):
        cache.cached("tool", interrupted)
    assert list(cache.cached("tool", lambda directory: directory.mkdir()).iterdir()) == []
    assert cache.cached("tool", interrupted) == tmp_path / "tool"
