"""After any runs, edits and undos, a plan says what its run then does, and an undo restores
exactly what nobody has touched since, in a list element by element. The expectations come from
copies of the whole target."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.context import opened
from tests.services.gms import GMS
from tests.support.changing import Setup, add_tag, dataset, deletion, owners, properties, tags

VALUES = {"globalTags": tags, "ownership": owners, "datasetProperties": properties}
URNS, ASPECTS, NAMES = (st.sampled_from(list(it)) for it in (map(dataset, "abc"), VALUES, "xyz"))
UPSERTS = st.builds(lambda u, a, name: Proposal.of(u, a, VALUES[a](name)), URNS, ASPECTS, NAMES)
RECORDS = st.one_of(
    UPSERTS,
    UPSERTS.map(lambda record: record),  # Twice as likely as each of the others.
    st.builds(add_tag, URNS, NAMES),
    st.builds(deletion, URNS, st.none() | ASPECTS),
)
RUNS = st.tuples(st.just("run"), st.lists(RECORDS, min_size=1, max_size=8))
EDITS = st.tuples(st.just("edit"), URNS, ASPECTS, st.none() | NAMES)
UNDOS = st.tuples(st.just("undo"), st.integers(1, 3))
STORIES = st.tuples(RUNS, RUNS, st.lists(RUNS | EDITS | UNDOS, min_size=2, max_size=6), UNDOS)
LISTS = {"globalTags": "tags", "ownership": "owners"}


def tagging(*names):
    return "run", [Proposal.of(dataset("a"), "globalTags", tags(name)) for name in names]


class Copy(NamedTuple):
    contents: dict
    entities: set


def changes(before, after):
    keys = before.contents.keys() | after.contents.keys()
    pairs = {key: (before.contents.get(key), after.contents.get(key)) for key in keys}
    return {key: (old, new) for key, (old, new) in pairs.items() if old != new}


def taken_back(field, old, new, now):
    """Gives the list without what a run added to it, and with what the run removed from it."""
    had, got, has = (value[field] if value else [] for value in (old, new, now))
    stays = [it for it in has if it in had or it not in got]
    returns = [it for it in had if it not in got and it not in has]
    if stays == has and not returns:
        return now
    items = [it for it in had if it in stays + returns] + [it for it in stays if it not in had]
    return now | {field: items} if old or items else None


class Story:
    def __init__(self, setup):
        self.setup, self.past = setup, []

    def copy(self):
        return Copy(self.setup.contents(), self.setup.entities())

    def run(self, records):
        before, plan = self.copy(), self.setup.plan(*records)
        run_id, after = self.setup.run(*records), self.copy()
        planned = {
            (it["urn"], it["aspect"]): (without_derived(it["before"]), it["after"])
            for it in plan["changes"]
            if it["aspect"] in VALUES
        }
        assert planned == changes(before, after)
        entities = {
            it["urn"]: it["effect"] for it in plan["changes"] if it["aspect"] == "datasetKey"
        }
        assert entities == dict.fromkeys(
            after.entities - before.entities, "created"
        ) | dict.fromkeys(before.entities - after.entities, "removed")
        sent = {record.key for record in records if not record.is_key_aspect}
        assert plan["totals"]["unchanged"] == len(sent - planned.keys())
        self.past.append((run_id, before, after))

    def edit(self, urn, aspect, name):
        if name or (urn, aspect) in self.setup.contents():
            self.setup.edit(urn, aspect, name and VALUES[aspect](name))

    def undo(self, age):
        run_id, before, after = self.past[-min(age, len(self.past))]
        now, made = self.copy(), changes(before, after)
        expected, touched = dict(now.contents), False
        for key, (old, new) in made.items():
            deleted_by_another = key[0] in after.entities - now.entities
            if now.contents.get(key) == new and not deleted_by_another:
                expected[key] = old
            elif key[1] in LISTS and key in now.contents:
                expected[key] = taken_back(LISTS[key[1]], old, new, now.contents[key])
            else:
                touched |= now.contents.get(key) != old
        expected = {key: value for key, value in expected.items() if value}
        result = self.setup.undo(run_id)
        if result.returncode == 2:  # An undo that had nothing to write has kept nothing.
            assert (before, "has kept nothing" in result.stderr) == (after, True)
            return
        undone, in_use = self.copy(), {urn for urn, _ in expected}
        assert (undone.contents, result.returncode) == (expected, touched)
        assert in_use <= undone.entities
        assert not (after.entities - before.entities - in_use) & undone.entities
        with opened(self.setup.recipe) as run:
            self.past.append((run.state.runs.latest(1)[0].run_id, now, undone))


def without_derived(value):
    return value and {name: it for name, it in value.items() if name != "ownerTypes"}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "count"), [("server", 15), ("catalog", 3)])
def test_plans_come_true_and_undos_restore_what_is_untouched(target, count):
    @settings(max_examples=count * int(os.environ.get("DATAHUB_TEST_SCALE", 1)))
    @given(STORIES)
    @example((tagging("x"), tagging("x"), [("run", [add_tag(dataset("a"), "y")])], ("undo", 3)))
    @example(
        (tagging("x"), tagging(*"yz"), [("edit", dataset("a"), "globalTags", "y")], ("undo", 1))
    )
    def check(steps):
        first, second, middle, last = steps
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(mock.patch.dict(os.environ, METADATA_ASSETS_HOME=folder))
            gms = stack.enter_context(GMS()) if target == "server" else None
            story = Story(Setup(Path(folder), gms, max_per_batch=2, max_threads=2))
            for action, *arguments in (first, second, *middle, last):
                getattr(story, action)(*arguments)

    check()
