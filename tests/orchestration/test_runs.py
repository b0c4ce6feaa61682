from datetime import timedelta

import dagster as dg
import pytest

from metadata_assets import Proposal, SinkResource, StateResource
from metadata_assets.orchestration import execution, orphans
from metadata_assets.orchestration.names import PIPELINE_TAG
from metadata_assets.state.store import StateStore
from tests.support.jobs import checks, execute, retries
from tests.support.table import dataset

pytestmark = pytest.mark.slow

DAY = timedelta(days=1)


def test_a_materialization_carries_its_report_and_checks(table, gms, copy_recipe):
    table.fill(5)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    result = execute(copy_recipe())
    [event] = result.get_asset_materialization_events()
    metadata = event.materialization.metadata
    assert metadata["total_records_written"].value == 4
    assert metadata["report"].value["sink"]["dead_letters"] == 1
    passed = {"parse_errors": True, "confirmed": True, "breaking_changes": True}
    assert checks(result) == passed | {"complete": False, "dead_letters": False}


def test_a_day_is_a_half_open_window(table, gms, copy_recipe):
    table.fill(9, step=DAY / 2)
    assert execute(copy_recipe(), "copy_backfill", partition_key="2024-01-02").success
    assert {urn for urn, _ in gms.aspects} == {dataset(2), dataset(3)}


@pytest.mark.parametrize(("status", "outcome"), [(503, (True, 1)), (401, (False, 0))])
def test_only_a_transient_error_is_retried(table, gms, copy_recipe, monkeypatch, status, outcome):
    monkeypatch.setattr(execution, "RETRY_DELAY_SECONDS", 0.01)
    table.fill(1)
    gms.faults.fail(status)
    result = execute(copy_recipe({"retry_max_times": 0}))
    assert (result.success, retries(result)) == outcome


def test_a_failed_verification_fails_the_run(table, gms, copy_recipe):
    table.fill(3)
    gms.faults.discard(lambda proposal: proposal.urn == dataset(1))
    top = {"verification": {"after_run": True, "wait_seconds": 0}}
    result = execute(copy_recipe({"confirm": False}, top))
    assert (result.success, checks(result)["verified"], retries(result)) == (False, False, 0)
    found = result.get_asset_materialization_events()[-1].materialization.metadata["findings"]
    assert [row.data["urn"] for row in found.records] == [dataset(1)]


def test_only_a_run_whose_process_is_gone_is_marked_failed():
    @dg.job
    def job(): ...

    def started(tags):
        run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags)
        return run.run_id

    with dg.DagsterInstance.ephemeral() as instance, StateStore() as store:
        with orphans.liveness_tags(store) as tags:
            killed = started(tags)
        with orphans.marked_alive(instance, between_steps := started({}), store):
            pass
        with orphans.marked_alive(instance, alive := started({}), store):
            assert orphans.fail_orphans(instance, store) == 1
        failed = [instance.get_run_by_id(it).is_failure for it in (killed, between_steps, alive)]
    assert failed == [True, False, False]


def test_the_resources_serve_a_users_own_asset(gms, copy_recipe):
    @dg.asset
    def labels(sink: SinkResource, state: StateResource) -> None:
        report = sink.write([Proposal.of("urn:li:tag:gold", "tagProperties", {"name": "gold"})])
        state.put("copy", "labels", report["sink"]["total_records_written"])

    resources = {"sink": SinkResource(recipe=str(copy_recipe())), "state": StateResource()}
    assert dg.materialize([labels], resources=resources).success
    assert gms.aspects == {("urn:li:tag:gold", "tagProperties"): {"name": "gold"}}
    assert StateResource().get("copy", "labels") == 1
    assert StateResource().runs("copy")[0]["outcome"] == "succeeded"


def test_a_quiet_run_with_no_worker_is_failed_on_the_second_look():
    @dg.op(tags={PIPELINE_TAG: "copy"})
    def ours(): ...

    @dg.op
    def theirs(): ...

    with dg.instance_for_test() as instance, StateStore() as store:

        def started(*ops):
            job = dg.GraphDefinition("steps", node_defs=ops).to_job()
            return instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)

        runs = lost, _, talking, working = [started(ours, *it) for it in ((), [theirs], (), ())]
        for run in runs:
            instance.report_engine_event("Submitted", run)
        with orphans.marked_alive(instance, working.run_id, store):
            quiet = orphans.fail_lost_steps(instance, store, "")
            assert not instance.get_run_by_id(lost.run_id).is_finished
            instance.report_engine_event("Still here", talking)
            orphans.fail_lost_steps(instance, store, quiet)
        failed = [instance.get_run_by_id(run.run_id).is_failure for run in runs]
        assert failed == [True, False, False, False]
