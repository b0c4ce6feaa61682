"""The checks whose cause can change outside their own step, as they stand now.

Dead letters are shared by an asset, its daily twin and the retry job. A daily asset's other checks
speak for every day that was ever run, not for the last window.
"""

import dagster as dg

from metadata_assets.core.model.report import FailedCheck
from metadata_assets.engine import days
from metadata_assets.engine import maintenance as state
from metadata_assets.engine.context import Run
from metadata_assets.engine.days import COMPLETE, PARSE_ERRORS
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.orchestration import internals, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.state import dead_letters, tables


def current_results(run: Run, graph: PipelineGraph, step: AssetStep) -> list[dg.AssetCheckResult]:
    failed = _faulty_days(run, step) if step.by_day else _last_failures(run, step)
    reasons, unparsable = _letters(run, step)
    count = sum(reasons.values())
    if count:
        message = f"Dead letters: {count:,}. The commonest reason: {next(iter(reasons))}"
        failed[DEAD_LETTERS] = FailedCheck("failure", message)
        failed.setdefault(COMPLETE, failed[DEAD_LETTERS])
    if unparsable:
        message = f"Unparsable records that are dead letters: {unparsable:,}."
        failed.setdefault(PARSE_ERRORS, FailedCheck("warning", message))
    details = {DEAD_LETTERS: {DEAD_LETTERS: count} | results.reasons_table(reasons)}
    return [
        results.check(name, failed.get(name), details.get(name, {}), graph.key(step))
        for name in step.checks
    ]


def refresh(instance: dg.DagsterInstance, run: Run, graph: PipelineGraph) -> None:
    """Report each check that Dagster shows otherwise than it stands. This needs no run of it."""
    for step in graph.steps:
        if not step.by_day and DEAD_LETTERS not in step.checks:
            continue
        keys = {name: dg.AssetCheckKey(graph.key(step), name) for name in step.checks}
        shown = {name: internals.last_evaluation(instance, key) for name, key in keys.items()}
        if not any(shown.values()):  # It has never run, or a run of it is under way.
            continue
        for now in current_results(run, graph, step):
            before = shown[str(now.check_name)]
            if before and _summary(before) != _summary(now):
                instance.report_runless_asset_event(
                    dg.AssetCheckEvaluation(
                        asset_key=before.asset_key,
                        check_name=before.check_name,
                        passed=now.passed,
                        metadata=now.metadata,
                        severity=now.severity,
                        description=now.description,
                        blocking=before.blocking,
                    )
                )


def _summary(it: dg.AssetCheckResult | dg.AssetCheckEvaluation) -> object:
    return it.passed or it.severity, it.metadata.get(DEAD_LETTERS)


def _faulty_days(run: Run, step: AssetStep) -> dict[str, FailedCheck]:
    faults = [fault for fault in days.open_faults(run) if fault.step == step.name]
    faults.sort(key=lambda fault: fault.severity)  # Failures first.
    by_check = {name: [it for it in faults if it.check == name] for name in step.checks}
    by_check[COMPLETE] = [it for it in faults if it.severity == "failure"]
    return {
        name: FailedCheck(
            found[0].severity,
            f"On {days.listed({day for it in found for day in it.days})}: {found[0].message}",
        )
        for name, found in by_check.items()
        if found
    }


def _last_failures(run: Run, step: AssetStep) -> dict[str, FailedCheck]:
    """What the step's last report says, without its dead letters."""
    failed: dict[str, FailedCheck] = {}
    for last in state.last_runs_of(run, [step.name], 1):
        report = last.steps[step.name]
        failed = {name: it for name, it in report.failed_checks.items() if name != DEAD_LETTERS}
        if PARSE_ERRORS in failed and failed[PARSE_ERRORS].severity == "warning":
            del failed[PARSE_ERRORS]
        if others := state.failures_besides_dead_letters(report):
            failed[COMPLETE] = FailedCheck("failure", "\n".join(others))
    return failed


def _letters(run: Run, step: AssetStep) -> tuple[dict[str, int], int]:
    """The stream's dead letters by reason, and how many of them could not be parsed."""
    streams = [it for it in run.pipeline.streams if it.name == step.stream and it.writes]
    if not streams:
        return {}, 0
    ours = run.route(streams[0]).rows_of(tables.dead_letters)
    with run.store.transaction() as connection:
        unparsable = dead_letters.reasons(connection, ours, ~tables.dead_letters.c.readable)
        return dead_letters.reasons(connection, ours), sum(unparsable.values())
