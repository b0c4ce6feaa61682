"""A scan keeps what people and other pipelines added, and takes back what it alone gave."""

import pytest

from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.transformers.fields import difference_as_patch
from tests.support import scan
from tests.support.changing import Setup, add_tag, dataset, owners, properties, tags
from tests.support.pipeline import invoke, letters
from tests.support.scan import Scan

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]

A = dataset("a")


@pytest.fixture(autouse=True)
def scans(monkeypatch):
    scan.register(monkeypatch)


@pytest.fixture(params=["server", "catalog"])
def setup(request, tmp_path, gms):
    return Setup(tmp_path, gms if request.param == "server" else None)


def tag_names(setup):
    return {
        it["tag"].removeprefix("urn:li:tag:") for it in setup.contents()[A, "globalTags"]["tags"]
    }


def test_a_persons_tag_stays_and_one_that_the_scan_stops_giving_goes(setup):
    pipeline = Scan(setup)
    pipeline.run(A, (A, "globalTags", tags("Old", "Kept")))
    setup.edit(A, "globalTags", tags("Old", "ByHand"))
    assert "Kept what others added" in pipeline.run(A, (A, "globalTags", tags("New", "Kept")))
    assert tag_names(setup) == {"New", "Kept", "ByHand"}
    pipeline.run(A)
    assert tag_names(setup) == {"ByHand"}


def test_supplying_a_persons_tag_does_not_make_it_ours(setup):
    setup.edit(A, "globalTags", tags("ByHand"))
    pipeline = Scan(setup)
    for names in (["ByHand", "Ours"], ["ByHand"], []):
        pipeline.run(A, (A, "globalTags", tags(*names)))
    assert tag_names(setup) == {"ByHand"}


def test_a_tag_of_two_pipelines_goes_when_both_have_stopped(setup):
    first, second = Scan(setup, "first"), Scan(setup, "second")
    first.run(A, (A, "globalTags", tags("Both")))
    second.run(A, add_tag(A, "Both"))
    first.run(A)
    assert tag_names(setup) == {"Both"}
    second.run(A)
    assert tag_names(setup) == set()


def test_a_domain_that_a_person_chose_wins(setup):
    pipeline, ours = Scan(setup), (A, "domains", {"domains": ["urn:li:domain:ours"]})
    pipeline.run(A, ours)
    setup.edit(A, "domains", {"domains": ["urn:li:domain:chosen"]})
    pipeline.run(A, ours)
    assert setup.contents()[A, "domains"]["domains"] == ["urn:li:domain:chosen"]


def test_our_value_of_a_property_is_updated_and_a_persons_stays(tmp_path):
    def values(**numbers):
        items = [
            {"propertyUrn": f"urn:li:structuredProperty:{name}", "values": [{"double": number}]}
            for name, number in numbers.items()
        ]
        return {"properties": items}

    pipeline = Scan(setup := Setup(tmp_path))
    pipeline.run(A, (A, "structuredProperties", values(rows=1, tier=1)))
    setup.edit(A, "structuredProperties", values(rows=1.0, tier=3))
    pipeline.run(A, (A, "structuredProperties", values(rows=2, tier=1)))
    assert setup.contents()[A, "structuredProperties"] == values(rows=2, tier=3)


@pytest.mark.parametrize(
    ("top", "left"),
    [({}, ["Ours", "ByHand"]), ({"keep_edits": False}, ["Ours"]), ("OVERWRITE", ["Ours"])],
)
def test_a_recipe_can_be_the_only_truth(setup, top, left):
    if top == "OVERWRITE":
        config = {"tag_urns": ["urn:li:tag:Ours"], "semantics": top}
        top = {"transformers": [{"type": "simple_add_dataset_tags", "config": config}]}
    setup.edit(A, "globalTags", tags("ByHand"))
    setup.edit(A, "ownership", owners("ann"))
    Scan(setup, **top).run(A, (A, "globalTags", tags("Ours")), (A, "ownership", owners("bob")))
    assert tag_names(setup) == set(left)
    assert len(setup.contents()[A, "ownership"]["owners"]) == (1 if "keep_edits" in top else 2)


@pytest.mark.parametrize("had_tags", [False, True])
def test_an_edit_between_our_read_and_our_write_stays(tmp_path, gms, had_tags):
    pipeline, edits = Scan(setup := Setup(tmp_path, gms)), [tags("Meanwhile")]
    pipeline.run(A, *[(A, "globalTags", tags("Old"))] * had_tags)

    def edit_first(request):
        if edits and any(it.aspect == "globalTags" for it in request.proposals):
            setup.edit(A, "globalTags", edits.pop())

    with gms.faults.fail(when=edit_first, times=None):
        pipeline.run(A, (A, "globalTags", tags("New")))
    assert tag_names(setup) == {"New", "Meanwhile"}


def test_a_dead_letter_is_merged_when_it_is_tried_again(tmp_path, gms):
    pipeline = Scan(setup := Setup(tmp_path, gms))
    setup.edit(A, "globalTags", tags("Earlier"))
    with gms.faults.invalidate(lambda it: it.aspect == "globalTags"):
        pipeline.run(A, (A, "globalTags", tags("Ours")), exits=1)
    assert "Earlier" not in letters(pipeline.recipe)[0]["value"]
    setup.edit(A, "globalTags", tags("Later"))
    assert invoke("dead-letters", "retry", pipeline.recipe).returncode == 0
    assert tag_names(setup) == {"Ours", "Later"}


