"""`undo` beside people's edits and other pipelines."""

import pytest

from metadata_assets.clients.gms.graph import USES
from metadata_assets.engine.changes import reverser
from metadata_assets.engine.delivery import ownership
from tests.services.gms import model
from tests.support.changing import Setup, dataset, properties, tags
from tests.support.pipeline import letters

pytestmark = pytest.mark.slow

A, B, C = map(dataset, "abc")
LIVE = {"removed": False}
OOPS = ("urn:li:tag:Oops", "tagProperties", {"name": "Oops"})
NODE = ("urn:li:glossaryNode:Sales", "glossaryNodeInfo", {"definition": "Sales."})
TERM = (
    "urn:li:glossaryTerm:Größe%20+1",
    "glossaryTermInfo",
    {"definition": "A size.", "termSource": "INTERNAL", "parentNode": NODE[0]},
)
TERMS = {"terms": [{"urn": TERM[0]}], "auditStamp": {"time": 0, "actor": "urn:li:corpuser:kim"}}
STATEFUL = {"stateful_ingestion": {"enabled": True}}


@pytest.fixture
def scans(monkeypatch):
    """The file source counts as a scan, which merges and keeps an inventory."""
    monkeypatch.setattr(ownership, "is_scan", lambda pipeline: True)
    monkeypatch.setattr(ownership, "states_deletions", lambda pipeline: False)


def second_pipeline(first):
    (folder := first.folder / "second").mkdir()
    second = Setup(folder, first.gms)
    second.sink = first.sink
    second.configure(pipeline_name="second")
    return second


def tags_of(setup, urn):
    found = setup.contents().get((urn, "globalTags"), tags())
    return {it["tag"].removeprefix("urn:li:tag:") for it in found["tags"]}


def edits_before_the_next_write(setup, *edit):
    def seconds(request):
        setup.edit(*edit)
        return 0

    def concerns(request):
        return any(proposal.key == edit[:2] for proposal in request.proposals)

    return setup.gms.faults.delay(seconds, times=1, when=concerns)


def test_a_persons_tag_stays_and_the_replaced_one_comes_back(either):
    either.run((A, "globalTags", tags("PII")))
    wrong = either.run(OOPS, (A, "globalTags", tags("Oops")))
    either.edit(A, "globalTags", tags("Oops", "Finance"))
    for _ in range(2):
        assert either.undo(wrong).returncode == 0
        assert either.contents() == {(A, "globalTags"): tags("PII", "Finance")}
    assert either.entities() == {A}


def test_a_new_entity_stays_with_only_the_persons_tag(either):
    run = either.run((A, "globalTags", tags("Oops")))
    either.edit(A, "globalTags", tags("Oops", "Finance"))
    assert f"{A} stays, since it has gained globalTags" in either.undo(run).stderr
    assert either.contents() == {(A, "globalTags"): tags("Finance")}


def test_a_domain_that_a_person_chose_wins(server):
    old, wrong, chosen = ({"domains": [f"urn:li:domain:{name}"]} for name in "xyz")
    server.gms.use_lenient()
    server.run((A, "domains", old))
    run = server.run((A, "domains", wrong))
    server.edit(A, "domains", chosen)
    assert f"domains of {A} was changed after the run" in server.undo(run).stderr
    assert server.contents() == {(A, "domains"): chosen}


def test_what_another_pipeline_wrote_or_someone_uses_stays_and_is_named(either, scans):
    run = either.run(
        *(NODE, TERM, OOPS),
        *((A, "status", LIVE), (A, "globalTags", tags("Oops", "Both"))),
        (A, "datasetProperties", properties("ours")),
    )
    second_pipeline(either).run((A, "status", LIVE), (A, "globalTags", tags("Both")))
    either.edit(B, "glossaryTerms", TERMS)
    result = either.undo(run)
    assert result.returncode == 0
    assert (
        f"{A} stays with what another pipeline has written to globalTags, status" in result.stderr
    )
    assert f"{TERM[0]} stays, since {B} uses it" in result.stderr
    assert f"{NODE[0]} stays, since {TERM[0]} uses it" in result.stderr
    assert either.contents().keys() == {
        *(NODE[:2], TERM[:2], (B, "glossaryTerms"), (A, "status"), (A, "globalTags"))
    }
    assert tags_of(either, A) == {"Both"}


def test_what_only_the_run_used_goes(either):
    run = either.run(NODE, TERM, (A, "glossaryTerms", TERMS))
    assert "Entities deleted: 3" in either.undo(run).stdout
    assert either.entities() == set()


