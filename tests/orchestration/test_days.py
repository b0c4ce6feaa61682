"""Each backfilled day has its own figures and its own status, and checks speak for all days."""

from datetime import UTC, date, datetime
from itertools import count

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.core.errors import TransientError
from metadata_assets.engine import days
from metadata_assets.orchestration import execution, internals
from metadata_assets.orchestration.names import FIRST_DAY_TAG, LAST_DAY_TAG
from tests.services import topics
from tests.support.jobs import execute, retries
from tests.support.status import status as pipeline_status
from tests.support.table import dataset, status

pytestmark = pytest.mark.slow

ROWS = {1: 3, 2: 0, 3: 5, 4: 1}
"""By the day of January 2024."""
DAYS = dg.DailyPartitionsDefinition(start_date="2020-01-01")
VERIFIED = {"verification": {"after_run": True, "wait_seconds": 0}}
BY_DAY = "versioned_aspects_by_day"


def name(day):
    return date(2024, 1, day).isoformat()


def is_bad(proposal):
    return proposal.urn == dataset("3_0")


class Dagster:
    def __init__(self, instance):
        self.instance = instance

    def run(self, recipe, job="copy_run"):
        return execute(recipe, job, instance=self.instance)

    def backfill(self, recipe, first=1, last=4):
        tags = {FIRST_DAY_TAG: name(first), LAST_DAY_TAG: name(last)}
        return execute(recipe, "copy_backfill", instance=self.instance, tags=tags)

    def figures(self, label="total_records_written", asset=BY_DAY):
        """Of each materialized day."""
        found = self.instance.fetch_materializations(dg.AssetKey(["copy", asset]), limit=99)
        events = [record.asset_materialization for record in reversed(found.records)]
        return {int(it.partition[-2:]): it.metadata[label].value for it in events}

    def failed_days(self, asset=BY_DAY):
        key, names = dg.AssetKey(["copy", asset]), [*map(name, ROWS)]
        found = self.instance.get_status_by_partition(key, names, DAYS)
        return [int(day[-2:]) for day in names if found[day] and found[day].name == "FAILED"]

    def check(self, check, asset=BY_DAY):
        key = dg.AssetCheckKey(dg.AssetKey(["copy", asset]), check)
        return internals.last_evaluation(self.instance, key)

    def red(self, asset=BY_DAY):
        names = ("complete", "dead_letters", "parse_errors", "verified")
        return [it for it in names if (found := self.check(it, asset)) and not found.passed]


@pytest.fixture
def dagster(table):
    table.insert(
        (dataset(f"{day}_{n}"), "status", status(n), datetime(2024, 1, day, 23, 59, n))
        for day, rows in ROWS.items()
        for n in range(rows)
    )
    with dg.DagsterInstance.ephemeral() as instance:
        yield Dagster(instance)


def test_each_day_has_its_own_figures(dagster, copy_recipe):
    assert dagster.backfill(copy_recipe(top=VERIFIED)).success
    assert dagster.figures() == dagster.figures("dagster/partition_row_count") == ROWS
    assert dagster.figures("matched", "verification_by_day") == ROWS


def test_days_are_utc_whatever_the_tables_zone(dagster, copy_recipe):
    dagster.backfill(copy_recipe(database_timezone="America/New_York"), 1, 5)
    assert dagster.figures() == {1: 0} | {day + 1: rows for day, rows in ROWS.items()}


def test_a_retry_that_resumes_still_counts_every_day(dagster, gms, copy_recipe, monkeypatch):
    monkeypatch.setattr(execution, "RETRY_DELAY_SECONDS", 0.01)
    writes = count()
    gms.faults.fail(503, when=lambda request: request.is_write and next(writes) == 6)
    sink = {"retry_max_times": 0, "max_threads": 1, "max_per_batch": 1}
    result = dagster.backfill(copy_recipe(sink, commit_state_interval=1, lookback_seconds=0))
    assert (result.success, retries(result), dagster.figures()) == (True, 1, ROWS)


