"""A scan sends a server only what it lacks, and one write for each entity."""

from collections import Counter

import pytest

from metadata_assets.sinks.rest import RestWriter
from tests.support import scan
from tests.support.changing import Setup, add_tag, dataset, owners, profile, properties, tags
from tests.support.pipeline import letters
from tests.support.scan import Scan
from tests.support.table import START, AspectTable

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]

A, B = dataset("a"), dataset("b")
STAMP = {"time": 0, "actor": "urn:li:corpuser:scanner"}
LINEAGE = {"upstreams": [{"dataset": B, "type": "COPY", "auditStamp": STAMP}]}
RECORDS = [
    (A, "datasetProperties", properties("Orders")),
    (A, "globalTags", tags("Gold")),
    (A, "ownership", owners("ann")),
    A,
    (B, "datasetProperties", properties("A long text about the buyers")),
    (B, "subTypes", {"typeNames": ["Table"]}),
]


@pytest.fixture(params=["SYNC", "ASYNC_BATCH"])
def pipeline(request, tmp_path, gms, monkeypatch):
    scan.register(monkeypatch)
    return Scan(Setup(tmp_path, gms, mode=request.param))


def sent_by(pipeline, *records):
    before = len(pipeline.setup.gms.proposals)
    said = pipeline.run(*records)
    return Counter(it.key for it in pipeline.setup.gms.proposals[before:]), said


def test_an_unchanged_entity_costs_one_small_write(pipeline):
    assert sent_by(pipeline, *RECORDS)[0].total() == len(RECORDS)
    sent, said = sent_by(pipeline, *RECORDS)
    # Beside a queue, the merged lists are written first, so one of them is chosen.
    of_a = "status" if pipeline.setup.sink["config"]["mode"] == "SYNC" else "globalTags"
    assert sent == {(A, of_a): 1, (B, "subTypes"): 1}
    assert "(6 unchanged)" in said


def test_a_new_time_lineage_and_timeseries_are_sent(pipeline):
    always = [(A, "upstreamLineage", LINEAGE), (B, "datasetProfile", profile(5))]
    pipeline.run(*RECORDS, *always)
    later = [
        (A, "ownership", owners("ann", at=9)) if it[1] == "ownership" else it for it in RECORDS
    ]
    assert sent_by(pipeline, *later, *always)[0].keys() == {
        (A, "ownership"),
        (A, "upstreamLineage"),
        (B, "datasetProfile"),
        (B, "subTypes"),
    }


def test_an_edit_on_the_target_is_written_over(pipeline):
    pipeline.run(*RECORDS)
    pipeline.setup.edit(A, "datasetProperties", properties("Edited"))
    pipeline.run(*RECORDS)
    assert pipeline.setup.contents()[A, "datasetProperties"]["description"] == "Orders"


def test_the_last_of_two_values_wins_though_the_target_had_it(pipeline):
    pipeline.run(*RECORDS)
    pipeline.run((A, "datasetProperties", properties("Draft")), *RECORDS)
    assert pipeline.setup.contents()[A, "datasetProperties"]["description"] == "Orders"


def test_a_patch_that_adds_nothing_is_skipped(pipeline):
    pipeline.run(A, add_tag(A, "Gold"))
    assert sent_by(pipeline, A, add_tag(A, "Gold"))[0].total() == 1


def test_a_refused_value_is_not_taken_as_held_when_it_comes_again(tmp_path, gms, monkeypatch):
    scan.register(monkeypatch)
    pipeline = Scan(Setup(tmp_path, gms, max_per_batch=1))
    wrong = (A, "subTypes", {"typeNames": 5})
    pipeline.run(A, wrong, wrong, exits=1)
    assert len(letters(pipeline.recipe)) == 1


def description(text):
    return A, (A, "datasetProperties", properties(text))


def test_a_database_that_is_behind_the_server_spares_no_write(tmp_path, gms, monkeypatch):
    scan.register(monkeypatch)
    pipeline, replica = Scan(Setup(tmp_path, gms)), AspectTable.in_sqlite(tmp_path)
    pipeline.run(*description("One"))
    replica.insert((*key, dict(value), START) for key, value in gms.stored.items())
    pipeline.configure(verification={"database_connection": replica.database.connection})
    pipeline.run(*description("Two"))
    pipeline.run(*description("One"))
    assert gms.stored[A, "datasetProperties"]["description"] == "One"


def test_a_value_in_the_queue_does_not_outlast_a_newer_scan(tmp_path, gms, monkeypatch):
    scan.register(monkeypatch)
    pipeline = Scan(Setup(tmp_path, gms, mode="ASYNC_BATCH"))
    pipeline.run(*description("One"))
    gms.backlog.hold()
    pipeline.setup.sink["config"]["confirm"] = False  # A kill leaves the same behind.
    pipeline.configure()
    pipeline.run(*description("Two"))
    del pipeline.setup.sink["config"]["confirm"]
    pipeline.configure()
    ask = RestWriter.backlog

    def ask_and_release(writer):
        lags = ask(writer)
        gms.backlog.release()
        return lags

    monkeypatch.setattr(RestWriter, "backlog", ask_and_release)
    pipeline.run(*description("One"))
    assert gms.stored[A, "datasetProperties"]["description"] == "One"
