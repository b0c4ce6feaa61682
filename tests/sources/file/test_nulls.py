"""A file may write an absent field as null, which a server refuses."""

import json

import pytest

from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.file import SOURCE
from tests.support.pipeline import deliver, rest, source, write_recipe
from tests.support.scans import read_stream
from tests.support.table import dataset


@pytest.mark.parametrize("nested_string", [False, True])
def test_records_are_stored_without_their_nulls(tmp_path, gms, nested_string):
    profile = {
        "timestampMillis": 1,
        "rowCount": None,
        "fieldProfiles": [{"fieldPath": "a", "min": None}],
    }
    records = [
        Proposal.of(dataset(1), "datasetProperties", {"name": "a", "description": None}),
        Proposal.of(dataset(1), "datasetProfile", profile),
    ]
    path = tmp_path / "in.json"
    path.write_bytes(b"\n".join(encode_entry(it, nested_string=nested_string) for it in records))
    report = deliver(write_recipe(tmp_path, source("file", path=str(path)), rest(gms)))
    assert (report["outcome"], gms.skipped) == ("succeeded", [])
    assert gms.aspects[dataset(1), "datasetProperties"]["name"] == "a"
    [sent] = [it for it in gms.proposals if it.aspect == "datasetProfile"]
    assert json.loads(sent.raw) == {"timestampMillis": 1, "fieldProfiles": [{"fieldPath": "a"}]}


@pytest.mark.parametrize(
    ("change_type", "given", "expected"),
    [
        (
            "UPSERT",
            rb'{"n":1.10,"big":1e400,"a" : null,"s":"x: null"}',
            rb'{"n":1.10,"big":1e400,"s":"x: null"}',
        ),
        ("UPSERT", rb'{"a":[{"b":null,"c":"\ud800"},null]}', rb'{"a":[{"c":"\ud800"},null]}'),
        ("UPSERT", b'{"op":"add","value":null}', b'{"op":"add"}'),
        ("PATCH", b'[{"op":"add","value":{"a":null}}]', b'[{"op":"add","value":{}}]'),
        (
            "PATCH",
            b'{"patch":[{"op":"add","value":null}],"a":null}',
            b'{"patch":[{"op":"add","value":null}]}',
        ),
    ],
)
def test_nothing_else_changes(tmp_path, change_type, given, expected):
    path = tmp_path / "in.json"
    path.write_bytes(encode_entry(Proposal(dataset(1), "custom", given, None, change_type)))
    [record], _ = read_stream(SOURCE, "records", path=str(path))
    assert record.value == expected
