"""Patches are applied as DataHub applies them, and their arrival can be told from the result."""

import copy
import time
from contextlib import closing

import pytest

from metadata_assets.core.model import patch
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.proposal import Proposal
from tests.support.changing import dataset, tags
from tests.support.patch_cases import CASES, NOW, patch_record

A = dataset("a")
SOURCE = patch.ATTRIBUTION_SOURCE
APPLIED = [case for case in CASES if case.result is not None]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


def is_matched(record, value):
    stored = None if value is None else Proposal.of(*record.key, value)
    return compare(record, stored, server=True).kind == MATCHED


def left_by(*records):
    with closing(FinalState()) as state:
        state.apply(records)
        [record] = state.records()
        return record


@each(CASES)
def test_a_patch_gives_datahubs_result(case):
    stored, given = copy.deepcopy((case.stored, case.patch))
    if case.result is None:
        with pytest.raises(ValueError):
            patch.apply(case.aspect, stored, given, NOW)
    else:
        assert patch.apply(case.aspect, stored, given, NOW) == case.result
    assert (stored, given) == (case.stored, case.patch)


@each(APPLIED)
def test_a_patch_that_arrived_matches(case):
    record = patch_record(A, case.aspect, case.patch)
    assert is_matched(record, case.result)
    deletion = Proposal(*record.key, change_type="DELETE")
    before = deletion if case.stored is None else Proposal.of(*record.key, case.stored)
    assert is_matched(left_by(before, record), case.result)


def leaves(value, path=()):
    """Lists the strings, numbers and flags in a value by path, whatever its arrays' order."""
    if isinstance(value, dict):
        return {leaf for name in value for leaf in leaves(value[name], (*path, name))}
    if isinstance(value, list):
        return {leaf for element in value for leaf in leaves(element, path)}
    return {(path, value)}


def has_own_effect(case):
    """Tells whether the operations change anything that an empty patch would not."""
    empty = case.patch | {"patch": []} if isinstance(case.patch, dict) else []
    if case.stored is None:
        return True
    return leaves(patch.apply(case.aspect, case.stored, empty, NOW)) != leaves(case.result)


@each([case for case in APPLIED if has_own_effect(case)])
def test_a_lost_patch_does_not_match(case):
    assert not is_matched(patch_record(A, case.aspect, case.patch), case.stored)


def test_a_stamp_that_the_server_adds_has_the_time_of_day():
    stamp = patch.apply("ownership", None, [])["lastModified"]
    assert stamp["time"] == pytest.approx(1000 * time.time(), abs=60_000)


@pytest.mark.parametrize(
    ("aspect", "stored", "operations", "expected"),
    [
        ("dataFlowInfo", None, [add("/name", "n")], {"name": "n", "customProperties": {}}),
        ("dataFlowInfo", None, [add("/project", "p")], None),
        ("versionProperties", None, [add("/comment", "c")], None),
        ("schemaMetadata", {"fields": []}, [add("/hash", "h")], None),
        ("editableContainerProperties", None, [add("/description", "d")], {"description": "d"}),
        (
            "globalTags",
            None,
            [add("/tags/a/context", "c")],
            {"tags": [{"tag": "a", "context": "c"}]},
        ),
        ("status", {"removed": True}, [{"op": "test", "path": "/removed", "value": False}], None),
        ("status", {}, [{"op": "replace", "path": "/removed", "value": True}], None),
        (
            "editableDatasetProperties",
            {"name": "n"},
            [{"op": "move", "from": "/name", "path": "/description"}],
            {"description": "n"},
        ),
        (
            "editableDatasetProperties",
            {"name": "n"},
            [{"op": "copy", "from": "/name", "path": "/description"}],
            {"name": "n", "description": "n"},
        ),
    ],
)
def test_what_datahubs_source_says_beyond_the_cases(aspect, stored, operations, expected):
    if expected is None:
        with pytest.raises(ValueError):
            patch.apply(aspect, stored, operations)
    else:
        assert patch.apply(aspect, stored, operations) == expected
        assert is_matched(patch_record(A, aspect, operations), expected)


def test_several_patches_are_each_judged_by_their_own_keys():
    old, new = "urn:li:tag:old", "urn:li:tag:new"
    adding = {
        "arrayPrimaryKeys": {"tags": [SOURCE, "tag"]},
        "patch": [add(f"/tags//{new}", {"tag": new})],
    }
    removing = {"arrayPrimaryKeys": {"tags": ["tag", SOURCE]}, "patch": [remove(f"/tags/{old}")]}
    record = left_by(*(patch_record(A, "globalTags", it) for it in (removing, removing, adding)))
    assert is_matched(record, tags("new"))
    assert not is_matched(record, tags("old", "new"))
    assert not is_matched(record, tags())


def test_a_lost_attribution_of_a_domain_does_not_match():
    association = {"domain": "d", "attribution": {"source": "s"}}
    keys = {"domainAssociations": [SOURCE, "domain"]}
    given = {"arrayPrimaryKeys": keys, "patch": [add("/domainAssociations/s/d", association)]}
    before = {"domains": ["d"], "domainAssociations": [{"domain": "d"}]}
    record = patch_record(A, "domains", given)
    assert not is_matched(record, before)
    assert is_matched(record, patch.apply("domains", before, given))


@pytest.mark.parametrize(
    ("change_type", "before", "entity_exists", "after"),
    [
        *((name, b"old", True, b"new") for name in ("UPSERT", "RESTATE", "UPDATE")),
        ("DELETE", b"old", True, None),
        ("CREATE", None, True, b"new"),
        ("CREATE_ENTITY", None, False, b"new"),
    ],
)
def test_each_change_type_leaves_its_value(change_type, before, entity_exists, after):
    record = Proposal(A, "status", b"new", change_type=change_type)
    assert apply(record, before, entity_exists=entity_exists) == after


@pytest.mark.parametrize(("change_type", "before"), [("CREATE", b"old"), ("CREATE_ENTITY", None)])
def test_creating_what_exists_is_refused_or_with_a_header_dropped(change_type, before):
    record = Proposal(A, "status", b"new", change_type=change_type)
    with pytest.raises(ValueError, match="already exists"):
        apply(record, before, entity_exists=True)
    record.headers = {"If-None-Match": "*"}
    assert apply(record, before, entity_exists=True) == before
