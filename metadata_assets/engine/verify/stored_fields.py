"""Tells a field that the target cannot store from one that a lost write should have added.

Both leave the target's value short of a field. But a target that holds the field in some other
entity can store it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from metadata_assets.core.model.compare import DIFFERENT, FIELDS_DROPPED, Verdict
from metadata_assets.core.model.proposal import Proposal

_SAMPLES_PER_ASPECT = 200
_MAX_FIELDS = 10_000


class StoredFields:
    """The fields that the target was seen to hold, and those that it may be unable to."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        self._samples = Counter[str]()
        self._in_question: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    @property
    def has_open_questions(self) -> bool:
        return any(self._in_question.values())

    def mentions_possibly_dropped_field(self, record: Proposal) -> bool:
        names = self._in_question.get(record.aspect)
        return bool(names and any(name in record.value for name in names.values()))

    def learn(self, stored: Proposal) -> None:
        """Parses the first small values of each aspect, and others only for a field in question."""
        aspect = stored.aspect
        is_sample = self._samples[aspect] < _SAMPLES_PER_ASPECT and len(stored.value) < 1 << 20
        if is_sample or self.mentions_possibly_dropped_field(stored):
            self._samples[aspect] += 1
            if len(self._seen[aspect]) < _MAX_FIELDS and not stored.syntax_error():
                self._seen[aspect].update(_fields(stored.json(), ""))
            for field in self._seen[aspect].intersection(self._in_question.get(aspect, ())):
                del self._in_question[aspect][field]

    def reclassify(self, aspect: str, verdict: Verdict) -> Verdict:
        """Makes it `different` if the target is known to store a field that it seems to drop."""
        if verdict.kind != FIELDS_DROPPED:
            return verdict
        if any(difference.field in self._seen[aspect] for difference in verdict.differences):
            return verdict._replace(kind=DIFFERENT)
        for difference in verdict.differences:
            quoted_name = f'"{difference.path[-1]}"'.encode(errors="replace")
            self._in_question[aspect][difference.field] = quoted_name
        return verdict


def _fields(value: Any, prefix: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield prefix + name
            yield from _fields(inner, f"{prefix}{name}.")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, prefix)