def observed(result):
    events = (
        it.event_specific_data.asset_observation for it in result.get_asset_observation_events()
    )
    return {
        it.partition: {name: value.value for name, value in it.metadata.items()} for it in events
    }


def test_a_day_that_fails_at_once_has_its_figures_and_its_cause(dagster, gms, copy_recipe):
    gms.faults.refuse(is_bad)
    result = dagster.backfill(copy_recipe())
    [(day, shown)] = observed(result).items()
    assert (day, shown["total_records_written"], shown["dead_letters"]) == (name(3), 4, 1)
    assert "Failed to validate" in shown["cause"]
    [failure] = result.get_step_failure_events()
    line = f"{BY_DAY}, {name(3)}: records written 4, dead letters 1. Cause: {shown['cause']}"
    assert line in failure.step_failure_data.error.message


def test_each_day_of_an_outage_has_its_cause(dagster, gms, copy_recipe):
    gms.faults.fail(503, times=None)
    recipe = copy_recipe({"retry_max_times": 0}, {"orchestration": {"retries": 0}})
    shown = observed(dagster.backfill(recipe))
    assert [*shown] == [*map(name, ROWS)] and all("503" in it["cause"] for it in shown.values())
    assert dagster.failed_days() == [*ROWS]


def test_a_refused_record_fails_its_day_alone_until_it_is_delivered(dagster, gms, copy_recipe):
    gms.faults.refuse(is_bad)
    assert not dagster.backfill(recipe := copy_recipe()).success
    assert (dagster.figures(), dagster.failed_days()) == ({1: 3, 2: 0, 4: 1}, [3])
    [letter] = dagster.check("dead_letters").metadata["dead_letter_records"].records
    assert letter.data["urn"] == dataset("3_0")
    [row] = dagster.check("dead_letters").metadata["dead_letters_by_reason"].records
    assert row.data["count"] == 1 and "Failed to validate" in row.data["reason"]

    gms.faults.clear()
    assert dagster.red() == ["complete", "dead_letters"]
    assert dagster.run(recipe).success
    assert dagster.red() == []
    assert dagster.backfill(recipe, 3, 3).success
    assert (dagster.figures(), dagster.failed_days()) == (ROWS, [])


def test_an_unparsable_row_fails_its_day_and_later_windows_do_not_hide_it(
    dagster, table, copy_recipe
):
    table.insert([(dataset("cut"), "status", '{"remo', datetime(2024, 1, 3, 1))])
    assert not dagster.backfill(recipe := copy_recipe(top=VERIFIED)).success
    assert dagster.failed_days() == dagster.failed_days("verification_by_day") == [3]
    assert dagster.backfill(recipe, 4, 4).success
    assert dagster.red() == ["complete", "parse_errors"]
    assert dagster.check("complete").description.startswith("On 2024-01-03: ")
    assert pipeline_status(recipe)["failed_days"] == [name(3)]

    table.delete(dataset("cut"))
    assert dagster.backfill(recipe, 3, 3).success
    assert dagster.red() + dagster.red("verification_by_day") + dagster.failed_days() == []
    assert pipeline_status(recipe)["attention"] == []


def test_an_unverified_day_is_failed_until_a_verification_covers_it(dagster, gms, copy_recipe):
    gms.faults.discard(is_bad)
    assert not dagster.backfill(recipe := copy_recipe({"confirm": False}, VERIFIED)).success
    assert dagster.failed_days("verification_by_day") == [3]
    gms.faults.clear()
    assert dagster.backfill(recipe, 4, 4).success
    assert dagster.red("verification_by_day") == ["verified"]
    assert dagster.run(recipe).success
    assert dagster.red("verification_by_day") == []


def test_the_retry_job_turns_the_checks_green(dagster, gms, copy_recipe):
    gms.faults.refuse(is_bad)
    dagster.backfill(recipe := copy_recipe())
    dagster.run(recipe)
    assert not dagster.run(recipe, "copy_retry_dead_letters").success
    assert dagster.red("versioned_aspects") == dagster.red() == ["complete", "dead_letters"]
    gms.faults.clear()
    assert dagster.run(recipe, "copy_retry_dead_letters").success
    assert dagster.red("versioned_aspects") == dagster.red() == []
    assert (dataset("3_0"), "status") in gms.aspects


