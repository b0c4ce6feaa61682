"""What only the target has: finding it, and deleting it and nothing else."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, timedelta

import pytest

from metadata_assets import Proposal, SinkResource
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from metadata_assets.state.notes import LAST_PROOF
from tests.services.gms import GMS
from tests.support.pipeline import deliver, invoke, lite, rest, source, write_recipe
from tests.support.table import START, AspectTable, dataset
from tests.support.verifying import (
    KIM,
    LIVE,
    OWNERS,
    TAGS,
    add_datasets,
    delete_row,
    deletions,
    found,
    is_deletion,
    key_of,
    plant,
    verified,
    verify,
)

pytestmark = pytest.mark.slow

PURGE = {"exact": True, "repair": True, "force": True}
TO_STAGING = {"type": "rewrite_urns", "config": {"env": {"PROD": "STG"}}}
ADD_TAG = {"type": "simple_add_dataset_tags", "config": {"tag_urns": ["urn:li:tag:gold"]}}
TRANSFORMERS = """
from metadata_assets import Proposal

class Base:
    def __init__(self, config): ...

class DropOwners(Base):
    def transform(self, record):
        return [] if record.aspect == "ownership" else [record]

class Rename(Base):
    def transform(self, record):
        record.urn = record.urn.replace("shop.", "shop.copy_of_")
        return [record]

class Duplicate(Base):
    def transform(self, record):
        yield record
        yield Proposal(record.urn.replace("shop.", "shop.copy_of_"), record.aspect, record.value)

class Derive(Base):
    def transform(self, record):
        owned = Proposal.of(record.urn, "subTypes", {"typeNames": ["Owned"]})
        return [owned if record.aspect == "ownership" else record]
"""


@pytest.fixture
def custom(tmp_path, monkeypatch):
    (tmp_path / "exact_transformers.py").write_text(TRANSFORMERS)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name: {"transformers": [{"type": f"exact_transformers.{name}"}]}
    sys.modules.pop("exact_transformers", None)


def staged(name):
    return dataset(name).replace("PROD", "STG")


def test_a_revoked_role_removed_owners_and_a_deleted_dataset(table, gms, copy_recipe):
    add_datasets(table, range(30), ownership=OWNERS)
    table.write(KIM, "corpUserKey", {"username": "kim"})
    table.write(KIM, "roleMembership", {"roles": ["urn:li:dataHubRole:Editor"]})
    deliver(recipe := copy_recipe())
    result = invoke("verify", recipe, "--exact")
    assert result.returncode == 0
    assert result.stdout.splitlines()[-1].startswith("The target is equal to the source. ")

    delete_row(table, KIM, "roleMembership")
    delete_row(table, dataset(1), "ownership")
    table.delete(dataset(2))
    result = invoke("verify", recipe, "--repair")
    assert (result.returncode, deletions(gms)) == (0, [])
    for line in (
        f"extra roleMembership {KIM}",
        f"extra ownership {dataset(1)}",
        f"only_on_target {dataset(2)}",
    ):
        assert line in result.stdout
    *_, scope, last_line = result.stdout.splitlines()
    assert "complete, but not equal: it has 2 extra aspects and 1 entity" in last_line
    assert "testResults" in scope and "instance entities" in scope
    result = invoke("verify", recipe, "--exact")
    assert (result.returncode, "--exact --repair" in result.stderr) == (1, True)

    before = set(gms.aspects)
    result = invoke("verify", recipe, "--exact", "--repair")
    assert result.returncode == 0
    assert "Deleted 1 entity and 2 aspects." in result.stdout
    assert before - set(gms.aspects) == {
        (KIM, "roleMembership"),
        (dataset(1), "ownership"),
        *(key for key in before if key[0] == dataset(2)),
    }


def test_what_a_transformer_made_is_extra_once_it_is_taken_out(table, gms, copy_recipe):
    add_datasets(table, range(2))
    deliver(recipe := copy_recipe(top={"transformers": [ADD_TAG]}))
    assert verified(recipe, exact=True).source["verdict"] == "equal"
    extra = {it for it in found(verified(copy_recipe())) if it[0] == "extra"}
    assert extra == {("extra", dataset(n), "globalTags") for n in range(2)}


def test_what_a_server_adds_by_itself_stays(table, gms, copy_recipe):
    add_datasets(table, [1], schemaMetadata=SCHEMA)
    deliver(recipe := copy_recipe())
    field = f"urn:li:schemaField:({dataset(1)},id)"
    for urn, aspect, value in (
        (dataset(1), "browsePathsV2", {"path": [{"id": "shop"}]}),
        (dataset(1), "dataPlatformInstance", {"platform": "urn:li:dataPlatform:mysql"}),
        (dataset(1), "siblings", {"siblings": [], "primary": True}),
        (field, "schemaFieldKey", {}),
        (field, "schemaFieldAliases", {"aliases": [field]}),
        (field, "status", LIVE),
        ("urn:li:dataPlatform:newdb", "dataPlatformKey", {}),
        ("urn:li:dataHubRole:Editor", "dataHubRoleKey", {}),
        ("urn:li:corpuser:datahub", "corpUserKey", {}),
        ("urn:li:ownershipType:__system__none", "ownershipTypeKey", {}),
        ("urn:li:dataHubPageModule:your_assets", "dataHubPageModuleKey", {}),
        ("urn:li:dataJob:(urn:li:dataFlow:(datahub,a,prod),mysql_stale)", "dataJobKey", {}),
    ):
        gms.put(urn, aspect, value)
    report = verified(recipe, **PURGE)
    assert (report.source["verdict"], deletions(gms)) == ("equal", [])
    assert report.source["added_by_server"] == 12
    instance = {"instance": "urn:li:dataPlatformInstance:(urn:li:dataPlatform:mysql,eu)"}
    gms.put(
        dataset(1), "dataPlatformInstance", {"platform": "urn:li:dataPlatform:mysql"} | instance
    )
    assert found(verified(recipe)) == {("extra", dataset(1), "dataPlatformInstance")}


SCHEMA = {
    "schemaName": "t",
    "platform": "urn:li:dataPlatform:mysql",
    "version": 0,
    "hash": "",
    "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
    "fields": [],
}


def test_a_custom_timeseries_is_never_deleted_as_an_aspect(table, gms, copy_recipe):
    """That route would delete other entities' values too."""
    add_datasets(table, [1])
    deliver(recipe := copy_recipe())
    gms.custom_aspects = {"acmeScore"}
    gms.put(dataset(1), "acmeScore", {"timestampMillis": 1})
    assert (verified(recipe, **PURGE).source["verdict"], deletions(gms)) == ("equal", [])


