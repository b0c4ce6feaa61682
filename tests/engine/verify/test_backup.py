"""A copy into a file, and a restore from one."""

import json

import pytest

from metadata_assets import Proposal
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.file_format import encode_entry
from tests.services.topics import profile
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.table import START, dataset
from tests.support.verifying import (
    LIVE,
    OWNERS,
    TAGS,
    add_datasets,
    delete_row,
    deletions,
    found,
    plant,
    verified,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.json"


@pytest.fixture
def backup(tmp_path, table, file):
    sink = {"type": "file", "config": {"filename": str(file)}}
    return lambda top=(), **config: write_recipe(
        tmp_path, table.source(**config), sink, **dict(top)
    )


@pytest.fixture
def restore(tmp_path, gms, file):
    def write(*records, **config):
        if records:
            file.write_bytes(b"[" + b",\n".join(map(encode_entry, records)) + b"]")
        block = source("file", path=str(file), **config)
        return write_recipe(tmp_path, block, rest(gms), "restore", verification={"wait_seconds": 0})

    return write


def add_tag(number, name, op="add"):
    tag = f"urn:li:tag:{name}"
    patch = [{"op": op, "path": f"/tags/{tag}", "value": {"tag": tag}}]
    return Proposal(dataset(number), "globalTags", json.dumps(patch).encode(), change_type="PATCH")


def test_a_backup_is_proved_and_so_is_its_restore(table, gms, backup, restore):
    add_datasets(table, range(5), ownership=OWNERS)
    table.write(dataset(0), "status", {"removed": True}, at=START.replace(year=2025))
    result = invoke("run", backup({"verification": {"after_run": True}}, include_all_versions=True))
    assert (result.returncode, "The target is equal" in result.stdout) == (0, True)
    gms.put("urn:li:dataHubSecret:password", "dataHubSecretKey", {})
    gms.put("urn:li:dataHubPolicy:own", "dataHubPolicyInfo", {"editable": False})
    deliver(restore())
    result = invoke("verify", restore(), "--exact")
    assert (result.returncode, "20 records match" in result.stdout) == (0, True)


def test_a_backup_that_is_out_of_date(table, backup):
    add_datasets(table, range(3), ownership=OWNERS)
    deliver(recipe := backup())
    table.write(dataset(0), "status", {"removed": True})
    table.write(dataset(0), "globalTags", TAGS)
    delete_row(table, dataset(1), "ownership")
    table.delete(dataset(2))
    report = verified(recipe)
    assert found(report) == {
        ("different", dataset(0), "status"),
        ("missing", dataset(0), "globalTags"),
        ("extra", dataset(1), "ownership"),
        ("only_on_target", dataset(2), None),
    }
    assert "--repair" not in report.failures[0]
    assert invoke("verify", recipe, "--repair").returncode == 2


def test_a_backup_that_is_absent_or_cut_short(table, backup, file):
    add_datasets(table, range(3))
    with pytest.raises(PermanentError, match=r"backup\.json"):
        verified(backup())
    deliver(backup())
    file.write_bytes(file.read_bytes()[:-40])
    report = verified(backup())
    assert (report.source["missing"], "backup.json, record 9" in report.failures[0]) == (1, True)


def test_a_file_is_compared_by_what_it_leaves(gms, restore):
    recipe = restore(
        Proposal.of(dataset(1), "status", {"removed": True}),
        Proposal.of(dataset(1), "status", LIVE),
        Proposal.of(dataset(1), "globalTags", TAGS),
        add_tag(1, "new"),
        Proposal.of(dataset(1), "datasetProfile", profile(1)),
        Proposal.of(dataset(1), "datasetProfile", profile(2)),
        add_tag(2, "first"),
        add_tag(2, "second"),
        add_tag(2, "first", "remove"),
        Proposal.of(dataset(3), "status", LIVE),
        Proposal(dataset(3), "datasetKey", change_type="DELETE"),
    )
    deliver(recipe)
    report = verified(recipe, exact=True)
    assert (report.source["verdict"], report.source["matched"]) == ("equal", 6)
    gms.put(dataset(1), "globalTags", TAGS)
    gms.put(dataset(2), "globalTags", {"tags": []})
    gms.put(dataset(3), "datasetKey", {})
    assert found(verified(recipe)) == {
        ("different", dataset(1), "globalTags"),
        ("different", dataset(2), "globalTags"),
        ("different", dataset(3), "datasetKey"),
    }
    assert verified(recipe, repair=True).source["verdict"] == "equal"


def test_a_restore_is_made_exact(gms, restore):
    deliver(recipe := restore(Proposal.of(dataset(1), "status", LIVE)))
    gms.put(dataset(1), "globalTags", TAGS)
    gms.put("urn:li:dataHubSecret:password", "dataHubSecretKey", {})
    plant(gms, dataset(2))
    report = verified(recipe, exact=True, repair=True, force=True)
    assert (report.source["verdict"], len(deletions(gms))) == ("equal", 2)
    assert ("urn:li:dataHubSecret:password", "dataHubSecretKey") in gms.aspects


def test_a_file_read_for_one_aspect_deletes_only_that(gms, restore):
    recipe = restore(Proposal.of(dataset(1), "globalTags", TAGS), aspect="globalTags")
    plant(gms, dataset(2), globalTags=TAGS)
    assert verified(recipe, exact=True, repair=True, force=True).source["verdict"] == "equal"
    assert {name for urn, name in gms.aspects if urn == dataset(2)} == {"datasetKey", "status"}


def test_a_damaged_file_deletes_nothing(gms, restore, file):
    deliver(recipe := restore(*(Proposal.of(dataset(n), "status", LIVE) for n in range(3))))
    file.write_bytes(file.read_bytes()[:-40])
    report = verified(recipe, exact=True, repair=True, force=True)
    assert (report.outcome, deletions(gms)) == ("incomplete", [])
