"""The sink `blackhole`: counts the records and keeps none."""

from collections.abc import Sequence
from contextlib import nullcontext

from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.sinks.base import Limits, Sink, SinkConfig


class BlackholeConfig(SinkConfig):
    """Discards the records, to try or time a source."""


class _BlackholeWriter:
    limits = Limits(pending_records=2000)

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        return ()


SINK = Sink(
    BlackholeConfig,
    "python",
    open=lambda config, context: nullcontext(_BlackholeWriter()),
    identity=lambda config: "blackhole",
    check=lambda config: (),
    resumable=False,
    stored=lambda config, records: f"Discarded {records}",
)
