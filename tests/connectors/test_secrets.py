"""No secret is in anything that a command or a Dagster run prints, stores or sends."""

import json
import re
import stat

import dagster as dg
import pytest

from metadata_assets.core import redaction
from metadata_assets.core.home import home
from metadata_assets.orchestration.execution import CONNECTOR_LINES
from tests.connectors.recipes import table, tables
from tests.support.jobs import execute
from tests.support.pipeline import invoke, rest, source, write_recipe

PLANTED = re.compile(r"planted\d+|@x\.org")
VARIABLES = {"WAREHOUSE_PASS": "planted01", "LOGIN": "planted02", "GMS_TOKEN": "planted03"}
SETTINGS = {
    "login": "${WAREHOUSE_PASS}",
    "user": "${LOGIN}",
    "password": "planted04",
    "credentials": {"value": "planted05"},
    "secrets": {"db": "planted06"},
    "ssl.keystore.key": "planted07",
    "odbc": "Server=db;PWD={planted08;planted09};Encrypt=yes",
    "ado": "Server=db; Password = planted10",
    "azure": "AccountName=a;AccountKey=planted11",
    "headers": {"X-Own": "planted12"},
    "pat": "planted13",
    "basic_auth": ["planted14", "planted15"],
    "provided_configs": [{"provider": "env", "value": "planted16"}],
    "uri": "postgresql://etl:planted17@db/shop",
    "license_key": "planted18-of-some-length",
}
COMMANDS = [
    "check",
    "plan",
    "plan --json",
    "run --verbose --debug --report-to report.json",
    "run --test-source-connection --report-to source.json",
    "verify --report-to proof.html",
    "status",
    "status --json",
    "state show",
    "state show --json",
    "dead-letters list",
    "dead-letters list --json",
    "dead-letters retry",
    "undo",
    "state move",
    "state import",
    "state reset",
    "follow",
]


def official_recipe(recipe, gms):
    scan = tables(tables=1, then=["profile", "quote"], anything=SETTINGS)
    return recipe(scan, rest(gms, token="${GMS_TOKEN}"))


def native_recipe(folder, gms):
    """The server quotes the secrets when it refuses the second record."""
    entries = [
        {"entityUrn": table(name), "aspectName": "status", "aspect": {"json": {"removed": False}}}
        | {"entityType": "dataset", "changeType": "UPSERT"}
        for name in ("good", "bad")
    ]
    (folder / "input.json").write_text(json.dumps(entries))
    echo = "planted02, planted03 and planted20 may not"
    gms.faults.refuse(lambda proposal: proposal.urn == table("bad"), 422, echo)
    sink = rest(gms, token="${GMS_TOKEN}", extra_headers={"X-Own": "planted20"})
    return write_recipe(folder, source("file", path="input.json"), sink, flags=SETTINGS)


@pytest.mark.parametrize("kind", ["native", "official"])
def test_no_planted_secret_is_printed_stored_or_sent(
    kind, recipe, gms, tmp_path, monkeypatch, capfd
):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    path = native_recipe(tmp_path, gms) if kind == "native" else official_recipe(recipe, gms)
    seen = {}
    for command in COMMANDS:
        redaction.forget_all()  # Each command is a process of its own.
        result = invoke(*command.split(), path)
        seen[command] = result.stdout + result.stderr
        assert "Usage:" not in seen[command]
    redaction.forget_all()
    (tmp_path / "instance").mkdir()
    with dg.DagsterInstance.local_temp(str(tmp_path / "instance")) as instance:
        seen["events"] = str(instance.all_logs(execute(path, instance=instance).run_id))
    seen["printed"] = "".join(capfd.readouterr())
    seen["sent"] = str([it.value for it in gms.proposals])
    for file in set(tmp_path.rglob("*")) - {path}:
        if file.is_file():
            seen[file.name] = file.read_bytes().decode("latin-1")

    assert {place: found for place in seen if (found := PLANTED.findall(seen[place]))} == {}
    for place in (COMMANDS[3], "report.json", "events", "sent"):
        assert "${LOGIN}" in seen[place] and "***" in seen[place], place
    assert kind == "native" or "rowCount" in seen["sent"]
    made = (home(), home() / "state.sqlite", tmp_path / "report.json")
    assert [stat.S_IMODE(it.stat().st_mode) for it in made] == [0o700, 0o600, 0o600]


def test_messages_mask_a_field_that_only_the_connector_knows_as_secret(recipe):
    result = invoke("run", recipe(tables(then=["quote"], login={"handshake": "planted19"})))
    assert "logged ***" in result.stderr and "printed ***" in result.stderr
    assert not PLANTED.search(result.stdout + result.stderr)


def test_dagsters_log_takes_only_some_of_a_connectors_chatter(recipe):
    with dg.instance_for_test() as instance:
        result = execute(recipe(tables(then=["chatter"])), instance=instance)
        lines = [it.user_message for it in instance.all_logs(result.run_id)]
    assert 0 < sum(line.startswith("chatter") for line in lines) <= CONNECTOR_LINES
    assert sum("WARNING lines are left out" in line for line in lines) == 1
    assert "the real cause" in lines
