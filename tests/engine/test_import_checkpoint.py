import base64
import bz2
import json

import pytest

from metadata_assets.sources.datahub import official as checkpoints
from tests.services.topics import aspect_table, change_log, dataset
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

NAME = "move (eu, us)"
JOB = "urn:li:dataJob:(urn:li:dataFlow:(datahub,move %28eu%2C us%29,prod),datahub_ingestion)"
STATE = b'{"database_createdon_ts": 1704283200000, "kafka_offsets": {}}'  # 2024-01-03 12:00


def checkpoint(payload=STATE, serde="utf-8"):
    state = {"formatVersion": "1.0", "serde": serde, "payload": payload.decode("latin-1")}
    return {"timestampMillis": 1, "pipelineName": NAME, "state": state}


def as_file(value):
    aspect = {"aspectName": "datahubIngestionCheckpoint", "aspect": {"json": value}}
    return json.dumps([{"entityUrn": JOB.replace("datahub,", "file,")} | aspect], indent=2)


@pytest.fixture
def recipe(tmp_path, gms):
    database = {"scheme": "sqlite", "database": str(tmp_path / "source.sqlite")}
    copy = source("datahub", database_connection=database)
    return write_recipe(tmp_path, copy, rest(gms), pipeline_name=NAME)


def test_the_checkpoint_on_the_target_is_taken_over_once(recipe, gms):
    assert "`pipeline_name` must be" in invoke("state", "import", recipe).stderr
    packed = checkpoint(base64.b85encode(bz2.compress(STATE)), "base85-bz2-json")
    gms.put(JOB, "datahubIngestionCheckpoint", packed)
    result = invoke("state", "import", recipe)
    assert result.returncode == 0
    assert "createdon 2024-01-02 10:00:00" in result.stdout
    assert "metadata-assets verify" in result.stdout
    again = invoke("state", "import", recipe)
    assert (again.returncode, "state reset" in again.stderr) == (1, True)
    assert not gms.writes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, recipe, encoding):
    file = tmp_path / "state.json"
    file.write_text(as_file(checkpoint()), encoding, newline="\r\n")
    assert "2024-01-02 10:00:00" in invoke("state", "import", recipe, "--file", file).stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (as_file(checkpoint(b"anything", "base85")), "is a pickle"),
        (as_file(checkpoint(b"!!", "base85-bz2-json")), "Cannot decode"),
        (as_file(checkpoint(serde="zstd")), "zstd"),
        (as_file(checkpoint(b'{"urns": []}')), "unknown field `urns`"),
        (as_file(checkpoint(b'{"database_createdon_ts": 1e30}')), "database_createdon_ts"),
        (as_file(checkpoint(b"{}")), "no position"),
        (as_file(checkpoint() | {"pipelineName": "other"}), "`pipeline_name` must be"),
        ("[1]", "not a checkpoint file"),
        ("", "Cannot read"),
    ],
    ids=lambda value: value[:20],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(tmp_path, recipe, content, words):
    (tmp_path / "state.json").write_text(content)
    result = invoke("state", "import", recipe, "--file", tmp_path / "state.json")
    assert result.returncode and words in result.stderr
    assert "No checkpoint" in invoke("state", "show", recipe).stdout


@pytest.mark.parametrize("provider", ["datahub", "file"])
def test_a_copy_that_the_official_client_began_goes_on_here(
    tmp_path, official, mysql, log, gms, monkeypatch, provider
):
    database = mysql.create_database()
    rows = [(dataset(number), "status", {"removed": False}) for number in range(60)]
    settings = {"filename": str(tmp_path / "state.json")} if provider == "file" else {}
    config = {
        "database_connection": aspect_table(database, rows),
        "stateful_ingestion": {
            "enabled": True,
            "state_provider": {"type": provider, "config": settings},
        },
    }
    # That client waits ten seconds for a topic to fall silent, so only one case has a topic.
    copy = log.source(**config) if provider == "datahub" else source("datahub", **config)
    recipe = write_recipe(tmp_path, copy, rest(gms), pipeline_name=NAME)
    log.add(*map(change_log, range(10)), partition=0)
    # Twelve hours behind UTC, its checkpoint lies twelve hours after the last row.
    began = official.run_cli("ingest", "-c", recipe, env={"TZ": "Etc/GMT+12"})
    assert began.returncode == 0, began.stdout + began.stderr
    database.execute(
        f"INSERT INTO metadata_aspect_v2 VALUES ('{dataset(60)}', 'status', 0, "
        """'{"removed": false}', NULL, '2024-01-03 11:00:01', 'test', NULL)"""
    )
    log.add(change_log(10), partition=0)
    log.add(change_log(11), partition=1)
    monkeypatch.setattr(checkpoints, "STEP_BACK_MESSAGES", 3)
    assert invoke("state", "import", recipe).returncode == 0
    gms.requests.clear()
    assert deliver(recipe)["outcome"] == "succeeded"
    sent = {(it.urn, it.aspect) for it in gms.proposals}
    assert {urn for urn, aspect in sent if aspect == "status"} == set(map(dataset, range(45, 61)))
    if provider == "datahub":
        profiled = {urn for urn, aspect in sent if aspect == "datasetProfile"}
        assert profiled == set(map(dataset, range(7, 12)))
