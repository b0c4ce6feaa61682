"""Asks a server what depends on an entity before it is removed, since its edges go with it."""

import threading
import time
from collections.abc import Sequence

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import open_api_briefly
from metadata_assets.core.errors import Error
from metadata_assets.core.model import lineage
from metadata_assets.core.model.changes import NAMED
from metadata_assets.core.model.urn import entity_type

MAX_NEIGHBOURS = 1000
SECONDS = 5.0


class FormerNeighbours:
    """Fills `found` for the first entities that a step removes. All lanes share it."""

    def __init__(self, server: ServerConfig | None, found: dict[str, set[str]]) -> None:
        self._server, self._found = server, found
        self._seconds_left, self._lock = SECONDS, threading.Lock()

    def note(self, urns: Sequence[str]) -> None:
        wanted = [urn for urn in urns if entity_type(urn) in lineage.ASPECTS_OF]
        if not (wanted and self._server):
            return
        with self._lock:
            if self._seconds_left <= 0 or len(self._found) >= NAMED:
                return
            deadline = time.monotonic() + self._seconds_left
            try:
                with open_api_briefly(self._server, self._seconds_left) as reader:
                    for urn in wanted[: NAMED - len(self._found)]:
                        if time.monotonic() < deadline:
                            self._found[urn] = {*reader.lineage_neighbours([urn], MAX_NEIGHBOURS)}
                self._seconds_left = deadline - time.monotonic()
            except Error:  # The summary says of each that its look-up was cut short.
                self._seconds_left = 0