def test_a_bad_day_does_not_keep_the_topic_from_its_turn(dagster, table, log, gms, copy_recipe):
    for number, day in enumerate([1, 3, 1, 4, 3, 1]):
        table.write(topics.dataset(number), "status", status(number))
        stamp = int(datetime(2024, 1, day, tzinfo=UTC).timestamp() * 1000)
        log.add(topics.change_log(number), partition=0, timestamp=stamp)
    gms.faults.refuse(lambda proposal: is_bad(proposal) or proposal.urn == topics.dataset(3))
    assert not dagster.backfill(copy_recipe(**log.source()["config"])).success
    assert dagster.figures(asset="timeseries_aspects_by_day") == {1: 3, 2: 0, 3: 2}
    assert (dagster.failed_days(), dagster.failed_days("timeseries_aspects_by_day")) == ([3], [4])


def test_a_backfill_that_ended_before_its_checks_does_not_fail_the_next_run(
    dagster, gms, copy_recipe
):
    with gms.faults.fail(401, times=None):
        assert not dagster.backfill(recipe := copy_recipe()).success
    assert dagster.run(recipe).success


def test_a_daily_check_can_be_run_alone(dagster, gms, copy_recipe):
    """As its Execute button does. That run has no days, and sends nothing."""
    gms.faults.refuse(is_bad)
    dagster.backfill(recipe := copy_recipe())
    gms.faults.clear()
    key = dg.AssetCheckKey(dg.AssetKey(["copy", BY_DAY]), "dead_letters")
    everything = build_definitions(recipe).resolve_implicit_global_asset_job_def()
    only_the_check = everything.get_subset(asset_selection=set(), asset_check_selection={key})
    [result] = only_the_check.execute_in_process().get_asset_check_evaluations()
    assert (result.passed, result.metadata["dead_letters"].value) == (False, 1)
    assert (dataset("3_0"), "status") not in gms.aspects


def test_a_backfill_takes_its_flags_under_the_name_of_the_verification(dagster, gms, copy_recipe):
    gms.faults.discard(is_bad)
    dagster.backfill(recipe := copy_recipe({"confirm": False}, VERIFIED))
    gms.faults.clear()
    job = build_definitions(recipe).resolve_job_def("copy_backfill")
    result = job.execute_in_process(
        {"ops": {"copy_verification_by_day": {"config": {"repair": True}}}},
        dagster.instance,
        partition_key=name(3),
        asset_selection=[dg.AssetKey(["copy", "verification_by_day"])],
    )
    assert result.success and (dataset("3_0"), "status") in gms.aspects


@pytest.mark.parametrize("failing_call", [0, 1])
def test_an_outage_after_a_step_has_ended_shows_each_day_once(
    dagster, copy_recipe, monkeypatch, failing_call
):
    """The source or the state store can fail while the days are counted."""
    monkeypatch.setattr(execution, "RETRY_DELAY_SECONDS", 0.01)
    calls, replace_faults = count(), days.replace_faults

    def fail_once(*arguments):
        if next(calls) == failing_call:
            raise TransientError("The store is down.")
        replace_faults(*arguments)

    monkeypatch.setattr(days, "replace_faults", fail_once)
    result = dagster.backfill(copy_recipe(top=VERIFIED))
    assert (result.success, retries(result)) == (True, 1)
    assert dagster.figures() == dagster.figures("matched", "verification_by_day") == ROWS
    assert len(result.get_asset_materialization_events()) == 2 * len(ROWS)


def test_a_good_day_succeeds_while_another_has_a_dead_letter(dagster, gms, copy_recipe):
    gms.faults.refuse(is_bad)
    assert not dagster.backfill(recipe := copy_recipe(), 3, 3).success
    assert dagster.backfill(recipe, 1, 1).success
    assert (dagster.figures(), dagster.failed_days()) == ({1: 3}, [3])
    assert dagster.check("dead_letters").description.startswith("Dead letters: 1, on 2024-01-03.")
