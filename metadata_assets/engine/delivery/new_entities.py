"""Asks a target which entities it lacks, ahead of the lanes that need to know."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import compress

from metadata_assets.clients.gms.reads import by_type
from metadata_assets.core.combiner import Combiner
from metadata_assets.core.errors import Error
from metadata_assets.core.model.proposal import entity_key
from metadata_assets.core.model.reader import AspectReader


class NewEntities:
    """Reads for a whole batch, which takes far fewer reads than for each lane's share of it."""

    def __init__(self, target: AspectReader) -> None:
        self._target = target
        self._asked = dict[str, Future[set[str]]]()
        self._catalog_reads = Combiner(self._are_absent)

    def ask_ahead(self, urns: Iterable[str], threads: Executor) -> None:
        new = [urn for urn in urns if urn not in self._asked]
        if self._target.is_server:
            for part in by_type(new):
                self._asked |= dict.fromkeys(part, threads.submit(self._absent, part))
        elif new:  # The catalog can only be read between two writes.
            answers = self._catalog_reads.add(new)
            self._asked |= dict.fromkeys(new, threads.submit(lambda: {*compress(new, answers())}))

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

    def _are_absent(self, urns: Sequence[str]) -> list[bool]:
        absent = self._absent(urns)
        return [urn in absent for urn in urns]

    def _absent(self, urns: Collection[str]) -> set[str]:
        if self._target.is_server:
            return {*urns} - {it.urn for it in self._target.current(map(entity_key, urns))}
        # The catalog may hold an entity without its key aspect.
        return {*urns} - {urn for (urn, _), _ in self._target.sizes(list(urns))}
