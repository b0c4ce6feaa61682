"""The `verification` step: compare in both directions, wait, repair if asked, and conclude."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model.compare import DIFFERENT, MISSING
from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import StepError, Window
from metadata_assets.core.waiting import wait_for_zero
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.verify import findings, purge
from metadata_assets.engine.verify import repair as repairs
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.conclusion import Conclusion
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.state.notes import OPEN_VERIFICATION, OpenVerification

_SHORTEST_WAIT_SECONDS = 5


def can_be_verified(pipeline: Pipeline) -> bool:
    return pipeline.recipe.source.plugin.verifiable and pipeline.target.verified_place.is_readable


def refuse_unless_verifiable(pipeline: Pipeline) -> None:
    if not pipeline.recipe.source.plugin.verifiable:
        raise UsageError(f"{pipeline.path}: only the sources `datahub` and `file` can be verified.")
    if not pipeline.target.verified_place.is_readable:
        raise UsageError(
            f"{pipeline.path}: the sink {pipeline.target.type} cannot be read back. Name the "
            "target's database in `verification.database_connection`, or its server in "
            "`datahub_api`."
        )


def verify(
    run: RunContext,
    window: Window | None,
    report: Report,
    *,
    exact: bool = False,
    repair: bool = False,
    force: bool = False,
) -> None:
    """With `exact`, what only the target has fails it too, and a repair deletes that.

    A mirror's verification is always exact, unless it is of a window.
    """
    refuse_unless_verifiable(run.pipeline)
    if window and exact:
        raise UsageError("--exact is for the whole target. Leave out --from and --to.")
    exact = exact or (run.pipeline.recipe.source.config.is_mirror and not window)
    if force and not (exact and repair):
        raise UsageError("--force approves a repair's deletions. It needs --exact and --repair.")
    if repair and run.pipeline.target.is_replaced_by_each_run:
        raise UsageError("A file cannot be repaired. `metadata-assets run` writes it anew.")
    run = replace(run, force=force)  # The approval of a run is none of a repair.
    with (
        nullcontext() if window else _open_until_proved(run),
        run.pipeline.target.verified_place.open_reader() as target,
        closing(Audit(run, window, target)) as audit,
        closing(Leftovers(audit)) as leftovers,
    ):
        began = time.monotonic()
        audit.compare_all()
        if not window:
            leftovers.find()
        # Before a repair too: a write that is still queued would land on top of it.
        _wait_for_queued_writes(audit, leftovers if exact else None, time.monotonic() - began)
        withheld = None
        if repair:
            _resend(audit, report)
        if repair and exact and leftovers.count(deletable=True):
            withheld = purge.purge(audit, leftovers, report)
        elif not (window or leftovers.unlisted or leftovers.count(deletable=True)):
            purge.forget_held(audit)
        found = report.verification = findings.record(audit, leftovers, report)
        found.exact = exact
        Conclusion(audit, leftovers, found, repair, withheld).record(report)


@contextmanager
def _open_until_proved(run: RunContext) -> Iterator[None]:
    """Leaves a note if an error or a kill ends it, so that the last proof does not stand alone."""
    notes = run.state.notes
    with run.state.verification_lock(run.id).held(_SHORTEST_WAIT_SECONDS):
        earlier = notes.read(OPEN_VERIFICATION)
        notes.write(OPEN_VERIFICATION, OpenVerification(run.id, earlier.error if earlier else None))
        try:
            yield
        except BaseException as error:
            with suppress(Error):  # The store may be what failed.
                cause = StepError.of(error).message
                notes.write(OPEN_VERIFICATION, OpenVerification(run.id, cause))
            raise
        notes.remove(OPEN_VERIFICATION)


def _resend(audit: Audit, report: Report) -> None:
    if faults := audit.mismatches.count(*repairs.REPAIRABLE):
        for source in audit.sources:
            repairs.resend_mismatches(audit, source, report)
        audit.load_refusals()
        audit.recheck()  # A version that was sent again may have lost its flag.
        for source in audit.sources:
            repairs.mend_latest_flags(audit, source, report)
        _wait_for_queued_writes(audit, None, 0)
        report.delivery.repaired = faults - audit.mismatches.count(*repairs.REPAIRABLE)


def _wait_for_queued_writes(audit: Audit, leftovers: Leftovers | None, waited: float) -> None:
    """Rechecks until no difference is left, or their number has not fallen for `wait_seconds`."""

    def recheck() -> int:
        audit.recheck()
        if leftovers:  # A deletion may be on its way too.
            leftovers.recheck()
        return audit.mismatches.count(MISSING, DIFFERENT) + (leftovers.count() if leftovers else 0)

    patience = audit.run.pipeline.recipe.verification.wait_seconds
    if (remaining := recheck()) and patience and audit.target.is_server:
        log.info(f"Differences so far: {remaining:,}. Waiting for writes that may be on their way.")
        waited = min(waited, max(0, patience - _SHORTEST_WAIT_SECONDS))
        wait_for_zero(recheck, patience, already_waited=waited)
