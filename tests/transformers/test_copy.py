"""Transformers in an incremental copy, with its retries and its verification."""

import json

import pytest

from tests.support.pipeline import deliver, invoke, letters, rest, write_recipe
from tests.support.table import START, AspectTable
from tests.transformers.chain import ANA, BO, ORDERS, USERS, owners, step

STEPS = [
    step("rewrite_urns", env={"PROD": "STG"}),
    step("simple_add_dataset_ownership", owner_urns=[ANA]),
]


@pytest.mark.slow
def test_a_transformed_copy_is_kept_up_retried_and_verified(gms, tmp_path):
    table = AspectTable.in_sqlite(tmp_path)
    table.insert(
        [
            (ORDERS, "ownership", {"owners": owners(BO)}, START),
            (USERS, "status", {"removed": False}, START),
        ]
    )
    recipe = write_recipe(tmp_path, table.source(lookback_seconds=0), rest(gms), transformers=STEPS)
    orders, users = (name.replace("PROD", "STG") for name in (ORDERS, USERS))

    with gms.faults.refuse(lambda sent: sent.key == (users, "ownership"), 422, "not yet"):
        deliver(recipe)
    assert [(it["urn"], it["aspect"]) for it in letters(recipe)] == [(users, "ownership")]

    table.write(ORDERS, "status", {"removed": False})
    deliver(recipe)

    assert letters(recipe) == []
    assert gms.aspects[users, "ownership"]["owners"] == owners(ANA)
    assert gms.aspects[orders, "ownership"]["owners"] == owners(BO, ANA)
    assert (orders, "status") in gms.aspects
    assert "PROD" not in json.dumps(list(gms.aspects))
    verified = invoke("verify", recipe)
    assert verified.returncode == 0, verified.stdout + verified.stderr
