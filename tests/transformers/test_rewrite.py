"""`rewrite_urns`."""

import json

import pytest

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.transformers import TransformerChoice, source_urns
from tests.transformers.chain import dataset, status, step, transformed

MOVE = {"env": {"prod": "STG"}, "platform_instance": {"eu": "west", "eu.2": "süd"}}
OLD, NEW = dataset("eu.shop.a/b"), dataset("west.shop.a/b", "STG")


def rewritten(record, **config):
    [result] = transformed([step("rewrite_urns", **config or MOVE)], [record])
    return result


def column(name):
    return f"urn:li:schemaField:({name},eu.PROD)"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, NEW),
        (dataset("eu.2.größe"), dataset("süd.größe", "STG")),
        (dataset("europe.eu.PROD", "DEV"), dataset("europe.eu.PROD", "DEV")),
        (dataset("eu", "DEV"), dataset("eu", "DEV")),
        (column(OLD), column(NEW)),
        (
            "urn:li:dataJob:(urn:li:dataFlow:(airflow,eu.dag,prod),eu.task)",
            "urn:li:dataJob:(urn:li:dataFlow:(airflow,west.dag,stg),eu.task)",
        ),
        ("urn:li:chart:(looker,eu.1)", "urn:li:chart:(looker,west.1)"),
        ("urn:li:dataProcess:(eu.p,azkaban,PROD)", "urn:li:dataProcess:(west.p,azkaban,STG)"),
        (
            "urn:li:dataPlatformInstance:(urn:li:dataPlatform:mysql,eu)",
            "urn:li:dataPlatformInstance:(urn:li:dataPlatform:mysql,west)",
        ),
        (f"urn:li:custom:({OLD},PROD)", f"urn:li:custom:({NEW},PROD)"),
        ("urn:li:tag:eu.PROD", "urn:li:tag:eu.PROD"),
    ],
)
def test_a_urn_is_mapped_as_the_entity_and_inside_an_aspect(old, new):
    value = json.dumps({"list": [old], "map": {old: {"urn": old}}}).encode()
    result = rewritten(Proposal(old, "custom", value))
    assert (result.urn, result.json()) == (new, {"list": [new], "map": {new: {"urn": new}}})
    assert result.origin == (None if old == new else (old, "custom"))


def test_every_other_byte_is_kept():
    def lineage(name):
        return b'{ "fineGrainedLineages": [{"upstreams":["%s"], "confidenceScore": 0.90}] }' % (
            column(name).encode()
        )

    assert rewritten(Proposal(OLD, "upstreamLineage", lineage(OLD))).value == lineage(NEW)


def test_free_text_is_left_alone():
    texts = [f"Copied from {OLD}", f"{OLD} is the source", f'See "{OLD}"', "PROD", f"{OLD}, {OLD}"]
    record = Proposal.of("urn:li:tag:a", "custom", {"description": OLD, "notes": texts})
    assert rewritten(record) is record
    terms = Proposal.of("urn:li:tag:a", "glossaryTerms", {"terms": [{"context": OLD}]})
    assert rewritten(terms) is terms


@pytest.mark.parametrize(
    ("name", "aspect", "old", "new"),
    [
        (
            OLD,
            "datasetKey",
            {"platform": "urn:li:dataPlatform:mysql", "name": "eu.shop.a/b", "origin": "PROD"},
            {"name": "west.shop.a/b", "origin": "STG"},
        ),
        (
            "urn:li:dataFlow:(airflow,eu.dag,prod)",
            "dataFlowKey",
            {"orchestrator": "airflow", "flowId": "eu.dag", "cluster": "prod"},
            {"flowId": "west.dag", "cluster": "stg"},
        ),
        (column(OLD), "schemaFieldKey", {"parent": OLD, "fieldPath": "eu.PROD"}, {"parent": NEW}),
        (
            "urn:li:dataFlow:(a,b,PROD)",
            "dataFlowInfo",
            {"name": "b", "env": "PROD"},
            {"env": "STG"},
        ),
    ],
)
def test_fields_that_repeat_the_urns_parts_follow_it(name, aspect, old, new):
    assert rewritten(Proposal.of(name, aspect, old)).json() == old | new


