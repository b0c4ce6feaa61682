"""Whatever happens in whatever order, a pipeline destroys nothing that it did not write.

The oracle knows nothing of the merge or the inventory. It compares the target before and after
each command, and remembers who made each element and entity appear.
"""

import json
import os
import random
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery.open_target import OpenPlace
from metadata_assets.engine.run import Run
from tests.support import scan
from tests.support.changing import Setup, add_tag, dataset, properties, tags
from tests.support.mirror import dataset_key
from tests.support.pipeline import invoke, write_recipe
from tests.support.scan import Scan

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]

SEEDS = {"server": 3, "catalog": 1}  # The catalog is several times slower.
CASES = [
    (target, seed)
    for target, count in SEEDS.items()
    for seed in range(int(os.environ.get("EXAMPLES", count)))
]
NAMES = "pqrst"
STAMP = {"time": 0, "actor": "urn:li:corpuser:someone"}
TO_STAGING = [{"type": "rewrite_urns", "config": {"env": {"PROD": "STG"}}}]


def edge(name, by_hand):
    marks = {"properties": {"source": "UI"}} if by_hand else {}
    return {"dataset": dataset(name), "type": "TRANSFORMED", "auditStamp": STAMP, **marks}


def owner(name, by_hand):
    return {"owner": f"urn:li:corpuser:{name}", "type": "DATAOWNER"}


LISTS = {
    "globalTags": ("tags", "tag", lambda name, by_hand: {"tag": f"urn:li:tag:{name}"}),
    "ownership": ("owners", "owner", owner),
    "upstreamLineage": ("upstreams", "dataset", edge),
}


def elements(contents):
    return {
        (urn, aspect, item[LISTS[aspect][1]])
        for (urn, aspect), value in contents.items()
        if aspect in LISTS
        for item in value[LISTS[aspect][0]]
    }


def hidden(contents):
    return {urn for (urn, name), value in contents.items() if name == "status" and value["removed"]}


def essence(contents):
    """What a plan and a run must agree on."""
    others = {
        key: json.dumps(it, sort_keys=True)
        for key, it in contents.items()
        if key[1] == "datasetProperties"
    }
    return elements(contents), hidden(contents), others


class World:
    """A target, the people who edit it, and the commands that are run against it."""

    def __init__(self, setup, seed, monkeypatch):
        self.setup, self.random, self._monkeypatch = setup, random.Random(seed), monkeypatch
        self.made_by_pipelines, self.made_by_people = set(), set()
        self.runs, self.stores = [], 0
        self.own = [dataset(f"own{number}") for number in range(2)]
        for urn in self.own:
            setup.edit(urn, "status", {"removed": False})
            setup.edit(urn, "datasetProperties", properties("by hand"))

    def edit(self, urns):
        urn, aspect = self.random.choice(urns), self.random.choice(list(LISTS))
        field, key, make = LISTS[aspect]
        item, contents = make(self.random.choice(NAMES), True), self.setup.contents()
        items = contents.get((urn, aspect), {}).get(field, [])
        element, others = (urn, aspect, item[key]), [it for it in items if it[key] != item[key]]
        if others == items:
            others.append(item)
            self.made_by_people |= {element} - self.made_by_pipelines
        else:
            self.made_by_people.discard(element)
        self.setup.edit(urn, aspect, {field: others})

    def lose_the_state_store(self):
        self.stores += 1
        url = f"sqlite:///{self.setup.folder}/state-{self.stores}"
        self._monkeypatch.setenv("METADATA_ASSETS_STATE_URL", url)
        self.runs.clear()

    @contextmanager
    def watched(self):
        before = self.setup.contents()
        yield before
        after = self.setup.contents()
        self.made_by_pipelines |= elements(after) - elements(before)
        assert self.made_by_people - elements(after) == set(), "A person's element was lost."
        for urn in self.own:
            assert after[urn, "datasetProperties"] == properties("by hand")
            assert urn not in hidden(after)

    def run(self, recipe, *, force=False):
        """Returns whether it succeeded. One that is not forced does what its plan said."""
        with self.watched() as expected:
            plan = json.loads(invoke("plan", recipe, "--json").stdout)
            with opened(recipe) as context:
                context.force = force
                report = Run.copy(context).execute_all()
            self.runs.append((recipe, report.run_id))
        for change in plan["changes"]:
            expected[change["urn"], change["aspect"]] = change["after"]
        if not force:
            left = {key: value for key, value in expected.items() if value is not None}
            assert essence(self.setup.contents()) == essence(left), "The plan was not the run."
            assert (report.outcome == "succeeded") == (not plan["held"]), report.to_json()
        return report.outcome == "succeeded"

    def kill(self, recipe):
        """Stops a run just before or just after one of its writes."""
        write, left = OpenPlace._kept_and_written, [self.random.randrange(6)]

        def dying(*arguments):
            for does_write in (False, True):
                written = does_write and write(*arguments)
                if (left.append(left.pop() - 1) or left[0]) < 0:
                    raise TransientError("Killed.")
            return written

        dies = mock.patch.object(OpenPlace, "_kept_and_written", dying)
        with self.watched(), dies, opened(recipe) as context, suppress(TransientError):
            Run.copy(context).execute_all()

    def undo(self):
        with self.watched():
            for recipe, run_id in self.random.sample(self.runs[-3:], min(1, len(self.runs))):
                invoke("undo", recipe, run_id, "--yes")


