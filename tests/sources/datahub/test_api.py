import json
from urllib.parse import quote

import pytest

from metadata_assets.clients.gms import reads
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.recipe.loader import load
from tests.services.gms import GMS, everything
from tests.services.topics import dataset, profile, until
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.table import definition

pytestmark = pytest.mark.slow

PROPERTY = "urn:li:structuredProperty:tier"
TYPES = ["corpuser", "dataHubSecret", "dataset", "tag"]
DATASETS = sorted(dataset(number) for number in range(12))


@pytest.fixture
def origin(monkeypatch):
    monkeypatch.setattr(reads, "URNS_PER_READ", 2)
    # Each type costs a request, and a few show the order as well as all do.
    monkeypatch.setattr("metadata_assets.sources.datahub.api._OTHER_TYPES", TYPES)
    with GMS(token="source-token") as server:
        for urn in DATASETS:
            server.put(
                urn, "datasetProperties", {"name": f"é {urn}", "created": {"time": 2**62 + 1}}
            )
        server.put("urn:li:tag:last", "tagProperties", {"name": "last"})
        yield server


@pytest.fixture
def recipe(tmp_path, origin, gms):
    def recipe(api=None, **config):
        settings = {"database_query_batch_size": 5, "max_workers": 3}
        settings["structured_properties_template_cache_invalidation_interval"] = 0
        return write_recipe(
            tmp_path,
            source("datahub", **{"pull_from_datahub_api": True} | settings | config),
            rest(gms, min_process_interval_seconds=0),
            verification={"wait_seconds": 0},
            datahub_api={"server": origin.url, "token": origin.token, "retry_max_times": 0}
            | (api or {}),
        )

    return recipe


def reading(urn):
    named = quote(urn, safe="")
    return lambda it: (
        named in it.query_string or ("batchGet" in it.path and urn.encode() in it.body)
    )


def copied(gms):
    return {key: value for key, value in gms.aspects.items() if not key[1].endswith("Key")}


@pytest.mark.usefixtures("no_ingestion_page")
def test_everything_is_copied_with_definitions_first_and_again_in_each_run(recipe, origin, gms):
    values = {"properties": [{"propertyUrn": PROPERTY, "values": [{"string": "gold"}]}]}
    origin.put(DATASETS[0], "structuredProperties", values, {"properties": {"isNoOp": "true"}})
    origin.put(PROPERTY, "propertyDefinition", definition("tier"))
    step = deliver(recipe())["steps"]["api_aspects"]
    assert (step["outcome"], step["source"]["num_api_aspects_ingested"]) == ("succeeded", 15)
    assert copied(gms) == origin.aspects
    assert (gms.writes[0].proposals[0].urn, gms.writes[0].is_async) == (PROPERTY, False)
    assert not gms.unindexed and not origin.writes
    origin.put(DATASETS[0], "datasetProperties", {"name": "renamed"})
    deliver(recipe())
    assert copied(gms) == origin.aspects


@pytest.mark.usefixtures("no_ingestion_page")
def test_the_filters_apply(recipe, origin, gms):
    origin.put(DATASETS[0], "status", {"removed": True})
    origin.put(DATASETS[1], "testResults", {"passing": []})
    origin.put(DATASETS[1], "datasetProfile", profile(1))
    origin.put("urn:li:dataHubSecret:a", "dataHubSecretValue", {"value": "x"})
    origin.put("urn:li:corpuser:robot", "corpUserInfo", {"system": True})
    path = recipe(include_soft_deleted_entities=False, urn_pattern={"deny": ["urn:li:tag"]})
    figures = deliver(path)["steps"]["api_aspects"]["source"]
    assert {sent.key for sent in gms.proposals} == {(u, "datasetProperties") for u in DATASETS[1:]}
    assert figures["num_api_entities_unmatched"] == 1
    assert [figures["skipped"][why] for why in ("soft_deleted", "instance_entities")] == [2, 1]
    assert not any(b"dataHubSecret" in request.body for request in origin.requests)


