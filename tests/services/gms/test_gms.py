"""The stand-in has the traps of the real server, and the official client works against it."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import requests

from tests.services.gms import GMS, LAYOUTS, MCP_TOPIC, everything
from tests.services.gms.calls import DATASET, LIVE, TAG, proposal, send


def named(name):
    return proposal(TAG, "tagProperties", {"name": name})


def test_an_aspect_is_a_byte_string(gms):
    text = '{"name": "é"}'
    send(gms, proposal(TAG, "tagProperties", text.encode().decode("latin-1")))
    assert gms.raw(TAG, "tagProperties") == text.encode()
    send(gms, proposal(TAG, "tagProperties", text))
    assert gms.history(TAG, "tagProperties") == [{"name": "é"}, {"name": "\ufffd"}]
    assert send(gms, proposal(value='{"name": "漢"}')).status_code == 400
    assert send(gms, proposal(), asynchronous=True).status_code == 400


@pytest.mark.parametrize(
    "bad",
    [
        proposal("urn:li:dataset:orders"),
        proposal("urn:li:tag:a "),
        proposal("urn:li:tag:a(b"),
        proposal("urn:li:tag:" + "é" * 100),
        proposal(changeType="DELETE"),
        proposal(changeType="RESTATE"),
    ],
)
def test_some_proposals_are_skipped_in_silence(gms, bad):
    gms.alternate_validation = False  # With it, the last two fail their batch.
    assert send(gms, bad, proposal(DATASET)).status_code == 200
    assert list(gms.aspects) == [(DATASET, "status")]
    assert len(gms.skipped) == 1


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        (proposal(value="{"), 500),
        (proposal("urn:li:unheardOf:a"), 422),
        (proposal(DATASET, "versionProperties", {"isLatest": True}), 422),
        (proposal(DATASET, "schemaMetadata", {"fields": [{"fieldPath": "a"}] * 2}), 422),
        (proposal(DATASET, "operation", {"timestampMillis": 1}, changeType="CREATE"), 422),
        (proposal(headers={"If-Version-Match": "7"}), 422),
    ],
)
def test_one_bad_proposal_rejects_its_batch(gms, bad, status):
    assert send(gms, proposal(DATASET), bad).json()["status"] == status
    assert gms.aspects == {}


def test_history_holds_changes_from_separate_requests(gms):
    one, two, three = map(named, "123")
    for batch in [one, two], [three], [three]:
        send(gms, *batch)
    assert gms.history(TAG, "tagProperties") == [{"name": "2"}, {"name": "3"}]
    stored = gms.system_metadata(TAG, "tagProperties")
    assert (stored["version"], stored["properties"]) == ("2", {"isNoOp": "true"})
    assert send(gms, one | {"changeType": "CREATE"}).status_code == 422
    assert send(gms, proposal(changeType="CREATE_ENTITY")).status_code == 422


def test_a_replayed_no_op_marker_hides_a_row_from_search(gms):
    gms.rewrites.default_aspects = False  # Search would find the entity by those.
    send(gms, proposal(systemMetadata={"properties": {"isNoOp": "true"}}))
    assert gms.unindexed == set(gms.aspects) == {(TAG, "status")}
    assert requests.get(f"{gms.url}/openapi/v3/entity/tag").json() == {"entities": []}


def test_a_held_backlog_overwrites_a_later_synchronous_write(gms):
    gms.backlog.hold()
    send(gms, named("1"), asynchronous="true")
    send(gms, named("2"))
    gms.backlog.release()
    assert gms.history(TAG, "tagProperties") == [{"name": "2"}, {"name": "1"}]


def test_timeseries_replay_overwrites_and_reads_newest_first(gms):
    events = [{"timestampMillis": 2**31 + late, "rowCount": n} for n, late in enumerate([1, 2, 2])]
    send(gms, *(proposal(DATASET, "datasetProfile", event) for event in events))
    assert gms.timeseries(DATASET, "datasetProfile") == [events[0], events[2]]
    url = f"{gms.url}/openapi/v2/timeseries/dataset/datasetProfile"
    first = requests.get(url, {"count": 1}).json()
    second = requests.get(url, {"count": 1, "scrollId": first["scrollId"]}).json()
    assert [page["results"][0]["event"] for page in (first, second)] == [events[2], events[0]]
    assert requests.get(url, {"count": 1, "scrollId": second["scrollId"]}).json() == {"results": []}


def test_rewrites_show_in_reads(gms):
    owner = {"owner": "urn:li:corpuser:a", "type": "NONE"}
    send(
        gms,
        proposal(DATASET, "ownership", {"owners": [{**owner, "novel": 1}]}),
        proposal(DATASET, "domains", {"domains": ["urn:li:domain:a"] * 2}),
        proposal(
            DATASET,
            "versionProperties",
            {"versionSet": "urn:li:versionSet:(v,dataset)", "sortId": "1", "version": {}},
        ),
    )
    url = f"{gms.url}/openapi/v3/entity/dataset/batchGet"
    [entity] = requests.post(url, json=[{"urn": DATASET}]).json()
    assert {"datasetKey", "browsePathsV2", "dataPlatformInstance"} < entity.keys()
    assert entity["ownership"]["value"] == {
        "owners": [owner],
        "ownerTypes": {"urn:li:ownershipType:__system__none": ["urn:li:corpuser:a"]},
    }
    assert entity["domains"]["value"]["domainAssociations"] == [{"domain": "urn:li:domain:a"}]
    assert entity["versionProperties"]["value"]["isLatest"] is True


def test_entities_v2_invents_a_key(gms):
    url = f"{gms.url}/entitiesV2?ids=List({quote(TAG, safe='')})"
    results = requests.get(url, headers={"X-RestLi-Protocol-Version": "2.0.0"}).json()["results"]
    assert results[TAG]["aspects"]["tagKey"]["value"] == {"name": "a"}


def test_tokens(gms):
    oauth = gms.require_oauth()
    assert requests.get(f"{gms.url}/config").ok
    assert send(gms, proposal()).status_code == 401
    login = (oauth.client_id, oauth.client_secret)
    grant = requests.post(oauth.token_url, {"grant_type": "client_credentials"}, auth=login).json()
    headers = {"Authorization": f"Bearer {grant['access_token']}"}
    assert send(gms, proposal(), headers=headers).ok
    oauth.expire_tokens()
    assert send(gms, proposal(), headers=headers).status_code == 401


def test_client_certificates(certificates):
    with GMS(tls=certificates.server_context(require_client=True)) as gms:
        ca = str(certificates.ca)
        assert send(gms, proposal(), verify=ca, cert=str(certificates.client)).ok
        with pytest.raises(requests.ConnectionError):
            send(gms, proposal(), verify=ca)


def test_request_faults_strike_before_or_after_the_commit(gms):
    gms.faults.fail(429, retry_after=2)
    gms.faults.cut(after_commit=True)
    assert send(gms, proposal()).headers["Retry-After"] == "2"
    assert gms.aspects == {}
    with pytest.raises(requests.ConnectionError):
        send(gms, proposal())
    assert gms.aspects == {(TAG, "status"): LIVE}
    with gms.faults.fail(503, times=None, when=everything):
        assert requests.get(f"{gms.url}/config").status_code == 503
    assert send(gms, proposal()).ok


def test_record_faults(gms):
    gms.faults.refuse(lambda proposal: proposal.urn == DATASET, 403)
    gms.faults.discard(lambda proposal: proposal.urn == TAG)
    gms.faults.unknown_aspects = {"ownership"}
    assert send(gms, proposal(DATASET)).status_code == 403
    assert send(gms, proposal(aspect="ownership")).json()["message"] == (
        "Unknown aspect ownership for entity tag"
    )
    assert send(gms, proposal()).ok
    assert gms.aspects == {}
    gms.faults.no_batch_action = True
    assert "ingestProposalBatch not supported" in send(gms, proposal()).text
    gms.faults.max_body_bytes = 10
    assert send(gms, proposal()).status_code == 413


def test_a_held_request_is_overtaken(gms):
    with ThreadPoolExecutor() as pool, gms.faults.hold(times=1) as held:
        pool.submit(send, gms, named("1"))
        held.wait()
        send(gms, named("2"))
    assert gms.history(TAG, "tagProperties") == [{"name": "2"}, {"name": "1"}]


def test_stopping_cuts_open_connections_and_keeps_the_port(gms):
    url = f"{gms.url}/config"
    with requests.Session() as session:
        assert session.get(url).ok
        gms.stop()
        with pytest.raises(requests.ConnectionError):
            session.get(url)
        gms.start()
        assert session.get(url).ok


@pytest.mark.parametrize(("layout", "schema_id"), list(zip(LAYOUTS, [0, 0, 16, 16], strict=True)))
def test_the_internal_registry_ignores_a_posted_schema(gms, layout, schema_id):
    gms.registry.use_layout(layout)
    url = f"{gms.registry.url}/subjects/{MCP_TOPIC}-value/versions"
    assert requests.post(url, json={"schema": '"string"'}).json() == {"id": schema_id}
    served = requests.get(f"{gms.registry.url}/schemas/ids/{schema_id}").json()["schema"]
    assert ("schemaVersion" in served) == (layout == "1.6")


def test_a_message_from_before_an_upgrade_does_not_fit_its_id(gms):
    record = {"entityType": "tag", "changeType": "UPSERT", "systemMetadata": {}}
    assert gms.registry.decode(gms.registry.encode(record))["entityType"] == "tag"
    with pytest.raises((EOFError, IndexError, ValueError)):
        gms.registry.decode(gms.registry.encode(record, layout="1.3-1.5"))


def test_a_plain_registry_registers_a_missing_subject(gms):
    gms.registry.use_plain()
    gms.registry.basic_auth = "user:password"
    url, auth = f"{gms.registry.url}/subjects/t-value/versions", ("user", "password")
    assert requests.get(f"{url}/latest").status_code == 401
    assert requests.get(f"{url}/latest", auth=auth).json()["error_code"] == 40401
    requests.post(url, json={"schema": '"string"'}, auth=auth)
    assert requests.get(f"{url}/latest", auth=auth).json()["schema"] == '"string"'


def test_the_official_cli_ingests_a_file(gms, official, tmp_path):
    gms.token = "secret"
    value = {"name": "é 漢 🙂"}
    records = tmp_path / "records.json"
    records.write_text(json.dumps([proposal(TAG, "tagProperties") | {"aspect": {"json": value}}]))
    recipe = {
        "source": {"type": "file", "config": {"path": str(records)}},
        "sink": {"type": "datahub-rest", "config": {"server": gms.url, "token": "secret"}},
    }
    (tmp_path / "recipe.yml").write_text(json.dumps(recipe))
    done = official.run_cli("ingest", "-c", tmp_path / "recipe.yml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert gms.aspects[TAG, "tagProperties"] == value


OFFICIAL_SESSION = """
import json, sys
from importlib.resources import files
from fastavro.schema import to_parsing_canonical_form as canonical
from datahub.ingestion.graph.client import DataHubGraph, DatahubClientConfig
from datahub.metadata import schema_classes as models, schemas
from datahub.specific.dataset import DatasetPatchBuilder

