"""The sink `console`: one line of JSON for each record, on standard output."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.sinks.base import Limits, Sink, SinkConfig


class ConsoleConfig(SinkConfig):
    """Standard output, as JSON Lines."""


class _ConsoleWriter:
    limits = Limits(pending_records=2000)

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        try:
            sys.stdout.buffer.write(b"".join(encode_entry(record) + b"\n" for record in records))
            sys.stdout.flush()
        except OSError as error:
            raise PermanentError(f"Cannot write to standard output: {error.strerror}.") from None
        return ()


SINK = Sink(
    ConsoleConfig,
    "json",
    open=lambda config, context: nullcontext(_ConsoleWriter()),
    identity=lambda config: "console",
    check=lambda config: (),
    resumable=False,
    stored=lambda config, records: f"Printed {records}",
)
