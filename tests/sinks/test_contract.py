"""What every sink promises. `make test-datahub` also runs it against a named server."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from metadata_assets import Proposal, SinkResource
from metadata_assets.catalog import stored
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.recipe.loader import load
from tests.services.gms import remote
from tests.services.topics import Topic
from tests.support.pipeline import lite, rest, source, write_recipe

_TAGS = set()
"""The URNs that the running test has made up."""


@dataclass
class Target:
    sink: dict
    read: Callable
    """Gives {key: value} for some keys."""


def last_of(entries):
    return {(it["entityUrn"], it["aspectName"]): it["aspect"]["json"] for it in entries}


def values(records):
    return {record.key: record.json() for record in records}


@pytest.fixture(
    params=["SYNC", "ASYNC", "ASYNC_BATCH", "lite", "file", "console", "kafka"]
    + ["named-SYNC", "named-ASYNC_BATCH"] * bool(remote.URL)
)
def target(request, tmp_path, gms, capfd):
    file = tmp_path / "out"
    match request.param:
        case "lite":
            return Target(
                lite(file), lambda keys: values(stored.lookup(CatalogFile.at(file), keys))
            )
        case "file":
            sink = {"type": "file", "config": {"filename": str(file)}}
            return Target(sink, lambda _: last_of(json.loads(file.read_bytes())))
        case "console":
            lines = lambda: capfd.readouterr().out.split("\n")[:-1]  # noqa: E731
            return Target({"type": "console"}, lambda _: last_of(map(json.loads, lines())))
        case "kafka":
            topic = Topic(request.getfixturevalue("kafka"), gms.registry, "mcp", partitions=3)
            consumer = gms.consume(topic)
            return Target(topic.sink(), lambda _: consumer.wait() or gms.aspects)
        case "named-SYNC" | "named-ASYNC_BATCH":
            server = {"server": remote.URL, "token": remote.TOKEN}
            http, mode = Http(ServerConfig(**server).http_endpoint()), request.param.split("-")[1]
            _TAGS.clear()
            request.addfinalizer(lambda: remote.Remote(remote.URL, remote.TOKEN).remove(_TAGS))
            sink = {"type": "datahub-rest", "config": server | {"mode": mode}}
            return Target(sink, lambda keys: values(reads.current(http, keys)))
    return Target(rest(gms, mode=request.param), lambda _: gms.aspects)


@pytest.fixture
def recipe(tmp_path, target):
    return write_recipe(tmp_path, source("file", path="unused"), target.sink)


def tag(description, name=None):
    name = name or f"contract-{uuid.uuid4()}"
    _TAGS.add(f"urn:li:tag:{name}")
    return Proposal.of(
        f"urn:li:tag:{name}", "tagProperties", {"name": name, "description": description}
    )


def arrives(target, records):
    report, expected = SinkResource(sink=target.sink).write(records), values(records)
    unreadable = target.sink["type"] == "datahub-kafka"
    counted = report["sink"]["unconfirmed" if unreadable else "total_records_written"]
    assert (report["failures"], counted) == ([], len(records))
    assert target.read(list(expected)) == expected


def test_any_text_arrives_unchanged(target, recipe):
    texts = ["é ÿ", "数据 😀", "'; DROP TABLE x; --", '"\\\n\t\u2028', "x" * 300_000]
    arrives(target, [tag(text) for text in texts])


def test_the_last_write_to_a_key_wins(target, recipe):
    run = uuid.uuid4()
    arrives(target, [tag(str(n), f"contract-{run}-{n % 7}") for n in range(150)])


def test_nothing_to_write_is_no_error(target, recipe):
    arrives(target, [])


def test_a_record_that_is_not_json_costs_one_record(target):
    good, bad = tag("fine"), Proposal(*tag("cut").key, b'{"name')
    report = SinkResource(sink=target.sink).write([bad, good])
    assert report["sink"]["dead_letters"] == 1
    assert target.read([good.key, bad.key]) == values([good])


def test_check_passes_and_the_identity_lasts(target, recipe):
    sink = load(recipe).recipe.sink
    assert "failed" not in [finding.status for finding in sink.plugin.check(sink.config)]
    identities = set()
    for _ in range(2):
        SinkResource(sink=target.sink).write([tag("a")])
        identities.add(sink.plugin.identity(sink.config))
    assert len(identities) == 1