def test_what_the_recipe_leaves_out_stays(table, gms, copy_recipe):
    add_datasets(table, [1, "hidden"])
    filters = {"exclude_aspects": ["globalTags"], "urn_pattern": {"deny": [".*theirs"]}}
    deliver(recipe := copy_recipe(include_soft_deleted_entities=False, **filters))
    table.write(dataset("hidden"), "status", {"removed": True})
    gms.put(dataset("hidden"), "ownership", OWNERS)
    gms.put(dataset(1), "globalTags", TAGS)
    gms.put("urn:li:dataHubPolicy:own", "dataHubPolicyKey", {})
    gms.put("urn:li:dataHubPolicy:own", "dataHubPolicyInfo", {"editable": False})
    gms.put("urn:li:dataHubSecret:password", "dataHubSecretKey", {})
    plant(gms, dataset("theirs"))
    report = verified(recipe, **PURGE)
    assert (report.source["verdict"], deletions(gms)) == ("equal", [])
    assert "globalTags" in " ".join(report.source["not_compared"])
    assert report.source["out_of_scope"] == 11


def test_an_entity_with_an_excluded_aspect_is_named_and_kept(table, gms, copy_recipe):
    plant(gms, dataset(1), globalTags=TAGS)
    report = verified(copy_recipe(exclude_aspects=["globalTags"]), **PURGE)
    [finding] = report.source["findings"]
    assert (report.outcome, finding["kind"], deletions(gms)) == ("incomplete", "only_on_target", [])
    assert "globalTags" in finding["reason"] and "by hand" in report.failures[0]


@pytest.mark.parametrize(("gone", "deleted"), [(21, 21), (22, 0)])
def test_deletions_stop_at_the_limit(table, gms, copy_recipe, gone, deleted):
    add_datasets(table, range(210))
    gms.rewrites.default_aspects = False
    deliver(recipe := copy_recipe())
    for n in range(gone):
        table.delete(dataset(n))
    if not deleted:
        gms.remove(dataset(99), "status")
    report = verified(recipe, exact=True, repair=True)
    assert (len(deletions(gms)), report.outcome == "succeeded") == (deleted, bool(deleted))
    if not deleted:
        assert "66 of 629 aspects" in report.failures[0]
        assert "--force" in report.failures[0] and report.sink["repaired"] == 1
        assert invoke("verify", recipe, "--exact", "--repair", "--force").returncode == 0
        assert len(deletions(gms)) == gone