def test_a_patch_is_mapped_in_its_paths_too():
    def patch(name):
        path = "/upstreams/" + name.replace("/", "~1")
        return [
            {"op": "add", "path": path, "value": {"dataset": name}},
            {"op": "remove", "path": path},
            {"op": "add", "path": "/description", "value": OLD},
        ]

    record = Proposal(OLD, "upstreamLineage", json.dumps(patch(OLD)).encode(), change_type="PATCH")
    assert rewritten(record).json() == patch(NEW)


def test_a_deletion_is_mapped():
    assert rewritten(Proposal(OLD, "datasetKey", change_type="DELETE")).urn == NEW


def test_two_environments_can_swap():
    record = Proposal.of(dataset("a"), "siblings", {"siblings": [dataset("b", "DEV")]})
    result = rewritten(record, env={"PROD": "DEV", "DEV": "PROD"})
    assert (result.urn, result.json()) == (dataset("a", "DEV"), {"siblings": [dataset("b")]})


def test_platforms_limits_it():
    topic = dataset("eu.orders", platform="kafka")
    assert rewritten(status(topic), **MOVE, platforms=["mysql"]).urn == topic
    assert rewritten(status(OLD), **MOVE, platforms=["mysql"]).urn == NEW


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("EU.Shop.t", "West.Shop.t"),
        ("eu.shop.t", "west.shop.t"),
        ("eu.Shop.t", "eu.Shop.t"),
        ("us.shop.t", "South.shop.t"),
    ],
)
def test_a_lower_cased_dataset_follows_its_instance(old, new):
    instances = {"EU": "West", "us": "South", "US": "North"}
    record = Proposal.of(dataset(old), "siblings", {"siblings": [dataset(old)]})
    result = rewritten(record, platform_instance=instances)
    assert (result.urn, result.json()) == (dataset(new), {"siblings": [dataset(new)]})


@pytest.mark.parametrize("env", [{}, {"env": "PROD"}])
def test_a_containers_properties_follow(env):
    key = {"platform": "mysql", "instance": "eu", "env": "PROD", "database": "eu"}
    record = Proposal.of(
        "urn:li:container:c", "containerProperties", {"customProperties": key, **env}
    )
    assert rewritten(record).json() == {
        "customProperties": key | {"instance": "west", "env": "STG"},
        **dict.fromkeys(env, "STG"),
    }
    assert rewritten(record, **MOVE, platforms=["kafka"]) is record


@pytest.mark.parametrize(
    "name",
    [
        "urn:li:tag:PROD",
        "urn:li:dataset:(urn:li:dataPlatform:mysql,eu.shop.orders,PROD)",
        "urn:li:dataset:(urn:li:dataPlatform:mysql,us.shop.orders,DEV)",
        "urn:li:schemaField:(urn:li:dataset:(urn:li:dataPlatform:mysql,eu.orders,PROD),STG)",
        "urn:li:dataJob:(urn:li:dataFlow:(airflow,EU.load,prod),us.task)",
        "urn:li:dataPlatformInstance:(urn:li:dataPlatform:mysql,EU)",
    ],
)
def test_a_rewritten_urn_is_traced_back(name):
    def rewritten(urn):
        [record] = transformed(steps, [status(urn)])
        return record.urn

    steps = [
        step("rewrite_urns", env={"PROD": "STG"}, platform_instance={"EU": "US"}),
        step("rewrite_urns", env={"STG": "QA", "DEV": "QA"}),
    ]
    sources = source_urns([TransformerChoice.model_validate(it) for it in steps])(rewritten(name))
    assert name in sources
    assert set(map(rewritten, sources)) == {rewritten(name)}