@pytest.fixture
def setup(request, tmp_path, gms):
    return Setup(tmp_path, gms if request.param == "server" else None)


class ScanningPipeline:
    def __init__(self, setup, name, urns, dice):
        self.scan, self.urns, self.dice = Scan(setup, name), urns, dice
        self.listed, self.lists, self.patches = set(urns), defaultdict(set), set()
        self.only, self.rewrites, self.echoes = None, False, name == "b"
        self.last_listed, self.last_given, self.alone_gave = set(), set(), set()
        self.most_listed = 0

    def change(self):
        dice, urn = self.dice, self.dice.choice(self.urns)
        [kind] = dice.choices(["list", "patch", "table", "most", "recipe"], [12, 2, 3, 1, 1])
        if kind == "list":
            self.lists[urn, dice.choice(list(LISTS))] ^= {dice.choice(NAMES)}
        elif kind == "patch":
            self.patches ^= {(urn, dice.choice(NAMES))}
        elif kind == "table":
            self.listed ^= {urn}
        elif kind == "most":
            self.listed = {urn} if len(self.listed) > 1 else set(self.urns)
        else:
            self.only, self.rewrites = dice.choice([None, None, "status"]), dice.random() < 0.3
            self.scan.configure(aspect=self.only, transformers=TO_STAGING * self.rewrites)

    def offer(self, contents):
        """Returns the entities and the elements that the target is to get."""
        values = {}
        for (urn, aspect), names in sorted(self.lists.items()):
            if urn in self.listed and names:
                field, _, make = LISTS[aspect]
                values[urn, aspect] = {field: [make(name, False) for name in sorted(names)]}
        for urn in sorted(self.listed) if self.echoes else ():
            if theirs := contents.get((urn, "globalTags")):
                ours = values.setdefault((urn, "globalTags"), tags())["tags"]
                ours += [item for item in theirs["tags"] if item not in ours]
        patches = [it for it in sorted(self.patches) if it[0] in self.listed]
        records = ((*key, value) for key, value in values.items())
        self.scan.offer(*sorted(self.listed), *records, *(add_tag(*it) for it in patches))
        given = elements(values) | {(urn, "globalTags", f"urn:li:tag:{it}") for urn, it in patches}
        listed = set(map(self._on_target, self.listed))
        return listed, set() if self.only else {tuple(map(self._on_target, it)) for it in given}

    def _on_target(self, name):
        return name.replace(",PROD)", ",STG)") if self.rewrites else name