def test_a_tag_stays_if_the_server_does_not_say_who_uses_it(server):
    run = server.run(OOPS)
    with server.gms.faults.fail(403, times=None, when=lambda it: "relationships" in it.path):
        assert "cannot list all that use it" in server.undo(run).stderr
    assert server.entities() == {OOPS[0]}


def test_a_tag_stays_if_too_many_use_it(either, monkeypatch):
    monkeypatch.setattr(reverser, "MAX_REFERRERS", 1)
    run = either.run(OOPS, (A, "globalTags", tags("Oops")))
    either.edit(B, "globalTags", tags("Oops"))
    assert "cannot list all that use it" in either.undo(run).stderr
    assert OOPS[0] in either.entities()


def test_the_model_has_each_relationship_that_is_asked_for():
    described = repr(model.schemas())
    assert [name for name in USES if f"'name': '{name}'" not in described] == []


def test_an_edit_between_its_read_and_its_write_stays(server):
    server.run((A, "globalTags", tags("PII")))
    wrong = server.run((A, "globalTags", tags("Oops")))
    with edits_before_the_next_write(server, A, "globalTags", tags("Oops", "Finance")):
        assert server.undo(wrong).returncode == 0
    assert (tags_of(server, A), letters(server.recipe)) == ({"PII", "Finance"}, [])


@pytest.mark.parametrize("edited", [("PII", "Finance"), ("Finance",)])
def test_an_edit_between_two_tries_of_the_run_stays(server, scans, edited):
    server.run((A, "globalTags", tags("PII")))
    with edits_before_the_next_write(server, A, "globalTags", tags(*edited)):
        wrong = server.run((A, "globalTags", tags("Oops")))
    assert server.undo(wrong).returncode == 0
    assert tags_of(server, A) == set(edited)


def test_the_next_scan_knows_which_elements_are_its_own_again(server, scans):
    server.run((A, "globalTags", tags("PII")))
    server.undo(server.run((A, "globalTags", tags("Oops"))))
    server.edit(A, "globalTags", tags("PII", "Oops"))
    server.run((A, "globalTags", tags("Gold")))
    assert tags_of(server, A) == {"Oops", "Gold"}


def test_a_persons_tag_that_comes_back_does_not_become_the_pipelines(server, scans):
    server.edit(A, "globalTags", tags("ByHand"))
    server.run((A, "globalTags", tags("Gold")))
    server.configure(keep_edits=False)
    wrong = server.run((A, "globalTags", tags("Oops")))
    server.configure()
    server.undo(wrong)
    server.run((A, "globalTags", tags("Gold")))
    assert tags_of(server, A) == {"ByHand", "Gold"}


def test_an_undone_stale_removal_repeats_as_it_says(server, scans):
    server.configure(STATEFUL, pipeline_name="p")
    listed = [(A, "status", LIVE), (B, "status", LIVE)]
    server.run(*listed, (C, "status", LIVE), (A, "datasetProperties", properties("old")))
    before, run = server.contents(), server.run(*listed)
    after = server.contents()
    assert after.keys() == before.keys() - {(A, "datasetProperties")}
    assert "The next run will repeat the change" in server.undo(run).stdout
    assert server.contents() == before
    server.run(*listed)
    assert server.contents() == after


def test_an_aspect_that_it_deletes_is_no_longer_the_pipelines(server, scans):
    server.configure(STATEFUL, pipeline_name="p")
    server.run((A, "status", LIVE))
    server.undo(server.run((A, "status", LIVE), (A, "datasetProperties", properties("ours"))))
    server.edit(A, "datasetProperties", properties("theirs"))
    server.run((A, "status", LIVE))
    assert server.contents()[A, "datasetProperties"] == properties("theirs")


@pytest.mark.parametrize("fault", ["too large", "forbidden"])
def test_one_unreadable_value_leaves_the_rest_of_its_type_undoable(server, monkeypatch, fault):
    odd, *others = urns = [dataset(number) for number in range(40)]
    server.run(*((urn, "datasetProperties", properties("old")) for urn in urns))
    if fault == "too large":
        monkeypatch.setattr("metadata_assets.clients.gms.reads.MAX_RECORD_BYTES", 5000)
        server.edit(odd, "datasetProperties", properties("x" * 5000))
    else:
        server.gms.privileges.deny("read", on=odd)
    run_id = server.run(*((urn, "datasetProperties", properties("new")) for urn in urns))
    assert server.undo(run_id).returncode == 1
    now = server.contents()
    assert {now[urn, "datasetProperties"]["description"] for urn in others} == {"old"}