@pytest.mark.parametrize("meanwhile", ["nothing", "earlier ones went", "the last one went"])
def test_an_interrupted_run_goes_on_where_it_stopped(recipe, origin, gms, meanwhile):
    def down(request):
        if reading(DATASETS[9])(request):
            until(lambda: len(copied(gms)) >= 5)
            return True
        return False

    path = recipe(max_workers=1)
    with origin.faults.fail(503, times=None, when=down), pytest.raises(TransientError):
        deliver(path)
    (checkpoint,) = json.loads(invoke("state", "show", path, "--json").stdout)["checkpoints"]
    last = checkpoint["position"]["after"]
    gone = {"nothing": [], "earlier ones went": DATASETS[:1], "the last one went": [last]}
    for urn in gone[meanwhile]:
        origin.remove(urn)
    gms.requests.clear()
    deliver(path)
    assert copied(gms).items() >= origin.aspects.items()
    resent = {sent.urn for sent in gms.proposals} & set(DATASETS[: DATASETS.index(last) + 1])
    assert bool(resent) == (meanwhile == "the last one went")


@pytest.mark.parametrize("status", [500, 403], ids=["a broken aspect", "a forbidden entity"])
def test_an_entity_that_the_server_cannot_give_costs_only_itself(recipe, origin, gms, status):
    def broken(request):
        only_the_key = b"datasetKey" in request.body
        return reading(DATASETS[3])(request) and (status == 403 or not only_the_key)

    origin.faults.fail(status, times=None, when=broken)
    step = deliver(recipe())["steps"]["api_aspects"]
    assert (step["outcome"], step["source"]["num_api_parse_errors"]) == ("incomplete", 1)
    assert DATASETS[3] in step["failures"][0]
    assert origin.aspects.keys() - copied(gms).keys() == {(DATASETS[3], "datasetProperties")}
    proof = invoke("verify", recipe())
    assert (proof.returncode, DATASETS[3] in proof.stdout + proof.stderr) == (1, True)


def test_a_dead_letter_is_retried_at_the_sources_current_value(recipe, origin, gms):
    with gms.faults.refuse(lambda proposal: proposal.urn == DATASETS[2]):
        deliver(recipe())
    assert len(letters(recipe())) == 1
    origin.put(DATASETS[2], "datasetProperties", {"name": "newer"})
    assert invoke("dead-letters", "retry", recipe()).returncode == 0
    assert copied(gms) == origin.aspects


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_token_that_may_not_read_stops_the_run(recipe, origin, gms):
    assert "failed  source API" in invoke("check", recipe({"token": "wrong"})).stdout
    assert "ok      source API" in invoke("check", recipe()).stdout
    origin.faults.fail(403, times=None, when=everything)
    with pytest.raises(PermanentError, match="403"):
        deliver(recipe())
    assert not gms.writes


def test_a_flag_that_a_variable_turns_off_adds_no_stream(recipe, monkeypatch):
    monkeypatch.setenv("PULL", "False")
    pipeline = load(recipe(pull_from_datahub_api="${PULL}", kafka_connection={}))
    assert [stream.name for stream in pipeline.streams] == ["timeseries_aspects"]


def test_the_source_is_not_asked_whether_the_target_has_a_domain(tmp_path, gms):
    config = {"domains": ["urn:li:domain:a"], "on_conflict": "DO_NOTHING"}
    recipe = write_recipe(
        tmp_path,
        source("datahub", pull_from_datahub_api=True),
        source("console"),
        datahub_api={"server": gms.url},
        transformers=[{"type": "simple_add_dataset_domain", "config": config}],
    )
    with pytest.raises(UsageError, match="the target's server"):
        deliver(recipe)


def test_a_mirror_of_a_server_into_itself_is_refused(tmp_path, gms):
    block = source("datahub", pull_from_datahub_api=True, mirror=True)
    recipe = write_recipe(tmp_path, block, rest(gms), datahub_api={"server": f"{gms.url}/"})
    with pytest.raises(UsageError, match="its own source"):
        deliver(recipe)


@pytest.mark.usefixtures("no_ingestion_page")
def test_custom_aspects_are_copied_and_compared_while_search_is_down(recipe, origin, gms):
    gms.custom_aspects = origin.custom_aspects = {"acmeCost"}
    origin.put(DATASETS[0], "acmeCost", {"euros": 3})
    origin.index.is_down = gms.index.is_down = True
    assert deliver(recipe())["outcome"] == "succeeded"
    assert copied(gms) == copied(origin)
    assert invoke("verify", recipe(), "--exact").returncode == 0


def test_a_listing_that_takes_too_long_names_the_database(recipe, origin):
    is_large = lambda it: it.action == "listUrns" and b'"dataset"' in it.body  # noqa: E731
    origin.faults.fail(504, times=None, when=is_large)
    with pytest.raises(TransientError, match=r"type dataset.*database_connection"):
        deliver(recipe())
