"""A set of keys in fixed memory."""

from collections.abc import Iterable

from metadata_assets.core.model.proposal import Key

_SLOTS = 1 << 23


class KeySet:
    """A set that may wrongly claim a key: about once in eight, for each million keys added."""

    def __init__(self) -> None:
        self._slots = bytearray()

    def __bool__(self) -> bool:
        return bool(self._slots)

    def __contains__(self, key: Key) -> bool:
        return bool(self._slots and self._slots[hash(key) % _SLOTS])

    def add(self, key: Key) -> None:
        if not self._slots:
            self._slots = bytearray(_SLOTS)
        self._slots[hash(key) % _SLOTS] = 1

    def update(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.add(key)
