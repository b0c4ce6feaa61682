"""Large values are parsed piece by piece, and must give the same verdicts as small ones."""

import json

import pytest

from metadata_assets import Proposal
from metadata_assets.core.model.compare import compare, shown
from tests.support.table import dataset

A, B = ({"fieldPath": name, "nativeDataType": "int"} for name in "ab")


def schema(fields, padding):
    value = json.dumps({"fields": fields, "hash": "x" * padding}, indent=len(fields) % 2 or None)
    return Proposal(dataset(1), "schemaMetadata", value.encode())


@pytest.mark.parametrize(
    ("fields", "kind", "differences"),
    [
        ([A, B, A], "matched", []),
        ([A, dict(reversed(B.items())) | {"nullable": False}], "matched", []),
        (
            [A, {"fieldPath": "b"}],
            "fields_dropped",
            [{"path": "fields[1].nativeDataType", "source": "int"}],
        ),
        ([A], "different", [{"path": "fields", "source": [A, B], "target": [A]}]),
        (
            [A, B | {"nativeDataType": "\ud800"}],
            "different",
            [{"path": "fields[1].nativeDataType", "source": "int", "target": "\ud800"}],
        ),
    ],
)
@pytest.mark.parametrize("padding", [0, 2 << 20])
def test_size_does_not_change_the_verdict(fields, kind, differences, padding):
    verdict = compare(schema([A, B], padding), schema(fields, padding), server=True)
    assert (verdict.kind, list(map(shown, verdict.differences))) == (kind, differences)
