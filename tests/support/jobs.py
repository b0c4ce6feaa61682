"""Runs a recipe's Dagster jobs, and reads their results."""

from metadata_assets import build_definitions


def execute(recipe, job="copy_run", **options):
    job = build_definitions(recipe).resolve_job_def(job)
    return job.execute_in_process(raise_on_error=False, **options)


def checks(result):
    return {it.check_name: it.passed for it in result.get_asset_check_evaluations()}


def retries(result):
    return sum(event.is_step_up_for_retry for event in result.all_events)
