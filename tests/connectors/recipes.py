"""Recipes for official code. They share the environment of the official client's own tests."""

from pathlib import Path

from tests.services.gms import GMS
from tests.support.pipeline import deliver, rest, source, write_recipe

TEAM = Path(__file__).with_name("team")
STATEFUL = {"stateful_ingestion": {"enabled": True}}


def table(name):
    return f"urn:li:dataset:(urn:li:dataPlatform:team,{name},PROD)"


def tables(**config):
    return source("team_code.Tables", **config)


def removed(gms):
    """Without the jobs that the official client keeps its checkpoints on."""
    gone = {name for (name, _), value in gms.aspects.items() if value.get("removed")}
    return {
        name for name in gone if not name.startswith("urn:li:dataJob:(urn:li:dataFlow:(datahub")
    }


def checkpoints(gms):
    return [it for it in gms.proposals if it.aspect == "datahubIngestionCheckpoint"]


def ingest(official, recipe, *options):
    done = official.run_cli("ingest", "-c", recipe, *options)
    assert done.returncode == 0, done.stdout + done.stderr


def timeless(value):
    if isinstance(value, dict):
        return {key: 0 if key == "time" else timeless(inner) for key, inner in value.items()}
    return [timeless(item) for item in value] if isinstance(value, list) else value


def same_as_official(official, folder, block, planted=(), **top):
    """Runs a source both ways, each into a server of its own. Returns what both stored."""
    with GMS() as theirs, GMS() as ours:
        for server in (theirs, ours):
            for aspect in planted:
                server.put(*aspect)
        ingest(official, write_recipe(folder, block, rest(theirs), **top), "--no-default-report")
        connector = {"python": str(official.python)}
        report = deliver(write_recipe(folder, block, rest(ours), connector=connector, **top))
        assert report["outcome"] == "succeeded", report
        assert timeless(dict(ours.aspects)) == timeless(dict(theirs.aspects))
        return dict(ours.aspects)
