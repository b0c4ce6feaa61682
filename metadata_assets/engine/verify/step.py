"""The `verification` step: compare in both directions, wait, repair if asked, and conclude."""

import time
from collections.abc import Callable
from contextlib import closing

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.compare import DIFFERENT, MISSING
from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.engine.verify import findings
from metadata_assets.engine.verify import repair as repairs
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.conclusion import Conclusion
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.target import is_readable, open_target

NAME = "verification"
_LONGEST_PAUSE_SECONDS = 5


def refuse_unless_verifiable(pipeline: Pipeline) -> None:
    if not pipeline.recipe.source.plugin.verifiable:
        raise UsageError(f"{pipeline.path}: only the sources `datahub` and `file` can be verified.")
    if not is_readable(pipeline):
        raise UsageError(
            f"{pipeline.path}: the sink {pipeline.recipe.sink.type} cannot be read back. Name the "
            "target's database in `verification.database_connection`, or its server in "
            "`datahub_api`."
        )


def verify(
    run: Run,
    window: Window | None = None,
    *,
    exact: bool = False,
    repair: bool = False,
    force: bool = False,
) -> StepReport:
    """With `exact`, what only the target has fails it too, and a repair deletes that.

    A mirror's verification is always exact, unless it is of a window.
    """

    def work(report: Report) -> None:
        refuse_unless_verifiable(run.pipeline)
        mirror = any(run.queries(it, run.scan(report)).exact for it in run.pipeline.streams)
        is_exact = exact or (mirror and not window)
        if window and exact:
            raise UsageError("--exact is for the whole target. Leave out --from and --to.")
        if force and not (is_exact and repair):
            raise UsageError("--force lifts the limit on deletions. It needs --exact and --repair.")
        if repair and run.pipeline.recipe.sink.type == "file":
            raise UsageError("A file cannot be repaired. `metadata-assets run` writes it anew.")
        with (
            open_target(run.pipeline) as target,
            closing(Audit(run, window, target)) as audit,
            closing(Leftovers(audit)) as leftovers,
        ):
            _compare(audit, leftovers, is_exact)
            withheld = None
            if repair:
                _resend(audit, report)
            if repair and is_exact and leftovers.count(deletable=True):
                withheld = repairs.why_not_delete(audit, leftovers, force=force)
                if not withheld:
                    repairs.delete_leftovers(audit, leftovers, report)
            findings.record(audit, leftovers, report)
            Conclusion(audit, leftovers, report, is_exact, repair, withheld).record()

    return run.step(NAME, work, window)


def _compare(audit: Audit, leftovers: Leftovers, exact: bool) -> None:
    began = time.monotonic()
    audit.compare_all()
    if not audit.window:
        leftovers.find()

    def recheck() -> int:
        audit.recheck()
        if exact:  # A deletion may be on its way too.
            leftovers.recheck()
        return audit.mismatches.count(MISSING, DIFFERENT) + (leftovers.count() if exact else 0)

    # Before a repair too: a write that is still queued would land on top of it.
    _wait_for_queued_writes(audit, recheck, since=began)


def _resend(audit: Audit, report: Report) -> None:
    def recheck() -> int:
        audit.recheck()
        return audit.mismatches.count(MISSING, DIFFERENT)

    if faults := audit.mismatches.count(*repairs.REPAIRABLE):
        for source in audit.sources:
            repairs.resend_mismatches(audit, source, report)
        audit.load_refusals()
        recheck()  # A version that was sent again may have lost its flag.
        for source in audit.sources:
            repairs.mend_latest_flags(audit, source, report)
        _wait_for_queued_writes(audit, recheck, since=time.monotonic())
        report.sink["repaired"] = faults - audit.mismatches.count(*repairs.REPAIRABLE)


def _wait_for_queued_writes(audit: Audit, recheck: Callable[[], int], since: float) -> None:
    """Recheck until no difference is left, or their number has not fallen for `wait_seconds`."""
    wait_seconds = audit.run.pipeline.recipe.verification.wait_seconds
    remaining, pause = recheck(), 0.0
    if not remaining or not wait_seconds or not audit.target.is_server:
        return
    log.info(f"Differences so far: {remaining:,}. Waiting for writes that may be on their way.")
    while remaining:
        left = since + wait_seconds - time.monotonic()
        if left <= 0 and pause:  # However long the first pass took, there is one pause.
            return
        pause = min(2 * pause or 0.25, _LONGEST_PAUSE_SECONDS)
        time.sleep(min(pause, left) if left > 0 else min(wait_seconds, _LONGEST_PAUSE_SECONDS))
        before, remaining = remaining, recheck()
        if remaining < before:
            since = time.monotonic()
