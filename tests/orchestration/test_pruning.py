import dagster as dg
import pytest

from metadata_assets import UsageError
from metadata_assets.orchestration import pruning
from metadata_assets.orchestration.housekeeping import SHARED_SENSOR
from metadata_assets.orchestration.launch import dagster_home, materialize, open_instance
from metadata_assets.recipe.loader import load
from tests.support.jobs import execute

pytestmark = pytest.mark.slow


def run_ids(instance):
    return [record.dagster_run.run_id for record in instance.get_run_records(ascending=True)]


def test_only_old_idle_runs_go_and_they_leave_nothing(table, copy_recipe, monkeypatch):
    monkeypatch.setattr(pruning, "KEPT_BY_DEFAULT", 1)
    table.fill(3)
    recipe = copy_recipe()
    with open_instance() as instance:
        busy, old, newest = (execute(recipe, instance=instance).run_id for _ in range(3))
        empty_days = [
            execute(recipe, "copy_backfill", instance=instance, partition_key=day).run_id
            for day in ("2023-01-01", "2023-01-02")
        ]
        assert list(dagster_home().rglob(f"{old}*"))
        SHARED_SENSOR(dg.build_sensor_context(instance))
        assert run_ids(instance) == [busy, newest, *empty_days]
        assert not list(dagster_home().rglob(f"{old}*"))
        check = dg.AssetCheckKey(dg.AssetKey(["copy", "versioned_aspects"]), "complete")
        history = instance.event_log_storage.get_asset_check_execution_history(check, 10)
        assert [it.run_id for it in history] == [newest, busy]


def test_the_command_line_prunes_too(table, copy_recipe, monkeypatch):
    monkeypatch.setattr(pruning, "KEPT_BY_DEFAULT", 1)
    made = [materialize(load(copy_recipe())).run_id for _ in range(3)]
    with open_instance() as instance:
        assert run_ids(instance) == made[1:]


def test_a_users_instance_is_pruned_only_when_asked(tmp_path, copy_recipe, monkeypatch):
    monkeypatch.setattr(pruning, "KEPT_BY_DEFAULT", 1)
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(theirs))
    with open_instance() as instance:
        for _ in range(2):
            execute(copy_recipe(), instance=instance)
        assert pruning.prune(instance) == 0
        monkeypatch.setenv(pruning.KEEP_VARIABLE, "0")
        with pytest.raises(UsageError, match="above 0"):
            pruning.prune(instance)
        monkeypatch.setenv(pruning.KEEP_VARIABLE, "1")
        assert pruning.prune(instance) == 1


def test_old_runs_that_wrote_or_failed_go_too(table, gms, copy_recipe, monkeypatch):
    monkeypatch.setattr(pruning, "OTHERS_KEPT", 1)
    recipe = copy_recipe(top={"undo": {"enabled": True}})
    with open_instance() as instance:
        made = []
        for number in range(4):
            table.write(f"urn:li:tag:{number}", "status", {"removed": False})
            if number == 2:
                gms.faults.fail(401, times=None)
            made.append(execute(recipe, instance=instance).run_id)
        assert pruning.prune(instance) == 2
        assert run_ids(instance) == [made[1], made[3]]


def test_events_of_no_run_are_bounded_too(monkeypatch):
    monkeypatch.setattr(pruning, "EVENTS_KEPT", 2)
    busy, quiet = dg.AssetKey("busy"), dg.AssetKey("quiet")
    with open_instance() as instance:
        for number, key in enumerate([quiet, busy, busy, busy]):
            instance.report_runless_asset_event(dg.AssetMaterialization(key, str(number)))
            instance.report_runless_asset_event(dg.AssetCheckEvaluation(key, "complete", True))
        pruning.prune(instance)
        kept = [instance.fetch_materializations(key, limit=9).records for key in (busy, quiet)]
        numbers = [[it.asset_materialization.description for it in records] for records in kept]
        assert numbers == [["3", "2"], ["0"]]
        history = instance.event_log_storage.get_asset_check_execution_history
        assert [len(history(dg.AssetCheckKey(it, "complete"), 9)) for it in (busy, quiet)] == [2, 1]
        assert len(instance.all_logs("")) == 5  # The log's rows of checks name no asset.
