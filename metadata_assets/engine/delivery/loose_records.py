"""Makes batches of records that do not come from a scan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from metadata_assets.core.model.proposal import Batch, Proposal, Refusal, prerequisites_first


def valid_batches(records: Sequence[Proposal], *, sync: bool = False) -> Iterator[Batch]:
    """Definitions go first, and records that are not JSON are refused."""
    errors = [record.syntax_error() for record in records]
    for batch in prerequisites_first(r for r, e in zip(records, errors, strict=True) if not e):
        yield replace(batch, sync=batch.sync or sync)
    yield Batch(refused=[Refusal(r, e) for r, e in zip(records, errors, strict=True) if e])


def batches_in_scan_order(records: Sequence[Proposal], *, sync: bool) -> Iterator[Batch]:
    """Only definitions are always synchronous. Any other would overtake its own queued value."""
    yield from valid_batches([record for record in records if record.is_definition], sync=sync)
    for batch in valid_batches([record for record in records if not record.is_definition]):
        yield replace(batch, sync=sync, wait_for="stored" if batch.wait_for else None)
