"""`-c` and `--debug` are parsed as any other option is."""

import json

import pytest

from scripts import reference
from tests.support.pipeline import invoke, letters
from tests.support.table import dataset

pytestmark = pytest.mark.slow


def test_the_recipe_option_joins_other_short_options(table, gms, copy_recipe):
    table.fill(3)
    assert invoke("run", "-vc", copy_recipe()).returncode == 0
    assert gms.aspects == table.current


def test_a_value_may_start_as_the_recipe_option_does(tmp_path, monkeypatch, copy_recipe):
    monkeypatch.chdir(tmp_path)
    result = invoke("run", copy_recipe(), "--dry-run", "--report-to", "-copy.json")
    assert result.returncode == 0
    assert json.loads((tmp_path / "-copy.json").read_text())


def test_a_value_may_be_the_word_debug(copy_recipe):
    result = invoke("dead-letters", "drop", copy_recipe(), "--reason", "--debug")
    assert (result.returncode, result.stdout) == (1, "Dropped: 0\n")


def test_the_other_arguments_follow_a_recipe_given_by_option(table, gms, copy_recipe):
    urns = [dataset("s3://bucket//a/"), dataset(1), dataset(2)]
    for urn in urns:
        table.write(urn, "status", {"removed": False})
    recipe = copy_recipe()
    with gms.faults.refuse(lambda proposal: True):
        invoke("run", recipe)
    assert invoke("dead-letters", "drop", urns[0], "-c", recipe, urns[1]).stdout == "Dropped: 2\n"
    assert [letter["urn"] for letter in letters(recipe)] == urns[2:]
    assert "no-such-run" in invoke("undo", "-c", recipe, "no-such-run").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "Missing argument"), (["a.yml", "-c", "b.yml"], "unexpected extra argument")],
)
def test_a_command_takes_exactly_one_recipe(arguments, words):
    result = invoke("check", *arguments)
    assert (result.returncode, words in result.stderr) == (2, True)


@pytest.mark.parametrize("position", range(4))
def test_debug_may_stand_anywhere_and_lasts_for_one_command(position):
    arguments = ["state", "show", "missing.yml"]
    with_debug = [*arguments[:position], "--debug", *arguments[position:]]
    assert "Traceback" in invoke(*with_debug).stderr
    assert "Traceback" not in invoke(*arguments).stderr


def test_help_lists_both_options():
    for name, command in reference.commands():
        shown = invoke(*name.split(), "--help").stdout
        assert "--debug" in shown
        takes_recipe = any(parameter.name == "recipe" for parameter in command.params)
        assert "-c, --config" in shown or not takes_recipe
