"""A token that may write some entities and not others."""

import pytest

from metadata_assets.core.errors import TransientError
from tests.support.pipeline import deliver, invoke, letters
from tests.support.table import START, dataset, status

pytestmark = pytest.mark.slow

TAG = "urn:li:tag:gold"


@pytest.fixture(params=["named by the server", "from a proxy"])
def forbid(request, gms):
    """DataHub's own 403 lists the URNs. Another one does not."""

    def by_type(entity_type):
        if request.param == "named by the server":
            return gms.privileges.deny("write", on=entity_type)
        return gms.faults.refuse(lambda it: it.entity_type == entity_type, 403, "Forbidden")

    return by_type


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_retry_sends_nothing_but_the_letter(table, gms, copy_recipe, forbid):
    table.fill(10)
    table.write(TAG, "tagProperties", {"name": "gold"})
    forbid("tag")
    deliver(recipe := copy_recipe(lookback_seconds=0))
    for n in range(10):
        gms.put(dataset(n), "status", status("edited"))
    gms.requests.clear()
    assert invoke("dead-letters", "retry", recipe).returncode == 1
    assert deliver(recipe)["outcome"] == "incomplete"
    assert {it.urn for request in gms.writes for it in request.proposals} == {TAG}


def test_forbidden_definitions_do_not_block_a_first_copy(table, gms, copy_recipe, forbid):
    table.fill(10)
    platform = {"name": "p", "type": "OTHERS", "datasetNameDelimiter": "."}
    table.insert(
        (f"urn:li:dataPlatform:p{n}", "dataPlatformInfo", platform, START) for n in range(90)
    )
    forbid("dataPlatform")
    assert deliver(recipe := copy_recipe())["outcome"] == "incomplete"
    assert (len(gms.aspects), len(letters(recipe))) == (10, 90)


def test_a_right_that_is_lost_later_blocks_no_other_type(table, gms, copy_recipe, forbid):
    table.fill(3)
    deliver(recipe := copy_recipe())
    forbid("dataset")
    for n in range(200):
        table.write(dataset(n), "status", status("newer"))
    table.write(TAG, "tagProperties", {"name": "gold"})
    deliver(recipe)
    assert ((TAG, "tagProperties") in gms.aspects, len(letters(recipe))) == (True, 200)


def test_a_token_that_may_write_nothing_stops_the_run(table, gms, copy_recipe):
    table.fill(2500)
    with gms.privileges.only("VIEW_ENTITY_PAGE"), pytest.raises(TransientError, match="403"):
        deliver(recipe := copy_recipe())
    assert letters(recipe) == []
    deliver(recipe)
    assert gms.aspects == table.current


def test_many_forbidden_records_cost_few_requests(table, gms, copy_recipe, forbid):
    names = (f"urn:li:tag:t{n}" if n % 10 < 3 else dataset(n) for n in range(3000))
    table.insert((urn, "status", status(0), START) for urn in names)
    rule = forbid("tag")
    deliver(recipe := copy_recipe({"max_threads": 15}, lookback_seconds=0))
    assert (len(gms.aspects), len(letters(recipe))) == (2100, 900)
    assert len(gms.requests) < 400
    gms.requests.clear()
    deliver(recipe)
    assert len(gms.requests) < 12
    rule.release()
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects == table.current


def test_forbidden_urns_of_one_type_cost_few_requests(table, gms, copy_recipe):
    table.fill(300)
    for n in range(0, 300, 3):
        gms.privileges.deny("write", on=dataset(n))
    sink = deliver(recipe := copy_recipe())["steps"]["versioned_aspects"]["sink"]
    assert (len(gms.aspects), len(gms.writes) < 20) == (200, True)
    assert all(letter["reason"].endswith(letter["urn"]) for letter in letters(recipe))
    assert list(sink["dead_letters_by_reason"].values()) == [100]


def test_check_names_the_privileges_and_writes_nothing(gms, copy_recipe):
    gms.privileges.revoke("MANAGE_POLICIES", "MANAGE_SYSTEM_OPERATIONS")
    result = invoke("check", copy_recipe({"mode": "ASYNC"}))
    assert (result.returncode, gms.writes) == (0, [])
    assert "ok      privilege: EDIT_ENTITY, to write" in result.stdout
    assert "warning privilege: The token lacks MANAGE_POLICIES" in result.stdout
    assert "no MANAGE_SYSTEM_OPERATIONS, only needed to see the backlog" in result.stdout


def test_check_lists_them_where_the_server_does_not_tell(gms, copy_recipe):
    gms.faults.fail(404, times=None, when=lambda request: "graphql" in request.path)
    assert "It takes EDIT_ENTITY to write" in invoke("check", copy_recipe()).stdout
