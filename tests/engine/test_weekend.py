"""One recipe fails all weekend, one loses half its tables, and a third drops a column."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from metadata_assets import Error
from tests.support.lineage import dashboard_on
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe


@pytest.mark.parametrize("platform", ["mysql", "postgres"])
def test_a_weekend(platform, request, tmp_path, gms, webhook, mailbox, monkeypatch, time_machine):
    server, top = request.getfixturevalue(platform), {}
    lock, unlock = "ACCOUNT LOCK", "ACCOUNT UNLOCK"
    if platform == "postgres":
        lock, unlock = "NOLOGIN", "LOGIN"
        top = {"connector": {"python": str(request.getfixturevalue("official").python)}}
    crm, stock, shop = (server.create_database() for _ in range(3))
    crm.execute("CREATE TABLE leads (id INT)")
    stock.execute(*(f"CREATE TABLE shelf{n} (id INT)" for n in range(8)))
    shop.execute("CREATE TABLE orders (id INT, discount INT)")
    reader = crm.reader()
    (folder := tmp_path / "recipes").mkdir()
    project = {
        "defaults": {"notify": [{"to": "${HOOK}"}, {"to": "${MAIL}"}]},
        "pipelines": [{"recipes": "*.yaml", "schedule": "@daily", "owners": "team:data"}],
    }
    recipes = {}
    for name, database in {"crm": reader, "stock": stock, "shop": shop}.items():
        login = {key: it for key, it in database.connection.items() if key != "scheme"}
        scan = source(platform, **login, stateful_ingestion={"enabled": True})
        written = write_recipe(folder, scan, rest(gms), name, pipeline_name=name, **top)
        recipes[name] = written.rename(written.with_suffix(".yaml"))
    (folder / "metadata-assets.yml").write_text(yaml.safe_dump(project))
    monkeypatch.setenv("HOOK", webhook.url), monkeypatch.setenv("MAIL", mailbox.url)
    orders = f"{shop.name}.{'public.' * (platform == 'postgres')}orders"
    table = f"urn:li:dataset:(urn:li:dataPlatform:{platform},{orders},PROD)"
    for record in dashboard_on(table, "discount"):
        gms.put(*record)

    def a_day(names=recipes):
        """Runs the recipes, and then the cron job that watches. Gives the messages by title."""
        time_machine.move_to(datetime.now(UTC) + timedelta(days=1))
        for name in names:
            try:
                deliver(recipes[name])
            except Error:
                assert name == "crm"
        invoke("status", folder, "--notify")
        posts, mails = dict(sent := webhook.take()), mailbox.take()
        assert [it.title for it in mails] == [it.title for it in sent] == list(posts)
        assert all("team:data" in it.body for it in (*sent, *mails))
        return posts, mails

    assert a_day() == ({}, [])

    server.execute(f"ALTER USER {reader.username} {lock}")
    stock.execute(*(f"DROP TABLE shelf{n}" for n in range(4)))
    shop.execute("ALTER TABLE orders DROP COLUMN discount")
    saturday, mails = a_day()
    outage, shrink, column = saturday.values()
    assert list(saturday) == [
        "crm failed",
        "stock shrank and made breaking changes",
        "shop made breaking changes",
    ]
    assert reader.username in outage and reader.password not in outage
    assert "entities, where the one before it listed" in shrink and "4 tables gone" in shrink
    for text in (column, mails[2].body):
        assert "`orders.discount` dropped" in text
        assert "reaches the dashboard `Revenue`, owned by Finance Desk" in text

    assert a_day() == ({}, [])

    server.execute(f"ALTER USER {reader.username} {unlock}")
    assert list(a_day(["crm"])[0]) == ["crm recovered"]
    assert invoke("status", folder).returncode == 0
    runs = json.loads(invoke("changes", folder, "--json").stdout)
    assert [(it["pipeline"], it["breaking_counts"]) for it in runs[:3]] == [
        ("shop", {"dropped": 1}),
        ("stock", {"gone": 4}),
        ("shop", {}),
    ]