def test_the_recipe_sets_the_limit(table, gms, copy_recipe):
    for n in range(21):
        plant(gms, dataset(n))
    recipe = copy_recipe(top={"verification": {"wait_seconds": 0, "max_delete_percent": 100}})
    assert verified(recipe, exact=True, repair=True).sink["entities_deleted"] == 21


def test_nothing_is_deleted_when_the_source_is_not_wholly_read(table, gms, copy_recipe):
    table.write(dataset(1), "status", "{cut")
    plant(gms, dataset(2))
    report = verified(copy_recipe(), **PURGE)
    assert ("Nothing was deleted" in report.failures[0], deletions(gms)) == (True, [])


@pytest.mark.parametrize("transformers", [[], [TO_STAGING], [TO_STAGING, ADD_TAG]])
def test_what_comes_back_at_the_source_is_not_deleted(table, gms, copy_recipe, transformers):
    """The rows return under old stamps, as after a restore, while the repair is under way."""
    on_target = staged if transformers else dataset
    add_datasets(table, range(4), ownership=OWNERS)
    deliver(recipe := copy_recipe(top={"transformers": transformers}))
    delete_row(table, dataset(0), "ownership")
    table.delete(dataset(1))
    table.delete(dataset(2))
    gms.remove(on_target(3), "status")
    with ThreadPoolExecutor() as pool, gms.faults.hold(times=1) as resend:
        repairing = pool.submit(verified, recipe, **PURGE)
        resend.wait()
        table.insert([(dataset(0), "ownership", OWNERS, START)])
        add_datasets(table, [1], ownership=OWNERS)
        resend.release()
    assert (repairing.result().outcome, len(deletions(gms))) == ("succeeded", 1)
    assert {urn for urn, name in gms.aspects if name == "ownership"} == set(
        map(on_target, (0, 1, 3))
    )


def test_what_comes_back_during_its_deletion_is_sent_again(table, gms, copy_recipe):
    add_datasets(table, [1])
    deliver(recipe := copy_recipe())
    table.delete(dataset(1))
    with ThreadPoolExecutor() as pool, gms.faults.hold(times=1, when=is_deletion) as deletion:
        repairing = pool.submit(verified, recipe, **PURGE)
        deletion.wait()
        table.write(dataset(1), "datasetKey", key_of(dataset(1)))
        table.write(dataset(1), "globalTags", TAGS)
        deletion.release()
    repairing.result()
    assert gms.aspects[dataset(1), "globalTags"] == TAGS
    assert (dataset(1), "datasetProperties") not in gms.aspects


def test_scope_is_decided_by_the_urn_at_the_source(table, gms, copy_recipe):
    add_datasets(table, [1, 2, "private"], ownership=OWNERS)
    top = {"transformers": [TO_STAGING]}
    deliver(copy_recipe(top=top))
    table.delete(dataset(1))
    delete_row(table, dataset(2), "ownership")
    plant(gms, dataset("own"))  # The recipe writes nothing in PROD.
    plant(gms, dataset("own").replace("PROD", "DEV"))
    recipe = copy_recipe(top=top, urn_pattern={"allow": [r".*PROD\)"], "deny": [".*private"]})
    assert found(verified(recipe)) == {
        ("only_on_target", staged(1), None),
        ("extra", staged(2), "ownership"),
    }
    assert (verified(recipe, **PURGE).outcome, len(deletions(gms))) == ("succeeded", 2)


def test_an_entity_that_the_source_has_but_filters_out_is_not_deleted(table, gms, copy_recipe):
    """Two URNs of the source lead to it: one that is deleted, and one that is filtered out."""
    table.write(staged(1), "datasetKey", key_of(staged(1)))
    plant(gms, staged(1))
    recipe = copy_recipe(top={"transformers": [TO_STAGING]}, urn_pattern={"deny": [".*STG"]})
    assert (verified(recipe, **PURGE).source["verdict"], deletions(gms)) == ("equal", [])


def test_what_a_transformer_drops_is_out_of_scope(table, gms, copy_recipe, custom):
    add_datasets(table, [1], ownership=OWNERS)
    add_datasets(table, [2])
    deliver(recipe := copy_recipe(top=custom("DropOwners")))
    for n in (1, 2):
        gms.put(dataset(n), "ownership", OWNERS)
    gms.put(dataset(2), "globalTags", TAGS)
    assert found(verified(recipe)) == {("extra", dataset(2), "globalTags")}