@pytest.mark.parametrize(("setup", "seed"), CASES, indirect=["setup"])
def test_scans(setup, seed, monkeypatch):
    scan.register(monkeypatch)
    world, urns = World(setup, seed, monkeypatch), [dataset(number) for number in range(6)]
    dice = world.random
    pipelines = [
        ScanningPipeline(setup, "a", urns[:5], dice),
        ScanningPipeline(setup, "b", urns[2:], dice),
    ]
    for _ in range(30):
        one, other = dice.sample(pipelines, 2)
        for _ in range(4):
            one.change()
            world.edit(urns)
        before = setup.contents()
        listed, given = one.offer(before)
        other.alone_gave -= given
        [event] = dice.choices(["run", "force", "kill", "undo", "loss"], [14, 2, 2, 2, 0.5])
        if event in ("kill", "undo", "loss"):
            {
                "kill": partial(world.kill, one.scan.recipe),
                "undo": world.undo,
                "loss": world.lose_the_state_store,
            }[event]()
            for it in [one] if event == "kill" else pipelines:  # What they hold is now in doubt.
                it.last_listed, it.last_given, it.alone_gave = set(), set(), set()
                it.most_listed = len(it.urns) * 2
            continue
        succeeded = world.run(one.scan.recipe, force=event == "force")
        after = setup.contents()
        lost, gone = elements(before) - elements(after), hidden(after) - hidden(before)
        assert given <= elements(after) and not listed & hidden(after)
        assert not lost & other.last_given, "The other pipeline's element was lost."
        assert not gone & other.last_listed, "The other pipeline's entity was removed."
        patched = {(urn, "globalTags") for urn, _ in one.patches}
        outdated = {
            it
            for it in one.alone_gave - given
            if it[0] in listed and (it[0].replace("STG", "PROD"), it[1]) not in patched
        }
        assert not outdated & elements(after), "What it alone gave, and gives no more, stayed."
        one.alone_gave = (
            one.alone_gave & elements(after) | given - elements(before)
        ) - other.last_given
        one.alone_gave &= given
        assert len(gone) <= 0.75 * one.most_listed or event == "force", "The limit did not hold."
        one.most_listed = max(one.most_listed, len(listed), len(one.last_listed))
        one.last_given, one.last_listed = given, listed
        assert succeeded or not gone


@pytest.mark.parametrize(("setup", "seed"), CASES, indirect=["setup"])
def test_mirrors(setup, mirror, table, seed, monkeypatch):
    monkeypatch.setattr("metadata_assets.sources.datahub.mirrored.TABLE_SECONDS", 0)
    monkeypatch.setattr("metadata_assets.engine.delivery.limits.ALWAYS_DELETABLE_ENTITIES", 3)
    world, urns = World(setup, seed, monkeypatch), [dataset(number) for number in range(12)]
    dice, logs = world.random, mirror.log.source(kafka_versioned_topic_name=mirror.changes.name)
    table.log.loses = lambda _: dice.random() < 0.3
    written = set()

    def recipe(name, denied=()):
        pattern = {"urn_pattern": {"deny": [rf".*shop\.{it}," for it in denied]}}
        reading = table.source(mirror=True, **pattern, **(logs["config"] if name == "a" else {}))
        top = {"transformers": TO_STAGING * (name == "b"), "verification": {"wait_seconds": 0}}
        return write_recipe(setup.folder, reading, setup.sink, name, **top)

    def change(urn, number):
        exists = (urn, "datasetKey") in table.current
        [kind] = dice.choices(["edit", "back", "aspect", "entity"], [4, 2, 2, 1 * exists])
        if not exists:
            table.write(urn, "datasetKey", dataset_key(urn))
            table.write(urn, "status", {"removed": False})
        if kind == "edit" or not exists:
            table.write(urn, "datasetProperties", properties(str(number)))
        elif kind == "back":
            table.roll_back(urn, "datasetProperties")
        else:
            table.delete(urn, "datasetProperties" if kind == "aspect" else None)

    for urn in urns:
        change(urn, 0)
    for number in range(1, 13):
        for urn in dice.sample(urns, dice.choice([2, 2, 3, 12])):
            change(urn, number)
        world.edit(world.own)
        name, denied = dice.choice("aab"), dice.sample(range(12), dice.choice([0, 0, 2]))
        path, before = recipe(name, denied), setup.entities()
        [event] = dice.choices(["run", "force", "kill", "loss"], [8, 2, 2, 0.5])
        if event == "kill":
            world.kill(path)
        elif event == "loss":
            world.lose_the_state_store()
            written.clear()
        else:
            succeeded = world.run(path, force=event == "force")
            on_target = lambda urn: urn.replace("PROD", "STG") if name == "b" else urn  # noqa: B023, E731
            at_source = {(on_target(u), a): v for (u, a), v in table.current.items()}
            gone, after = before - setup.entities(), setup.contents()
            assert not gone & {urn for urn, _ in at_source}, "The source still has it."
            assert event == "force" or len(gone) <= 3, "The limit did not hold."
            chosen = {on_target(dataset(it)) for it in range(12) if it not in denied}
            for key in [key for key in written if key[0] in chosen] if succeeded else ():
                assert after.get(key) == at_source.get(key), "It did not heal."
                written -= set() if key in at_source else {key}
            written |= {
                key
                for key in after.keys() & at_source.keys()
                if key[0] in chosen and after[key] == at_source[key] and key[0] not in before
            }
