"""The memory that `run` takes with large aspects, from a table, an API and a topic, and what a
retry and an undo of them take.

`--size` is the most megabytes of aspects in one copy.
"""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from benchmarks.counting_server import counting_server
from benchmarks.measure import expect, measure, ours, own_home, size_argument
from tests.services.gms import GMS
from tests.services.kafka import kafka_broker
from tests.services.mysql import mysql_server
from tests.services.postgres import postgres_server
from tests.services.topics import Topic, change_log, profile
from tests.support.pipeline import COMMAND, rest, source, write_recipe
from tests.support.table import START, AspectTable, dataset

ROW_MEGABYTES = (3, 15)
MESSAGE_BYTES = 20_000_000


def main(size):
    shapes = [(max(1, size // megabytes), megabytes) for megabytes in ROW_MEGABYTES]
    with counting_server() as server:
        for name, start in (("MySQL", mysql_server), ("Postgres", postgres_server)):
            with start() as database:
                for shape in shapes:
                    _copy(name, shape, server, _table(database.create_database(), *shape).source())
        for count, megabytes in shapes:
            with GMS() as origin:
                for number in range(count):
                    origin.put(dataset(number), "datasetProperties", _properties(megabytes))
                block, api = source("datahub", pull_from_datahub_api=True), {"server": origin.url}
                _copy(
                    "API", (count, megabytes), server, block, datahub_api=api | {"timeout_sec": 99}
                )
        with kafka_broker({"message.max.bytes": MESSAGE_BYTES}) as kafka, GMS() as gms:
            for shape in shapes:
                _copy("Kafka", shape, server, _topic(Topic(kafka, gms.registry), *shape).source())
    _retry_and_undo(shapes[0])


def _retry_and_undo(shape):
    with GMS() as gms, mysql_server() as mysql, tempfile.TemporaryDirectory() as folder:
        block, report = _table(mysql.create_database(), *shape).source(), Path(folder) / "report"
        recipe = write_recipe(Path(folder), block, rest(gms), undo={"enabled": True})
        with gms.faults.refuse(lambda proposal: True, 422, "no"):
            refused = ours(recipe, exit_code=1)
        gms.requests.clear()
        retry = [*COMMAND, "dead-letters", "retry", recipe, "--report-to", report]
        retried = measure(retry, own_home(Path(folder)))
        expect(shape[0], len(gms.aspects))
        undone = ours(recipe, json.loads(report.read_text())["run_id"], "--yes", command="undo")
    print(f"{shape[0]} aspects of {shape[1]} MB, all refused: {refused}")
    print(f"  their retry: {retried}\n  its undo: {undone}")


def _text(megabytes):
    return "x" * (megabytes * 1_000_000)


def _properties(megabytes):
    return {"description": _text(megabytes)}


def _table(database, count, megabytes):
    table, value = AspectTable(database), json.dumps(_properties(megabytes))
    for number in range(count):
        table.insert(
            [(dataset(number), "datasetProperties", value, START + timedelta(number % 40))]
        )
    return table


def _topic(topic, count, megabytes):
    producer = topic.producer(**{"message.max.bytes": MESSAGE_BYTES})
    fields = {"fieldProfiles": [{"fieldPath": "a", "sampleValues": [_text(megabytes)]}]}
    for number in range(count):
        topic.add(change_log(number, value=profile(number) | fields), producer=producer)
    return topic


def _copy(name, shape, server, block, **top_level):
    with tempfile.TemporaryDirectory() as folder:
        measured = ours(write_recipe(Path(folder), block, rest(server), **top_level))
    expect(shape[0], server.take()["proposals"])
    print(f"{name}, {shape[0]} aspects of {shape[1]} MB: {measured}", flush=True)


if __name__ == "__main__":
    main(size_argument(1200))