def test_a_target_that_cannot_be_read_gets_the_difference_as_a_patch():
    stored, supplied = Proposal.of(A, "globalTags", tags("ByHand")), {}
    for names in (["Old", "Kept"], ["Kept", "New"]):
        [patch], supplied = difference_as_patch(stored.with_value(tags(*names)), supplied)
        stored.value = apply(patch, stored.value)
    assert {it["tag"][11:] for it in stored.json()["tags"]} == {"ByHand", "Kept", "New"}


def test_an_entity_stays_until_both_pipelines_have_stopped_listing_it(setup):
    first, second, others = Scan(setup, "first"), Scan(setup, "second"), map(dataset, "xy")
    others = list(others)
    for pipeline in (first, second):
        pipeline.run(A, *others)
    first.run(*others)
    assert setup.contents()[A, "status"] == {"removed": False}
    second.run(*others)
    assert setup.contents()[A, "status"] == {"removed": True}


def test_held_soft_deletions_wait_for_the_source_or_for_force(setup):
    pipeline, urns = Scan(setup), [dataset(number) for number in range(10)]
    removed = lambda: sum(it == {"removed": True} for it in setup.contents().values())  # noqa: E731
    pipeline.run(*urns)
    for _ in range(2):
        assert "Removals held: 9. 9 of 10 entities" in pipeline.run(urns[0], exits=1)
    shown = invoke("status", pipeline.recipe)
    assert (shown.returncode, "Removals held: 9" in shown.stdout, removed()) == (1, True, 0)
    assert {it["urn"] for it in pipeline.plan()["held"]} == set(urns[1:])
    pipeline.run(*urns)
    assert invoke("status", pipeline.recipe).returncode == 0
    pipeline.run(*urns[:5])
    pipeline.run(urns[0], exits=1)  # The day's removals add up.
    assert removed() == 5
    assert invoke("run", pipeline.recipe, "--force").returncode == 0
    shown = invoke("status", pipeline.recipe).stdout  # The shrink needs attention for a day.
    assert (removed(), "Removals held" in shown, "fewer" in shown) == (9, False, True)


@pytest.mark.parametrize(("threshold", "left", "exits"), [(10, 9, 0), (10, 8, 1), (100, 0, 0)])
def test_the_threshold_is_the_recipes(tmp_path, gms, threshold, left, exits):
    pipeline = Scan(Setup(tmp_path, gms), stateful={"fail_safe_threshold": threshold})
    pipeline.run(*(urns := [dataset(number) for number in range(10)]))
    pipeline.run(*urns[:left], exits=exits)
    gone = sum(it == {"removed": True} for it in gms.aspects.values())
    assert gone == (0 if exits else 10 - left)


@pytest.mark.parametrize("other", ["stops listing it", "is retired"])
def test_a_stale_entity_goes_once_the_other_pipeline(tmp_path, gms, monkeypatch, other):
    setup = Setup(tmp_path, gms)
    first, second = Scan(setup, "first"), Scan(setup, "second", stateful={"enabled": None})
    others = [dataset(name) for name in "xy"]
    for pipeline in (first, second):
        pipeline.run(A, *others)
    said = first.run(*others) + first.run(*others)
    if other == "is retired":
        monkeypatch.setattr("metadata_assets.state.inventory.ACTIVE_SECONDS", 0)
    else:
        second.run(*others)
    assert setup.contents()[A, "status"] == {"removed": False}
    first.run(*others)
    assert setup.contents()[A, "status"] == {"removed": True}
    assert said.count("stay while another pipeline lists them: 1") == 1


def test_an_entity_that_the_other_pipeline_removed_is_not_removed_again(tmp_path, gms):
    setup, others = Setup(tmp_path, gms), [dataset(name) for name in "xy"]
    first, second = Scan(setup, "first"), Scan(setup, "second")
    for urns in ([A, *others], others):
        first.run(*urns)
        second.run(*urns)
    setup.edit(A, "status", {"removed": False})
    first.run(*others)
    assert setup.contents()[A, "status"] == {"removed": False}


def test_the_lifecycle_stage_that_a_person_chose_stays(setup):
    stage, others = "urn:li:lifecycleStageType:DRAFT", [dataset(name) for name in "xy"]
    if setup.gms:
        setup.gms.put(stage, "lifecycleStageTypeKey", {"id": "DRAFT"})
    setup.edit(A, "status", {"removed": False, "lifecycleStage": stage})
    pipeline = Scan(setup)
    for urns in ([A, *others], others):
        pipeline.run(*urns)
        assert setup.contents()[A, "status"] == {"removed": A not in urns, "lifecycleStage": stage}


def test_an_aspect_that_a_scan_only_patched_is_not_deleted(setup):
    step = {"op": "add", "path": "/customProperties/rows", "value": "1"}
    patch = Proposal.of(A, "datasetProperties", [step])
    patch.change_type = "PATCH"
    setup.edit(A, "datasetProperties", properties("By hand"))
    pipeline = Scan(setup)
    pipeline.run(A, patch)
    pipeline.run(A)
    assert setup.contents()[A, "datasetProperties"]["description"] == "By hand"


def test_held_aspects_are_not_said_to_be_taken_back(tmp_path, gms):
    pipeline, urns = Scan(Setup(tmp_path, gms)), [dataset(number) for number in range(21)]
    pipeline.run(*urns, *((urn, "datasetProperties", properties("Ours")) for urn in urns))
    assert "Took back" not in pipeline.run(*urns, exits=1)
    assert "Took back 21 aspects" in invoke("run", pipeline.recipe, "--force").stdout
