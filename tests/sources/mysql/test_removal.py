"""What a scan takes back, and what it leaves, on real MySQL and MariaDB."""

import json

import pytest

from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

pytestmark = pytest.mark.slow

STAMP = {"time": 1, "actor": "urn:li:corpuser:ana"}
BY_HAND = {
    "dataset": "urn:li:dataset:(urn:li:dataPlatform:s3,exports,PROD)",
    "type": "TRANSFORMED",
    "auditStamp": STAMP,
    "properties": {"source": "UI"},
}


class Shop:
    """A database with two tables, a view and a procedure, and its stateful scan."""

    def __init__(self, host, gms, folder):
        self.host, self.gms, self.folder = host, gms, folder
        self.database = host.server.create_database()
        self.execute = self.database.execute
        self.execute(
            *(f"CREATE TABLE {name} (id INT)" for name in "ab"),
            "CREATE VIEW v AS SELECT id FROM a",
            "CREATE PROCEDURE p() INSERT INTO b SELECT id FROM a",
        )

    def recipe(self, account=None, transformers=(), **config):
        settings = {"database": self.database.name, "stateful_ingestion": {"enabled": True}}
        scan = source(self.host.platform, **self.host.login(account) | settings | config)
        return write_recipe(self.folder, scan, rest(self.gms), transformers=list(transformers))

    def run(self, **settings):
        report = deliver(self.recipe(**settings))
        assert report["outcome"] == "succeeded", report
        return report["steps"]["schemas"]

    def urn(self, name):
        return self.host.dataset(self.database, name)

    def aspect(self, table, name):
        return self.gms.aspects.get((self.urn(table), name))

    def only(self, aspect):
        [value] = [value for (_, name), value in self.gms.aspects.items() if name == aspect]
        return value

    def upstreams(self, table):
        return {edge["dataset"] for edge in self.aspect(table, "upstreamLineage")["upstreams"]}

    def add(self, table, aspect, field, item):
        value = self.aspect(table, aspect) or {field: []}
        self.gms.put(self.urn(table), aspect, value | {field: [*value[field], item]})

    def removed(self):
        return {name for (name, _), value in self.gms.aspects.items() if value.get("removed")}


@pytest.fixture
def shop(host, gms, tmp_path):
    return Shop(host, gms, tmp_path)


def test_a_view_without_tables_and_an_emptied_procedure_lose_their_lineage(shop):
    shop.run()
    assert shop.upstreams("v") == {shop.urn("a")}
    shop.execute(
        "CREATE OR REPLACE VIEW v AS SELECT 1 AS id",
        "DROP PROCEDURE p",
        "CREATE PROCEDURE p() BEGIN END",
    )
    plan = json.loads(invoke("plan", shop.recipe(), "--json").stdout)
    assert {"upstreamLineage", "dataJobInputOutput"} <= {it["aspect"] for it in plan["changes"]}

    assert shop.run()["source"]["num_aspects_retracted"] == 2
    assert not any(shop.aspect("v", "upstreamLineage").values())
    assert not any(shop.only("dataJobInputOutput").values())
    assert "INSERT" not in str(shop.only("dataTransformLogic"))
    assert "num_aspects_retracted" not in shop.run()["source"]


def test_a_view_that_becomes_a_table_loses_its_sql_and_keeps_an_edge_drawn_by_hand(shop):
    shop.run()
    shop.add("v", "upstreamLineage", "upstreams", BY_HAND)
    shop.execute("DROP VIEW v", "CREATE TABLE v (id INT)")
    shop.run()
    assert shop.aspect("v", "viewProperties") is None
    assert shop.upstreams("v") == {BY_HAND["dataset"]}
    assert not shop.aspect("v", "upstreamLineage").get("fineGrainedLineages")
    assert not shop.removed()


@pytest.mark.parametrize("rewritten", [False, True])
def test_what_the_account_may_no_longer_read_stays(shop, rewritten):
    rewrite = source("rewrite_urns", env={"PROD": "DEV"})
    transformers = [rewrite] if rewritten else []
    shop.run(transformers=transformers)
    before = dict(shop.gms.aspects)
    account, name = shop.database.reader(), shop.database.name
    shop.host.server.execute(
        f"REVOKE SELECT ON {name}.* FROM {account.username}",
        f"GRANT DELETE, EXECUTE ON {name}.* TO {account.username}",
        f"GRANT SELECT ON {name}.v TO {account.username}",
    )
    warnings = str(shop.run(account=account, transformers=transformers)["warnings"])
    assert all(it in warnings for it in ("a cannot be read", "SHOW VIEW", "SHOW_ROUTINE"))
    # A view's properties repeat its definition.
    changed = {key[1] for key, value in before.items() if shop.gms.aspects.get(key) != value}
    assert changed == {"datasetProperties"}