url, urn = sys.argv[1:]
graph = DataHubGraph(DatahubClientConfig(server=url))
patch = DatasetPatchBuilder(urn).add_owner(models.OwnerClass("urn:li:corpuser:b", "NONE"))
patch.remove_owner("urn:li:corpuser:gone").add_tag(models.TagAssociationClass("urn:li:tag:a/b"))
for proposal in patch.add_custom_property("k", "v").build():
    graph.emit(proposal)
assert graph.list_all_entity_urns("dataset", 0, 10) == [urn]
assert graph.get_entity_semityped(urn)["datasetProperties"].customProperties == {"k": "v"}
assert [tag.tag for tag in graph.get_tags(urn).tags] == ["urn:li:tag:a/b"]
profile = graph.get_latest_timeseries_value(urn, models.DatasetProfileClass, {"messageId": "x"})
assert profile.timestampMillis == 1
for number, name in {16: "MetadataChangeProposal", 19: "MetadataChangeLog"}.items():
    bundled = files(schemas).joinpath(f"{name}.avsc").read_text()
    served = graph._session.get(f"{url}/schema-registry/api/schemas/ids/{number}").json()["schema"]
    assert canonical(json.loads(served)) == canonical(json.loads(bundled))
"""


def test_the_official_client_patches_reads_and_shares_our_avro_schemas(gms, official):
    owners = [{"owner": f"urn:li:corpuser:{name}", "type": "NONE"} for name in ("a", "gone", "b")]
    gms.put(DATASET, "ownership", {"owners": owners[:2]})
    gms.put(DATASET, "datasetProfile", {"timestampMillis": 1, "messageId": "x"})
    gms.put(DATASET, "datasetProfile", {"timestampMillis": 2, "messageId": "y"})
    official.run_python(OFFICIAL_SESSION, gms.url, DATASET)
    assert gms.aspects[DATASET, "ownership"]["owners"] == [owners[0], owners[2]]