def test_what_a_transformer_derives_from_a_changing_row_stays(table, gms, copy_recipe, custom):
    add_datasets(table, [1], ownership=OWNERS)
    deliver(recipe := copy_recipe(top=custom("Derive")))
    with opened(recipe) as run:
        table.write(dataset(1), "ownership", OWNERS)  # Too new for this run's scan.
        report = verify(run, **PURGE)
    assert (report.source["verdict"], deletions(gms)) == ("equal", [])


def test_a_transformer_that_renames_entities(table, gms, copy_recipe, custom):
    first, second = (dataset(n).replace("shop.", "shop.copy_of_") for n in (1, 2))
    add_datasets(table, [1, 2], ownership=OWNERS)
    deliver(recipe := copy_recipe(top=custom("Rename")))
    delete_row(table, dataset(1), "ownership")
    table.delete(dataset(2))
    report = verified(recipe, **PURGE)
    assert (first, "ownership") not in gms.aspects
    assert (found(report), report.outcome) == ({("only_on_target", second, None)}, "incomplete")
    assert "custom transformer" in report.source["findings"][0]["reason"]


def test_a_transformer_that_makes_two_entities_of_one(table, gms, copy_recipe, custom):
    copy = dataset(1).replace("shop.", "shop.copy_of_")
    add_datasets(table, [1])
    deliver(recipe := copy_recipe(top=custom("Duplicate")))
    gms.put(dataset(1), "ownership", OWNERS)
    gms.put(copy, "globalTags", TAGS)
    expected = {("extra", dataset(1), "ownership"), ("extra", copy, "globalTags")}
    assert found(verified(recipe)) == expected


def test_an_excluded_key_aspect_keeps_entities_but_hides_no_aspect(table, gms, copy_recipe):
    add_datasets(table, [1, 2], ownership=OWNERS)
    deliver(recipe := copy_recipe(exclude_aspects=["datasetKey"]))
    delete_row(table, dataset(1), "ownership")
    table.delete(dataset(2))
    report = verified(recipe, **PURGE)
    assert (report.sink["aspects_deleted"], report.sink["entities_deleted"]) == (4, 0)


@pytest.mark.parametrize("transformers", [[], [TO_STAGING]])
def test_a_repair_of_random_damage_changes_only_what_is_in_scope(
    table, gms, copy_recipe, transformers
):
    rng, on_target = random.Random(3), staged if transformers else dataset
    values = {"status": LIVE, "subTypes": {"typeNames": ["View"]}, "globalTags": TAGS}
    wanted, rows = {}, []
    for name in [*range(150), *(f"private{n}" for n in range(30))]:
        ours, theirs = (rng.sample(sorted(values), rng.randint(0, 3)) for _ in range(2))
        rows += [(dataset(name), "datasetKey", key_of(dataset(name)), START)] if ours else []
        rows += [(dataset(name), aspect, values[aspect], START) for aspect in ours]
        for aspect in theirs:
            gms.put(on_target(name), "datasetKey", key_of(on_target(name)))
            gms.put(
                on_target(name), aspect, {"removed": True} if aspect == "status" else values[aspect]
            )
        if "private" in str(name):
            wanted |= {
                key: value
                for key, value in gms.aspects.items()
                if key[0] == on_target(name) and key[1] in values
            }
        else:
            wanted |= {(on_target(name), aspect): values[aspect] for aspect in ours}
    table.insert(rows)
    recipe = copy_recipe(top={"transformers": transformers}, urn_pattern={"deny": [".*private"]})
    assert verified(recipe, **PURGE).source["verdict"] == "equal"
    assert {key: value for key, value in gms.aspects.items() if key[1] in values} == wanted
    assert set(gms.entities) == {urn for urn, _ in wanted}


def test_a_type_that_cannot_be_listed_is_a_gap(table, gms, copy_recipe):
    def refuse_listing(name):
        gms.faults.fail(
            403, times=None, when=lambda it: it.action == "listUrns" and name in it.body
        )

    refuse_listing(b'"dataHubSecret"')
    assert verified(recipe := copy_recipe(), exact=True).source["verdict"] == "equal"
    recipe = copy_recipe(include_instance_entities=["dataHubSecret"])
    plant(gms, dataset(1))
    assert found(verified(recipe)) == {("only_on_target", dataset(1), None)}
    report = verified(recipe, **PURGE)
    assert (report.outcome, report.source["verdict"], found(report)) == (
        "incomplete",
        "complete",
        set(),
    )
    assert report.source["gaps"][0].startswith("The target would not list dataHubSecret, so")
    assert verified(recipe).outcome == "succeeded"


