"""Where a scan of the topic starts, and what the topic has lost since the checkpoint."""

from collections.abc import Iterator
from typing import Self

import msgspec
from msgspec.structs import replace

from metadata_assets.clients.kafka.cluster import Extent, Offsets
from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.datahub.replica import Awaited

LOST = "lost_messages"
"""The name of a check, and of a figure."""
_MADE_ANEW = "It was deleted and made anew, with whatever was unread. We read it from its start."


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """A place in a topic, as a checkpoint keeps it."""

    offsets: Offsets
    """The next offset to read in each partition."""
    topic_id: str | None = None
    losses: tuple[str, ...] = ()
    """A sentence for each loss. Kept until a scan ends, so that a retried scan reports it too."""
    lost: int = 0
    """The number of messages in them, as far as it is known."""
    unseen: tuple[Awaited, ...] = ()
    """The changes before these offsets that the source does not show yet."""

    @classmethod
    def read(cls, position: Json | None) -> Self | None:
        return msgspec.convert(position, cls, str_keys=True) if position else None

    def position(self) -> Json:
        position: Json = msgspec.to_builtins(self, str_keys=True)
        return position

    def resumed(self, topic_id: str | None, extents: dict[int, Extent]) -> Self:
        """Where to start, and which unread messages the topic no longer has."""
        lows = oldest(extents)
        replaced = bool(self.topic_id and topic_id and self.topic_id != topic_id)
        if replaced or self.offsets.keys() - extents.keys():
            loss = _MADE_ANEW
            return replace(self, offsets=lows, topic_id=topic_id, losses=(*self.losses, loss))
        # A partition that the checkpoint does not know was added after it, and began at 0.
        wanted = {partition: self.offsets.get(partition, 0) for partition in extents}
        return replace(
            self,
            offsets={
                n: at if lows[n] <= at <= extents[n].high else lows[n] for n, at in wanted.items()
            },
            topic_id=topic_id,
            losses=(*self.losses, *_losses(wanted, extents)),
            lost=self.lost + between(wanted, lows),
        )


def oldest(extents: dict[int, Extent]) -> Offsets:
    return {partition: extent.low for partition, extent in extents.items()}


def between(starts: Offsets, ends: Offsets) -> int:
    """Counts the offsets from `starts` up to `ends`."""
    return sum(max(0, end - starts.get(partition, 0)) for partition, end in ends.items())


def _losses(wanted: Offsets, extents: dict[int, Extent]) -> Iterator[str]:
    for partition, (low, high) in extents.items():
        offset = wanted[partition]
        if offset < low:
            yield (
                f"Partition {partition} no longer has {low - offset:,} unread messages, offsets "
                f"{offset} to {low - 1}: retention removed them."
            )
        elif offset > high:
            yield (
                f"Partition {partition} ends at offset {high}, before the checkpoint at {offset}, "
                "so it was made anew or cut short. We read it from its start."
            )
