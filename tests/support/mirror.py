"""A source with both of its change logs, and the recipe that mirrors it.

mirror = Mirror(tmp_path, table, changes, log, gms)      # or the fixture `mirror`
mirror.create(dataset(1), ownership=owners("a")); mirror.run(); mirror.assert_equal()
"""

import time

from metadata_assets.engine.context import opened
from tests.services.gms import urns
from tests.services.topics import change_log
from tests.support.pipeline import deliver, rest, write_recipe
from tests.support.table import status

PROPERTIES = "datasetProperties"


def named(text):
    return {"name": str(text)}


def owners(name):
    return {"owners": [{"owner": f"urn:li:corpuser:{name}", "type": "DATAOWNER"}]}


def tags(name):
    return {"tags": [{"tag": f"urn:li:tag:{name}"}]}


def dataset_key(urn):
    platform, name, origin = urn.removeprefix("urn:li:dataset:(").removesuffix(")").split(",")
    return {"platform": platform, "name": name, "origin": origin}


def without_keys(aspects):
    """A server makes an entity's key from its URN."""
    return {key: value for key, value in aspects.items() if key[1] != urns.key_aspect(key[0])}


class Mirror:
    def __init__(self, folder, table, changes, log, gms):
        self.folder, self.table, self.gms = folder, table, gms
        self.changes, self.log = changes, log
        self.configure()

    def configure(self, sink=(), top=(), **config):
        """Writes the recipe anew. Keywords are the source's config."""
        logs = self.log.source(kafka_versioned_topic_name=self.changes.name)["config"]
        source = self.table.source(**{"mirror": True} | logs | config)
        sink = rest(self.gms, **{"retry_max_times": 0, "max_threads": 2} | dict(sink))
        top = {"verification": {"wait_seconds": 0}} | dict(top)
        self.recipe = write_recipe(self.folder, source, sink, **top)

    def create(self, urn, at=None, **aspects):
        """A dataset with a key, a status and these aspects."""
        for aspect, value in {
            "datasetKey": dataset_key(urn),
            "status": status(0),
            **aspects,
        }.items():
            self.table.write(urn, aspect, value, at=at)

    def profile(self, urn, number=0, age_seconds=0):
        published = round((time.time() - age_seconds) * 1000)
        self.log.add(change_log(number, urn=urn), timestamp=published)

    def run(self, window=None):
        """The steps' reports."""
        return deliver(self.recipe, window)["steps"]

    def states(self):
        """The source's entities and aspects, and the target's."""
        held = self.table.current
        source = {urn for urn, _ in held}, without_keys(held)
        return source, (set(self.gms.entities), without_keys(self.gms.aspects))

    def is_equal(self):
        source, target = self.states()
        return source == target

    def assert_equal(self):
        source, target = self.states()
        assert target == source


def let_an_hour_pass(recipe, hours=1):
    with opened(recipe) as run:
        inventory = run.state.inventory(run.pipeline.target.identity)
        with inventory.changing_summary() as summary:
            summary.compared_at -= 3600 * hours
