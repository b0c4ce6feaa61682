import json

import pytest

from tests.support.pipeline import deliver, rest, source, write_recipe
from tests.support.table import dataset


@pytest.fixture
def scan(tmp_path, gms):
    """Lists these entities. Returns the step, and the URNs that are removed at the server."""

    def run(numbers, extra=(), **settings):
        entries = [
            {
                "entityUrn": dataset(n) if isinstance(n, int) else n,
                "changeType": "UPSERT",
                "aspectName": "status",
                "aspect": {"json": {"removed": False}},
            }
            for n in numbers
        ]
        (file := tmp_path / "listing.json").write_text(json.dumps([*entries, *extra]))
        block = source("file", path=str(file), stateful_ingestion={"enabled": True} | settings)
        step = deliver(write_recipe(tmp_path, block, rest(gms)))["steps"]["records"]
        return step, {urn for (urn, _), value in gms.aspects.items() if value["removed"]}

    return run


def test_what_is_gone_is_removed_once_and_may_come_back(scan):
    scan([0, 1, 2, "urn:li:query:q"])
    step, removed = scan([0, 1])
    assert (step["source"]["num_stale_entities_removed"], removed) == (1, {dataset(2)})
    assert scan([0, 1])[0]["source"]["num_stale_entities_removed"] == 0
    assert scan([0, 1, 2])[1] == set()


@pytest.mark.parametrize(
    "doubtful",
    [
        {"numbers": []},
        {"numbers": [0]},
        {"numbers": [0, 1, 2, 3], "extra": ["unreadable"]},
        {"numbers": [0, 1, 2, 3], "remove_stale_metadata": False},
        {"numbers": [0, 1, 2, 3], "enabled": None},
    ],
)
def test_a_doubtful_listing_removes_nothing_and_forgets_nothing(scan, doubtful):
    scan(range(5))
    assert scan(**doubtful)[1] == set()
    assert scan(range(4))[1] == {dataset(4)}
