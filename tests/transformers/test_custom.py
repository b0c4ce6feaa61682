"""A user's own transformer."""

import sys

import pytest
from pydantic import ValidationError

from metadata_assets.core.errors import TransientError, UsageError
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.transformers import TransformerChoice
from tests.services.topics import Topic, change_log, profile
from tests.support.pipeline import deliver, letters, rest, source, write_recipe
from tests.transformers.chain import ORDERS, USERS, status, step, through, transformed

MODULE = """
import abc
from metadata_assets import Proposal
from metadata_assets import TransientError

class Tier:
    def __init__(self, config):
        self.tier = config["tier"]

    def transform(self, record):
        if record.aspect == "status":
            yield record
            yield Proposal.of(record.urn, "subTypes", {"typeNames": [self.tier]})

class Faulty:
    def __init__(self, config):
        self.result = config["result"]

    def transform(self, record):
        if "orders" not in record.urn:
            return [record]
        record.value = b"changed"
        return {"none": None, "one": record, "dict": [{}], "broken": [record]}[self.result]

class Early(Tier):
    def __init__(self, config):
        raise TransientError("The directory is down.")

class Official(abc.ABC):
    def create(self): ...
    def transform(self): ...
"""


@pytest.fixture(autouse=True)
def users_module(tmp_path, monkeypatch):
    (tmp_path / "team_transformers.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("team_transformers", None)


@pytest.mark.parametrize("path", ["team_transformers.Tier", "team_transformers:Tier"])
def test_it_keeps_drops_and_adds_records(path):
    given = [status(ORDERS), Proposal.of(ORDERS, "domains", {})]
    kept, added = transformed([step(path, tier="gold")], given)
    assert kept == status(ORDERS)
    assert (added.json(), added.origin) == ({"typeNames": ["gold"]}, (ORDERS, "status"))


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("none", "must yield records"),
        ("one", "must yield records"),
        ("dict", "It is a dict"),
        ("broken", "not JSON"),
        ("unknown", "KeyError"),
    ],
)
def test_its_failure_costs_one_record(result, cause):
    steps = [step("team_transformers.Faulty", result=result)]
    [batch] = through(steps, [Batch([status(ORDERS), status(USERS)], {"at": 1})])
    [refusal] = batch.refused
    assert (batch.records, batch.position) == ([status(USERS)], {"at": 1})
    assert refusal.record == status(ORDERS)
    assert cause in refusal.reason


def test_an_entity_that_it_fails_on_is_not_removed_as_stale(tmp_path, gms):
    file = tmp_path / "metadata.json"
    file.write_bytes(b"\n".join(encode_entry(status(name)) for name in (ORDERS, USERS)))
    files = source("file", path=str(file), stateful_ingestion={"enabled": True})
    deliver(write_recipe(tmp_path, files, rest(gms)))
    steps = [step("team_transformers.Faulty", result="none")]
    report = deliver(write_recipe(tmp_path, files, rest(gms), transformers=steps))
    assert (report["outcome"], gms.aspects[ORDERS, "status"]) == ("incomplete", {"removed": False})


def test_a_message_that_it_fails_on_arrives_once_it_is_mended(tmp_path, kafka, gms):
    log = Topic(kafka, gms.registry, config={"retention.ms": "-1"})
    log.add(change_log(1, urn=ORDERS))
    swap = step("rewrite_urns", env={"PROD": "DEV", "DEV": "PROD"})
    faulty = [swap, step("team_transformers.Faulty", result="none")]
    for _ in range(2):
        deliver(recipe := write_recipe(tmp_path, log.source(), rest(gms), transformers=faulty))
        assert (len(letters(recipe)), gms.all_timeseries) == (1, {})
    deliver(mended := write_recipe(tmp_path, log.source(), rest(gms), transformers=[swap]))
    key = (ORDERS.replace("PROD", "DEV"), "datasetProfile")
    assert (letters(mended), gms.all_timeseries) == ([], {key: [profile(1)]})


def test_a_failure_to_start_stops_the_run():
    with pytest.raises(UsageError, match="did not start: KeyError: 'tier'"):
        transformed([step("team_transformers.Tier")], [])
    with pytest.raises(TransientError):
        transformed([step("team_transformers.Early")], [])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing.Tier", "No module named 'missing'"),
        ("team_transformers.Missing", "has no attribute"),
        ("team_transformers.abc", "must be a class"),
    ],
)
def test_a_wrong_path_is_refused_at_load(path, cause):
    with pytest.raises(ValidationError, match=cause):
        TransformerChoice.model_validate(step(path))


def test_a_class_for_the_official_client_is_left_to_it():
    assert TransformerChoice.model_validate(step("team_transformers.Official")).is_official
    assert not TransformerChoice.model_validate(step("team_transformers.Tier")).is_official
