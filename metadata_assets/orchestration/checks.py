"""The checks whose cause can change outside their own step, as they stand now.

They show the pipeline's health. Dead letters are shared by an asset, its daily twin and the retry
job. A daily asset's other checks speak for every day that was ever run, not for the last window.
"""

from collections.abc import Iterable

import dagster as dg

from metadata_assets.core.model.report import (
    COMPLETE,
    DEAD_LETTERS,
    PARSE_ERRORS,
    REMOVALS,
    VERIFIED,
    Problem,
)
from metadata_assets.engine import days
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.health import Concern, Health, health
from metadata_assets.orchestration import internals, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.state.dead_letters import DeadLetter


def current_results(
    run: RunContext, graph: PipelineGraph, step: AssetStep, now: Health | None = None
) -> list[dg.AssetCheckResult]:
    failed = _faulty_days(run, step) if step.by_day else _last_failures(now or health(run), step)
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
    tables = results.reasons_table(reasons) | results.letters_table(letters_of(run, step))
    details = {DEAD_LETTERS: {DEAD_LETTERS: sum(reasons.values()), **tables}}
    return [
        results.check(name, failed.get(name), details.get(name, {}), graph.key(step))
        for name in step.checks
    ]


def letters_of(run: RunContext, step: AssetStep) -> Iterable[DeadLetter]:
    stream = step.step.stream
    return run.dead_letters(stream) if step.writes and stream in run.pipeline.streams else ()


def refresh(instance: dg.DagsterInstance, run: RunContext, graph: PipelineGraph) -> None:
    """Reports each check that Dagster shows otherwise than it stands. This needs no run of it."""
    now = health(run)
    for step in graph.steps:
        keys = {name: dg.AssetCheckKey(graph.key(step), name) for name in step.checks}
        shown = {name: internals.last_evaluation(instance, key) for name, key in keys.items()}
        if not any(shown.values()):  # It has never run, or a run of it is under way.
            continue
        if step.by_day or (DEAD_LETTERS in step.checks and step.name in now.steps):
            for result in current_results(run, graph, step, now):
                before = shown[str(result.check_name)]
                if before and _summary(before) != _summary(result):
                    _report(instance, before, result)
                    # The asset's page would go on showing its last run's count.
                    if result.check_name == DEAD_LETTERS and not step.by_day:
                        count = {DEAD_LETTERS: result.metadata[DEAD_LETTERS]}
                        event = dg.AssetObservation(before.asset_key, metadata=count)
                        instance.report_runless_asset_event(event)
        elif before := shown.get(VERIFIED):
            _refresh_proof(instance, run, now, before)


def _refresh_proof(
    instance: dg.DagsterInstance, run: RunContext, now: Health, before: dg.AssetCheckEvaluation
) -> None:
    """Only a verification can turn its check green, so after other work this says to run one."""
    concern = next((it for it in now.concerns if it.kind == "unverified"), None)
    if concern and not (now.last_proof and now.last_proof.run_id == run.id):
        result = results.check(VERIFIED, _problem(concern), {})
        if result.description != before.description:
            _report(instance, before, result)


def _report(
    instance: dg.DagsterInstance, before: dg.AssetCheckEvaluation, now: dg.AssetCheckResult
) -> None:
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


def _problem(concern: Concern) -> Problem:
    return Problem("failure", concern.cause, advice=concern.next_step)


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


def _last_failures(now: Health, step: AssetStep) -> dict[str, Problem]:
    """Gives what the step's last report says, without its dead letters."""
    last = now.steps.get(step.name)
    failed = dict(last.report.failed_checks) if last else {}
    failed.pop(DEAD_LETTERS, None)
    if PARSE_ERRORS in failed and failed[PARSE_ERRORS].severity == "warning":
        del failed[PARSE_ERRORS]
    for concern in now.concerns:
        if concern.step == step.name:
            failed[COMPLETE] = _problem(concern)
    if REMOVALS in failed and failed[REMOVALS].severity == "failure":
        failed.setdefault(COMPLETE, failed[REMOVALS])
    return failed
