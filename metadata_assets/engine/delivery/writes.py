"""How a batch is to be written, and what became of it. These travel with the records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Proposal, Refusal, content


@dataclass(eq=False)
class Resend:
    """One round of records that were sent before, and not stored.

    They go past a server's queue, where a bad one would cost other records. They are not new, so
    each closes only its own dead letter, and another refusal is no sign of an outage.
    """

    lost_in_queue: bool = False
    """The records come from a confirmation, and not from dead letters."""
    refused_keys: KeySet = field(default_factory=KeySet)
    unclear_refusals: int = 0


class Mode(NamedTuple):
    sync: bool = False
    resend: Resend | None = None
    past_queue: bool = False


class Written(NamedTuple):
    """The records of a write that are not known to be stored."""

    refused: Sequence[Refusal] = ()
    queued: Sequence[Proposal] = ()
    will_confirm: bool = False
    """The queued records are to be read back later. Otherwise they stay unconfirmed."""


def without(records: Sequence[Proposal], refused: Sequence[Refusal]) -> Sequence[Proposal]:
    contents = {content(refusal.record) for refusal in refused}
    return [record for record in records if content(record) not in contents] if refused else records
