"""The checks whose cause can change outside their own step, as they stand now.

Dead letters are shared by an asset, its daily twin and the retry job. A daily asset's other checks
speak for every day that was ever run, not for the last window.
"""

import dagster as dg

from metadata_assets.core.model.report import COMPLETE, DEAD_LETTERS, PARSE_ERRORS, Problem
from metadata_assets.engine import days
from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration import internals, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.steps import AssetStep


def current_results(
    run: RunContext, graph: PipelineGraph, step: AssetStep
) -> list[dg.AssetCheckResult]:
    failed = _faulty_days(run, step) if step.by_day else _last_failures(run, step)
    reasons: dict[str, int] = {}
    if (stream := step.step.stream) and stream.writes and stream in run.pipeline.streams:
        letters = run.dead_letters(stream)
        if reasons := letters.count_by_reason():
            on_days = f", on {days.listed(found)}" if (found := letters.count_by_day()) else ""
            message = f"Dead letters: {sum(reasons.values()):,}{on_days}. The commonest reason: "
            failed[DEAD_LETTERS] = Problem("failure", message + next(iter(reasons)))
            failed.setdefault(COMPLETE, failed[DEAD_LETTERS])
        if unparsable := letters.unreadable().count():
            message = f"Unparsable records that are dead letters: {unparsable:,}."
            failed.setdefault(PARSE_ERRORS, Problem("warning", message))
    details = {DEAD_LETTERS: {DEAD_LETTERS: sum(reasons.values())} | results.reasons_table(reasons)}
    return [
        results.check(name, failed.get(name), details.get(name, {}), graph.key(step))
        for name in step.checks
    ]


def refresh(instance: dg.DagsterInstance, run: RunContext, graph: PipelineGraph) -> None:
    """Reports each check that Dagster shows otherwise than it stands. This needs no run of it."""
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


def _summary(check: dg.AssetCheckResult | dg.AssetCheckEvaluation) -> object:
    return check.passed or check.severity, check.metadata.get(DEAD_LETTERS)


def _faulty_days(run: RunContext, step: AssetStep) -> dict[str, Problem]:
    faults = [fault for fault in days.open_faults(run) if fault.step == step.name]
    faults.sort(key=lambda fault: fault.severity)  # Failures first.
    by_check = {name: [it for it in faults if it.check == name] for name in step.checks}
    by_check[COMPLETE] = [it for it in faults if it.severity == "failure"]
    return {
        name: Problem(
            found[0].severity,
            f"On {days.listed({day for it in found for day in it.days})}: {found[0].message}",
        )
        for name, found in by_check.items()
        if found
    }


def _last_failures(run: RunContext, step: AssetStep) -> dict[str, Problem]:
    """Gives what the step's last report says, without its dead letters."""
    failed: dict[str, Problem] = {}
    for last in run.state.runs.latest(1, [step.name]):
        report = last.steps[step.name]
        failed = {name: it for name, it in report.failed_checks.items() if name != DEAD_LETTERS}
        if PARSE_ERRORS in failed and failed[PARSE_ERRORS].severity == "warning":
            del failed[PARSE_ERRORS]
        if others := report.failures_besides_dead_letters:
            failed[COMPLETE] = Problem("failure", "\n".join(it.message for it in others))
    return failed
