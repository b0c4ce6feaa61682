"""Asks a target which entities it lacks, ahead of the lanes that need to know."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import Error
from metadata_assets.core.model.proposal import entity_key
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.urn import entity_type

_URNS_PER_READ = 100


class NewEntities:
    """A request names entities of one type, so asking for a whole batch takes far fewer than
    asking for each lane's share of it."""

    def __init__(self, target: AspectReader) -> None:
        self._target = target
        self._asked = dict[str, Future[set[str]]]()

    def ask_ahead(self, urns: Iterable[str], threads: Executor) -> None:
        by_type = defaultdict[str, list[str]](list)
        for urn in urns:
            if urn not in self._asked:
                by_type[entity_type(urn)].append(urn)
        for part in (
            part for of_type in by_type.values() for part in chunks(of_type, _URNS_PER_READ)
        ):
            self._asked |= dict.fromkeys(part, threads.submit(self._absent, part))

    def among(self, urns: Collection[str], others: Iterable[str]) -> set[str]:
        """Picks those that the target lacks. The answers for `others` are no longer needed."""
        answers = defaultdict[Future[set[str]] | None, set[str]](set)
        for urn in urns:
            answers[self._asked.pop(urn, None)].add(urn)
        for urn in others:
            self._asked.pop(urn, None)
        absent, unanswered = set[str](), set(urns)
        for answer, asked in answers.items():
            with suppress(Error):  # It is asked again below, by the lane that handles errors.
                if answer:
                    absent |= asked & answer.result()
                    unanswered -= asked
        return absent | self._absent(unanswered) if unanswered else absent

    def _absent(self, urns: Collection[str]) -> set[str]:
        if self._target.is_server:
            return {*urns} - {it.urn for it in self._target.current(map(entity_key, urns))}
        # The catalog may hold an entity without its key aspect.
        return {*urns} - {urn for (urn, _), _ in self._target.sizes(list(urns))}
