"""The `verification` step, with its repair."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from metadata_assets.delivery.channel import open_channel
from metadata_assets.delivery.concurrent_changes import resend_concurrent_changes
from metadata_assets.delivery.resend import checked, resend
from metadata_assets.delivery.run import Run
from metadata_assets.delivery.steps import trust_last_witness
from metadata_assets.model.proposal import Proposal
from metadata_assets.model.report import Report
from metadata_assets.model.results import StepReport
from metadata_assets.readback.compare import DIFFERENT, MISSING
from metadata_assets.readback.targets import open_target, refuse_unless_verifiable
from metadata_assets.sources.base import Stream, Window
from metadata_assets.verification import findings
from metadata_assets.verification.audit import Audit
from metadata_assets.verification.mismatches import Mismatches

NAME = "verification"


def verify(run: Run, window: Window | None = None, *, repair: bool = False) -> StepReport:
    def work(report: Report) -> None:
        refuse_unless_verifiable(run.pipeline)
        with open_target(run.pipeline) as target, closing(Mismatches()) as mismatches:
            audit, began = Audit(run, report, window, target, mismatches), time.monotonic()
            audit.compare_all()
            # Before a repair too: a write that is still queued would land on top of it.
            audit.wait_for_queued_writes(since=began)
            if repair and (faults := mismatches.count(MISSING, DIFFERENT)):
                for stream in audit.streams:
                    _repair(audit, stream, report)
                audit.wait_for_queued_writes(since=time.monotonic())
                report.sink["repaired"] = faults - mismatches.count(MISSING, DIFFERENT)
            findings.record(audit, report)

    return run.step(NAME, work, window)


def _repair(audit: Audit, stream: Stream[Any], report: Report) -> None:
    def pages() -> Iterator[list[Proposal]]:
        for page in audit.mismatches.pages(stream.name):
            yield [it.record for it in page if it.verdict.kind in (MISSING, DIFFERENT)]

    if not any(pages()):
        return
    scan = audit.run.scan(report, stream)
    with (
        open_channel(audit.run, stream, scan) as channel,
        resend_concurrent_changes(channel, "a repair", sync=True),
    ):
        trust_last_witness(channel, sync=True)
        for records in pages():
            if scan.current:
                resend(channel, [record.origin or record.key for record in records], sync=True)
            else:
                channel.send(checked(records, sync=True))
