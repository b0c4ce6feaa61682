"""Recipes in a team's own project, and the faults that must not stop others from loading."""

import re

import dagster as dg
import pytest

from metadata_assets import UsageError, build_definitions
from tests.support.definitions import REST, WHOLE_COPY, graph, selected
from tests.support.pipeline import invoke, write_recipe


def broken(definitions):
    specs = definitions.resolve_all_asset_specs()
    return [spec.description for spec in specs if spec.group_name == "broken_recipes"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"orchestration": {"schedule": "0 0 15W * *"}}, "orchestration.schedule"),
        ({"orchestration": {"schedule": "0 0 31 2 *"}}, "orchestration.schedule"),
        ({"orchestration": {"history_start": "0001-01-01"}}, "orchestration.history_start"),
        ({"orchestration": {"history_start": "9999-12-31"}}, "orchestration.history_start"),
        ({"source": {"type": "datahub", "config": "${UNSET}"}}, "source.config: the variable"),
        ({"source": {"type": "datahub", "config": "$UNSET"}}, "source.config"),
        ({"orchestration": {"schedule": "${UNSET}"}}, "schedule: the variable UNSET is not set"),
        ({"orchestration": {"schedule": "$UNSET"}}, "orchestration.schedule"),
        ({"orchestration": {"retries": "${UNSET}"}}, "retries: the variable UNSET is not set"),
        ({"verification": {"after_run": "${UNSET}"}}, "after_run: the variable UNSET is not set"),
        ({"pipeline_name": "${UNSET}"}, "pipeline_name: the variable UNSET is not set"),
    ],
)
def test_a_fault_breaks_only_its_own_recipe(tmp_path, changes, cause):
    write_recipe(tmp_path, WHOLE_COPY, REST, name="good")
    write_recipe(tmp_path, **{"source": WHOLE_COPY, "sink": REST, "name": "bad"} | changes)
    definitions = build_definitions(tmp_path)
    assert {key.split("/")[0] for key in graph(definitions)} == {"good", "broken_recipes"}
    [description] = broken(definitions)
    assert "bad.yml" in description and cause in description


def test_a_variable_with_a_default_or_a_value_sets_the_schedule(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, WHOLE_COPY, REST, orchestration={"schedule": "${C:-@daily}"})
    assert build_definitions(recipe).schedules[0].cron_schedule == "@daily"
    monkeypatch.setenv("C", "5 4 * * *")
    assert build_definitions(recipe).schedules[0].cron_schedule == "5 4 * * *"


@pytest.mark.parametrize("paths", [["recipes"], ["recipes/copy.yml"], []])
def test_a_path_that_is_not_there_stops_the_load(tmp_path, monkeypatch, paths):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=re.escape(str(tmp_path / "recipes"))):
        build_definitions(*paths)


def test_the_ui_does_not_start_without_its_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("ui")
    assert result.returncode == 2 and str(tmp_path / "recipes") in result.stderr


def test_it_can_be_called_more_than_once(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        write_recipe(tmp_path / name, WHOLE_COPY, REST, name=name)
        (tmp_path / name / "0.yml").write_text("source: [")
    both = dg.Definitions.merge(*(build_definitions(tmp_path / name) for name in "ab"))
    assert {"a/target", "b/target"} <= set(graph(both))
    assert len(broken(both)) == 2


def test_a_translation_changes_every_asset_and_keeps_their_order(tmp_path):
    recipe = write_recipe(tmp_path, WHOLE_COPY, REST, name="c", verification={"after_run": True})
    changes = {"key_prefix": "hub", "group_name": "g", "owners": ["team:x"], "tags": {"a": "b"}}
    definitions = build_definitions(recipe, translation=changes)
    plain = graph(build_definitions(recipe))
    assert graph(definitions) == {f"hub/{k}": [f"hub/{d}" for d in v] for k, v in plain.items()}
    for spec in definitions.resolve_all_asset_specs():
        assert (spec.group_name, spec.owners, spec.tags["a"]) == ("g", ["team:x"], "b")
        assert spec.kinds
    assert "verification" in selected(definitions, "c_run")
    checks = definitions.resolve_asset_graph().asset_check_keys
    assert {check.asset_key.path[0] for check in checks} == {"hub"}


def test_deps_in_a_translation_are_added_to_ours(tmp_path):
    recipe = write_recipe(tmp_path, WHOLE_COPY, REST, name="c")
    found = graph(build_definitions(recipe, translation={"deps": ["team/orders"]}))
    assert found["c/timeseries_aspects"] == ["c/source/topic", "c/versioned_aspects", "team/orders"]


def test_one_key_for_all_assets_is_refused(tmp_path):
    with pytest.raises(UsageError, match="key_prefix"):
        build_definitions(write_recipe(tmp_path, WHOLE_COPY, REST), translation={"key": "one"})


@pytest.mark.slow
def test_an_eager_pipeline_is_asked_for_after_the_teams_asset(tmp_path):
    @dg.asset
    def orders() -> None: ...

    ours = build_definitions(
        write_recipe(tmp_path, WHOLE_COPY, REST, name="c"),
        translation={"automation_condition": dg.AutomationCondition.eager()},
        deps=[orders],
    )
    definitions = dg.Definitions.merge(ours, dg.Definitions([orders]))
    with dg.DagsterInstance.ephemeral() as instance:
        before = dg.evaluate_automation_conditions(definitions, instance)
        assert before.total_requested == 0
        dg.materialize([orders], instance=instance)
        after = dg.evaluate_automation_conditions(definitions, instance, cursor=before.cursor)
    asked = {
        key.path[-1]
        for key in definitions.resolve_asset_graph().materializable_asset_keys
        if after.get_num_requested(key)
    }
    assert asked == {"versioned_aspects", "timeseries_aspects", "verification"}
