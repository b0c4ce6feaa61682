"""The token's own user, and the users, groups and policies that only the target has."""

import json

import pytest

from tests.services.gms.privileges import ACTOR
from tests.support.changing import Setup, deletion
from tests.support.pipeline import deliver, invoke, letters
from tests.support.table import dataset
from tests.support.verifying import KIM, LIVE, add_datasets, deletions, found, verified

pytestmark = pytest.mark.slow

BOTS, OTHERS = "urn:li:corpGroup:bots", "urn:li:corpGroup:others"
ACCESS = {
    "status": LIVE,
    "roleMembership": {"roles": ["urn:li:dataHubRole:Admin"]},
    "nativeGroupMembership": {"nativeGroups": [BOTS]},
}
LOCKED_OUT = {
    "status": {"removed": True},
    "corpUserStatus": {
        "status": "SUSPENDED",
        "lastModified": {"time": 0, "actor": KIM},
    },
    "roleMembership": {"roles": []},
    "groupMembership": {"groups": []},
    "nativeGroupMembership": {"nativeGroups": []},
}
NAMED = {"displayName": "Robot"}


def add_user(gms, urn):
    for aspect, value in ({"corpUserKey": {"username": urn.split(":")[-1]}} | ACCESS).items():
        gms.put(urn, aspect, value)


def add_policy(gms, name, **actors):
    urn = f"urn:li:dataHubPolicy:{name}"
    gms.put(urn, "dataHubPolicyKey", {"id": name})
    gms.put(urn, "dataHubPolicyInfo", {"editable": True, "actors": actors})
    return urn


def access_of(gms, urn):
    return {name: gms.aspects[urn, name] for name in LOCKED_OUT if (urn, name) in gms.aspects}


def asks_who(request):
    return request.path == "/api/graphql"


def test_a_copy_leaves_the_tokens_access_and_its_plan_and_proof_agree(table, gms, copy_recipe):
    for urn in (ACTOR, KIM):
        add_user(gms, urn)
        for aspect, value in (LOCKED_OUT | {"corpUserEditableInfo": NAMED}).items():
            table.write(urn, aspect, value)
    plan = json.loads(invoke("plan", recipe := copy_recipe(), "--json").stdout)
    assert {it["aspect"] for it in plan["changes"] if it["urn"] == ACTOR} == {
        "corpUserEditableInfo"
    }
    result = invoke("run", recipe, "--force")
    assert (result.returncode, "token's own user" in result.stdout + result.stderr) == (0, True)
    assert (access_of(gms, ACTOR), access_of(gms, KIM)) == (ACCESS, LOCKED_OUT)
    assert gms.aspects[ACTOR, "corpUserEditableInfo"]["displayName"] == "Robot"
    report = verified(recipe, exact=True)
    assert report.source["verdict"] == "equal"
    assert "what the token's own access depends on" in report.source["not_compared"]


def test_the_server_is_asked_only_once_and_only_about_users(table, gms, copy_recipe):
    add_datasets(table, range(3))
    deliver(recipe := copy_recipe())
    verified(recipe, exact=True, repair=True)
    assert not any(map(asks_who, gms.requests))
    for name in "abc":
        table.write(f"urn:li:corpuser:{name}", "status", LIVE)
    deliver(recipe)
    assert sum(map(asks_who, gms.requests)) == 1


def test_a_file_deletes_other_users_but_not_the_tokens(tmp_path, gms):
    add_user(gms, ACTOR)
    add_user(gms, KIM)
    Setup(tmp_path, gms).run(deletion(ACTOR, "roleMembership"), deletion(ACTOR), deletion(KIM))
    assert (access_of(gms, ACTOR), KIM in gms.entities) == (ACCESS, False)


def test_a_mirror_does_not_carry_over_the_deletion_of_the_tokens_user(table, gms, copy_recipe):
    for urn in (ACTOR, KIM):
        table.write(urn, "corpUserKey", {"username": urn.split(":")[-1]})
    deliver(recipe := copy_recipe(mirror=True))
    table.delete(ACTOR)
    table.delete(KIM)
    assert invoke("run", recipe, "--force").returncode == 0
    assert (ACTOR in gms.entities, KIM in gms.entities) == (True, False)


def test_undo_leaves_a_user_that_the_token_now_belongs_to(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    run_id = setup.run(*((urn, "corpUserEditableInfo", NAMED) for urn in (ACTOR, KIM)))
    result = setup.undo(run_id)
    assert (result.returncode, ACTOR in gms.entities, KIM in gms.entities) == (0, True, False)


def test_a_dead_letter_that_would_lock_the_token_out_is_closed(tmp_path, gms):
    add_user(gms, ACTOR)
    setup = Setup(tmp_path, gms)
    with gms.faults.fail(404, times=None, when=asks_who), gms.privileges.deny("write", on=ACTOR):
        setup.run((ACTOR, "roleMembership", {"roles": []}))
    assert len(letters(setup.recipe)) == 1
    assert invoke("dead-letters", "retry", setup.recipe).returncode == 0
    assert (access_of(gms, ACTOR), letters(setup.recipe)) == (ACCESS, [])


def test_a_server_that_names_no_user_loses_none_without_force(table, gms, copy_recipe):
    add_user(gms, KIM)
    table.write(KIM, "status", {"removed": True})
    gms.faults.fail(404, times=None, when=asks_who)
    result = invoke("run", recipe := copy_recipe())
    assert (result.returncode, "--force" in result.stdout + result.stderr) == (1, True)
    assert (access_of(gms, KIM), len(letters(recipe))) == (ACCESS, 1)
    assert invoke("run", recipe, "--force").returncode == 0
    assert gms.aspects[KIM, "status"] == {"removed": True}


def test_a_repair_deletes_the_targets_own_users_only_by_force(table, gms, copy_recipe):
    add_datasets(table, [1])
    deliver(recipe := copy_recipe())
    add_user(gms, ACTOR)
    add_user(gms, KIM)
    for group in (BOTS, OTHERS):
        gms.put(group, "corpGroupKey", {"name": group.split(":")[-1]})
    needed = {ACTOR, BOTS, add_policy(gms, "a", users=[ACTOR]), add_policy(gms, "b", groups=[BOTS])}
    others = {KIM, OTHERS, add_policy(gms, "c", users=[KIM])}
    report = verified(recipe, exact=True, repair=True)
    assert (report.outcome, report.source["verdict"], deletions(gms)) == ("succeeded", "equal", [])
    assert found(report) == {("spared", urn, None) for urn in needed | others}
    assert "only the target has: 3" in report.warnings[0]
    report = verified(recipe, exact=True, repair=True, force=True)
    assert (report.outcome, report.sink["entities_deleted"]) == ("succeeded", 3)
    assert set(gms.entities) & {*needed, *others, dataset(1)} == {*needed, dataset(1)}
    assert access_of(gms, ACTOR) == ACCESS


def test_a_repair_leaves_the_role_of_a_token_user_that_the_source_has(table, gms, copy_recipe):
    add_user(gms, ACTOR)
    gms.put(ACTOR, "corpUserEditableInfo", NAMED)
    table.write(ACTOR, "corpUserKey", {"username": "ingestion"})
    report = verified(copy_recipe(), exact=True, repair=True, force=True)
    assert (report.source["verdict"], report.sink["aspects_deleted"]) == ("equal", 1)
    assert access_of(gms, ACTOR) == ACCESS