def test_a_refused_deletion_fails_it(table, gms, copy_recipe):
    add_datasets(table, [1])
    deliver(recipe := copy_recipe())
    gms.put(dataset(1), "globalTags", TAGS)
    gms.faults.fail(422, times=None, when=is_deletion)
    report = verified(recipe, **PURGE)
    assert (report.sink["aspects_deleted"], report.source["extra"]) == (0, 1)
    assert "dead-letters list" in report.failures[-1]


def test_a_deletion_on_its_way_is_waited_for(table, gms, copy_recipe):
    add_datasets(table, [1])
    deliver(recipe := copy_recipe(top={"verification": {"wait_seconds": 60}}))
    gms.put(dataset(1), "globalTags", TAGS)
    assert verified(recipe).source["extra"] == 1  # At once.
    threading.Timer(1, gms.remove, (dataset(1), "globalTags")).start()
    assert verified(recipe, exact=True).source["verdict"] == "equal"


def test_the_catalog_as_target(tmp_path, table):
    add_datasets(table, [1])
    deliver(recipe := write_recipe(tmp_path, table.source(), lite(tmp_path / "c.duckdb")))
    planted = [Proposal.of(dataset(n), "globalTags", TAGS) for n in (1, 2)]
    SinkResource(recipe=str(recipe)).write(planted)
    assert found(verified(recipe)) == {
        ("extra", dataset(1), "globalTags"),
        ("only_on_target", dataset(2), None),
    }
    assert verified(recipe, **PURGE).source["verdict"] == "equal"


def test_the_targets_database(tmp_path, table, database):
    add_datasets(table, [1])
    add_datasets(target := AspectTable(database), [1, 2], globalTags=TAGS, testResults={})
    target.write("urn:li:dataHubSecret:password", "dataHubSecretKey", {})
    block = {"database_connection": database.reader().connection, "wait_seconds": 0}
    recipe = write_recipe(tmp_path, table.source(), {"type": "console"}, verification=block)
    assert found(verified(recipe)) == {
        ("extra", dataset(1), "globalTags"),
        ("only_on_target", dataset(2), None),
    }


def test_a_source_that_is_read_through_its_api(tmp_path, gms):
    with GMS() as origin:
        for n in (1, 2):
            plant(origin, dataset(n))
        plant(gms, dataset(1), globalTags=TAGS)
        plant(gms, dataset(3))
        recipe = write_recipe(
            tmp_path,
            source("datahub", pull_from_datahub_api=True),
            rest(gms),
            datahub_api={"server": origin.url},
            verification={"wait_seconds": 0},
        )
        report = verified(recipe, **PURGE)
        assert (report.source["verdict"], report.source["sources"]) == ("equal", [origin.url])
        assert {key for key in gms.aspects if key[1] != "datasetKey"} == {
            (dataset(n), "status") for n in (1, 2)
        }


def test_flags_that_make_no_sense_are_refused(copy_recipe):
    start = START.replace(tzinfo=UTC)
    with pytest.raises(UsageError, match="whole target"):
        verified(copy_recipe(), Window(start, start + timedelta(days=1)), exact=True)
    result = invoke("verify", copy_recipe(), "--repair", "--force")
    assert (result.returncode, "--exact and --repair" in result.stderr) == (2, True)


def test_the_last_proof_of_the_whole_target_is_kept(table, gms, copy_recipe):
    def proof():
        with opened(recipe) as run:
            kept = run.state.notes.read(LAST_PROOF)
        return kept and (kept.result, kept.passed, kept.time)

    recipe, start = copy_recipe(), START.replace(tzinfo=UTC)
    verified(recipe, Window(start, start + timedelta(days=1)))
    assert proof() is None
    report = verified(recipe)
    assert proof() == ("equal", True, report.timing.stop_time)
    plant(gms, dataset(1))
    for exact in (False, True):
        verified(recipe, exact=exact)
        assert proof()[:2] == ("complete", not exact)
    add_datasets(table, [2])
    verified(recipe)
    assert proof()[:2] == ("different", False)