def test_a_broken_view_keeps_its_columns(shop):
    shop.run()
    columns = shop.aspect("v", "schemaMetadata")
    shop.execute("DROP TABLE a")
    assert "v cannot be read in full" in str(shop.run()["warnings"])
    assert shop.aspect("v", "schemaMetadata") == columns
    assert shop.removed() == {shop.urn("a")}


def test_sql_that_does_not_parse_retracts_no_lineage(shop, monkeypatch):
    def fail(*_, **__):
        raise ValueError("unexpected token")

    shop.run()
    job = shop.only("dataJobInputOutput")
    shop.execute("CREATE OR REPLACE VIEW v AS SELECT 1 AS id")
    monkeypatch.setattr("sqlglot.parse_one", fail)
    assert sum("unexpected token" in it for it in shop.run()["warnings"]) == 2
    assert (shop.upstreams("v"), shop.only("dataJobInputOutput")) == ({shop.urn("a")}, job)


def test_a_procedure_whose_tables_cannot_be_seen_keeps_its_lineage(shop):
    shop.run()
    job = shop.only("dataJobInputOutput")
    shop.execute("DROP VIEW v", "DROP TABLE a, b")  # Without a right, they would look the same.
    shop.run()
    assert shop.only("dataJobInputOutput") == job


def test_profiles_and_their_transformers_are_not_retracted(shop):
    tagging = source("simple_add_dataset_tags", tag_urns=["urn:li:tag:ours"])
    for _ in range(2):
        step = shop.run(profiling={"enabled": True}, transformers=[tagging])
        assert "num_aspects_retracted" not in step["source"]
    assert len(shop.gms.timeseries(shop.urn("a"), "datasetProfile")) == 2


@pytest.mark.parametrize("config", [{}, {"incremental_lineage": True}, {"stateful_ingestion": {}}])
def test_an_edge_drawn_by_hand_stays(shop, config):
    shop.run(**config)
    shop.add("v", "upstreamLineage", "upstreams", BY_HAND)
    shop.execute("CREATE OR REPLACE VIEW v AS SELECT id FROM b")
    shop.run(**config)
    assert shop.upstreams("v") == {shop.urn("b"), BY_HAND["dataset"]}


def test_peoples_tags_and_owners_stay_while_the_recipes_come_and_go(shop):
    def adding(name):
        return [
            source("simple_add_dataset_tags", tag_urns=[f"urn:li:tag:{name}"]),
            source("simple_add_dataset_ownership", owner_urns=[f"urn:li:corpuser:{name}"]),
        ]

    def names():
        tags = {it["tag"] for it in shop.aspect("a", "globalTags")["tags"]}
        owners = {it["owner"] for it in shop.aspect("a", "ownership")["owners"]}
        return [{name.rpartition(":")[2] for name in found} for found in (tags, owners)]

    shop.run(transformers=adding("old"))
    shop.add("a", "globalTags", "tags", {"tag": "urn:li:tag:ana"})
    shop.add("a", "ownership", "owners", {"owner": "urn:li:corpuser:ana", "type": "DATA_STEWARD"})
    shop.run(transformers=adding("new"))
    assert names() == [{"ana", "new"}] * 2
    shop.run()
    assert names() == [{"ana"}] * 2


def test_tables_that_a_new_filter_denies_are_not_said_to_be_gone(shop):
    shop.execute(*(f"CREATE TABLE t{number} (id INT)" for number in range(8)))
    shop.run()
    result = invoke("run", shop.recipe(table_pattern={"deny": [r".*\.t[0-5]"]}))
    assert (result.returncode, len(shop.removed())) == (0, 6)
    said = " ".join(result.stdout.split())
    assert "recipe" in said and "no longer has" not in said

    shop.execute("DROP TABLE t7")
    result = invoke("run", shop.recipe(table_pattern={"deny": [r".*\.t[0-5]"]}))
    assert "no longer has" in " ".join(result.stdout.split())


def test_a_dropped_table_goes_though_the_server_has_a_new_name(shop):
    shop.run()
    shop.execute("DROP TABLE b")
    address = shop.host.server.host_port
    assert address.startswith("127.0.0.1:")
    shop.run(host_port=address.replace("127.0.0.1", "localhost"))
    assert shop.removed() == {shop.urn("b")}


def test_a_changed_env_is_held_until_it_is_approved(shop):
    shop.run()
    recipe = shop.recipe(env="DEV")
    for _ in range(3):
        result = invoke("run", recipe)
        assert (result.returncode, shop.removed()) == (1, set())
        assert "Removals held" in result.stdout + result.stderr
    assert invoke("run", recipe, "--force").returncode == 0
    assert {shop.urn(name) for name in "abv"} <= shop.removed()
    assert not [name for name in shop.removed() if "DEV" in name]
