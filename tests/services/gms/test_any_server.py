"""What the stand-in believes of DataHub, as far as requests alone can show it.

`make test-datahub` runs these against a named server. They hold whatever its settings are.
"""

import json
from urllib.parse import quote

import pytest

from tests.services.gms import remote
from tests.services.gms.calls import INVALID, LIVE, proposal

DATASET = "urn:li:dataset:(urn:li:dataPlatform:mysql,{},PROD)"


@pytest.fixture(params=["1.1", "master"] + ["named"] * bool(remote.URL))
def server(request):
    if request.param == "named":
        server = remote.Remote(remote.URL, remote.TOKEN)
    else:
        server = remote.Remote(request.getfixturevalue("gms").use_version(request.param).url)
    yield server
    server.remove(server.made)


@pytest.fixture
def urn(server):
    return server.urn(DATASET)


def patch(urn, aspect, steps):
    record = proposal(urn, aspect, steps, changeType="PATCH")
    record["aspect"]["contentType"] = "application/json-patch+json"
    return record


def version(server, urn, aspect):
    return server.read(urn, aspect, "systemMetadata")["version"]


def test_an_aspect_is_a_byte_string_and_unknown_fields_are_trimmed(server, urn):
    text = json.dumps({"name": "é 漢", "novel": 1}, ensure_ascii=False).encode().decode("latin-1")
    assert server.send(proposal(urn, "datasetProperties", text)).ok
    assert server.read(urn, "datasetProperties") == {"name": "é 漢"}


def test_a_first_write_adds_default_aspects(server, urn):
    assert server.read(urn, "datasetKey") is None
    assert server.send(proposal(urn)).ok
    assert server.read(urn, "datasetKey")["origin"] == "PROD"
    assert server.read(urn, "dataPlatformInstance") == {"platform": "urn:li:dataPlatform:mysql"}
    assert server.read(urn, "browsePathsV2")["path"]


@pytest.mark.parametrize(
    ("aspect", "value", "words"),
    [
        ("status", INVALID, "cannot be coerced to Boolean"),
        ("tagProperties", {"name": "a"}, "Unknown aspect tagProperties for entity dataset"),
    ],
)
def test_one_bad_proposal_rejects_its_batch(server, urn, aspect, value, words):
    answer = server.send(proposal(urn), proposal(server.urn(DATASET), aspect, value))
    assert (answer.status_code, words in answer.text) == (422, True)
    assert server.read(urn, "status") is None


def test_a_queued_write_arrives_with_its_run_id(server, urn):
    assert server.send(proposal(urn, systemMetadata={"runId": "a-run"}), queued=True).ok
    assert server.eventually(lambda: server.read(urn, "status")) == LIVE
    assert server.read(urn, "status", "systemMetadata")["runId"] == "a-run"


def test_a_conditional_write_needs_the_stored_version(server, urn):
    server.send(proposal(urn))
    removed, now = proposal(urn, value={"removed": True}), version(server, urn, "status")
    assert server.send(removed | {"headers": {"If-Version-Match": "7"}}).status_code in {412, 422}
    assert server.send(removed | {"headers": {"If-Version-Match": now}}).ok
    assert server.read(urn, "status") == {"removed": True}


def test_spelling_out_a_default_changes_nothing(server, urn):
    for value in {"name": "a"}, {"name": "a", "tags": []}:
        assert server.send(proposal(urn, "datasetProperties", value)).ok
    assert server.read(urn, "datasetProperties") == {"name": "a"}
    assert version(server, urn, "datasetProperties") == "1"


def test_owner_types_are_derived(server, urn):
    owner = server.urn("urn:li:corpuser:{}")
    server.send(proposal(urn, "ownership", {"owners": [{"owner": owner, "type": "NONE"}]}))
    derived = {"urn:li:ownershipType:__system__none": [owner]}
    assert server.read(urn, "ownership")["ownerTypes"] == derived


def test_a_float_keeps_32_bits_in_a_timeseries_too(server, urn):
    columns = [{"fieldPath": "a", "nullProportion": 1 / 3}]
    profile = {"timestampMillis": 1_700_000_000_000, "fieldProfiles": columns}
    assert server.send(proposal(urn, "datasetProfile", profile)).ok
    path = "/aspects?action=getTimeseriesAspectValues"
    body = {"urn": urn, "entity": "dataset", "aspect": "datasetProfile", "limit": 10}
    [found] = server.eventually(
        lambda: server.request("POST", path, body).json()["value"]["values"]
    )
    [column] = json.loads(found["aspect"]["value"])["fieldProfiles"]
    assert column["nullProportion"] == 0.33333334


def test_a_plain_patch_names_an_item_by_its_key(server, urn):
    old, kept, new = ({"tag": server.urn("urn:li:tag:{}")} for _ in range(3))
    server.send(proposal(urn, "globalTags", {"tags": [old, kept]}))
    steps = [
        {"op": "remove", "path": f"/tags/{old['tag']}"},
        {"op": "add", "path": f"/tags/{new['tag']}", "value": new},
    ]
    assert server.send(patch(urn, "globalTags", steps)).ok
    assert server.read(urn, "globalTags") == {"tags": [kept, new]}


def test_a_patch_with_its_own_keys_makes_the_first_term_from_1_6(server, urn):
    term = {"urn": server.urn("urn:li:glossaryTerm:{}")}
    steps = [{"op": "add", "path": f"/terms/{term['urn']}", "value": term}]
    keyed = {"arrayPrimaryKeys": {"terms": ["urn"]}, "patch": steps}
    assert server.send(patch(urn, "glossaryTerms", keyed)).ok == (server.release >= (1, 6))


def test_deletions_go_by_their_own_routes_and_can_be_repeated(server, urn):
    server.send(proposal(urn), proposal(urn, "datasetProperties", {"name": "a"}))
    server.send(proposal(urn, changeType="DELETE"))
    assert server.read(urn, "status") == LIVE
    for _ in range(2):
        path = f"/openapi/v3/entity/dataset/{quote(urn, safe='')}/datasetProperties"
        assert server.request("DELETE", path).ok
    assert (server.read(urn, "datasetProperties"), server.read(urn, "status")) == (None, LIVE)
    server.remove([urn, urn])
    assert server.read(urn, "datasetKey") is None
