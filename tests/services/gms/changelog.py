"""The messages that DataHub publishes on a change log, sent to a topic of the real broker."""

import contextlib
import json
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tests.services.gms import model, urns

Message = dict[str, Any]


class Version(NamedTuple):
    """One stored value of an aspect."""

    raw: bytes
    system_metadata: dict[str, Any] | None = None


class ChangeLog:
    """Tells `topic`, a `tests.services.topics.Topic`, of changes that were already committed.

    With `cdc`, the messages are those that DataHub makes from its database's own change feed.
    With `wait`, each call returns when the broker has its messages; without, call `flush`.
    """

    def __init__(self, topic: Any, *, cdc: bool = False, wait: bool = True) -> None:
        self.topic, self.cdc, self.wait = topic, cdc, wait
        self.loses: Callable[[Message], object] = lambda _: False
        self.lost: list[Message] = []
        self._producer = topic.producer(partitioner="murmur2_random", **{"linger.ms": 0})
        self._held: list[Message] | None = None

    def written(self, urn: str, aspect: str, new: Version, old: Version | None = None) -> None:
        self._publish("UPSERT", urn, aspect, new, old)

    def unchanged(self, urn: str, aspect: str, current: Version) -> None:
        """A write that changed nothing is announced only if the aspect carries lineage."""
        if model.has_lineage(aspect):
            self._publish("UPSERT" if self.cdc else "RESTATE", urn, aspect, current, current)

    def restated(self, urn: str, aspect: str, current: Version) -> None:
        """As for every row when the indexes are restored."""
        self._publish("RESTATE", urn, aspect, current, None)

    def rolled_back(self, urn: str, aspect: str, restored: Version, undone: Version) -> None:
        """Both values in the message are the restored one, as if nothing had changed."""
        self._publish("UPSERT", urn, aspect, restored, undone if self.cdc else restored)

    def aspect_deleted(self, urn: str, aspect: str, last: Version) -> None:
        self._publish("DELETE", urn, aspect, *((last, None) if self.cdc else (None, last)))

    def entity_deleted(self, urn: str, aspects: dict[str, Version]) -> None:
        """One message, for the key. Only the change feed also names the other aspects."""
        key = urns.key_aspect(urn)
        for name, last in aspects.items():
            if self.cdc and name != key:
                self.aspect_deleted(urn, name, last)
        rebuilt = Version(json.dumps(urns.key_of(urn)).encode())
        self.aspect_deleted(urn, key, aspects.get(key, rebuilt))

    @contextlib.contextmanager
    def losing(self, matches: Callable[[Message], object] = lambda _: True) -> Iterator[None]:
        """As when the server dies between its commit and its message."""
        before, self.loses = self.loses, matches
        try:
            yield
        finally:
            self.loses = before

    @contextlib.contextmanager
    def reordering(self, shuffler: random.Random | None = None) -> Iterator[None]:
        """As when writers race: the block's messages go out at its end, reversed or shuffled."""
        self._held = held = []
        try:
            yield
        finally:
            self._held = None
            (shuffler.shuffle if shuffler else list.reverse)(held)
            self._send(held)

    def flush(self) -> None:
        if self._producer.flush(60):
            raise TimeoutError(f"the broker did not take the messages for {self.topic.name}")

    def _publish(
        self, change_type: str, urn: str, aspect: str, new: Version | None, old: Version | None
    ) -> None:
        message = {
            "entityType": urns.type_of(urn),
            "entityUrn": urn,
            "changeType": change_type,
            "aspectName": aspect,
            "created": {"time": time.time_ns() // 1_000_000, "actor": "urn:li:corpuser:datahub"},
        }
        if new:
            message |= {"aspect": _generic(new), "systemMetadata": new.system_metadata}
        if old:
            message["previousAspectValue"] = _generic(old)
            message["previousSystemMetadata"] = old.system_metadata
        if self.loses(message):
            self.lost.append(message)
        elif self._held is not None:
            self._held.append(message)
        else:
            self._send([message])

    def _send(self, messages: list[Message]) -> None:
        for message in messages:
            value = self.topic.registry.encode_change(message)
            self._producer.produce(self.topic.name, value, key=message["entityUrn"])
        if self.wait:
            self.flush()
        else:
            self._producer.poll(0)


def _generic(version: Version) -> dict[str, Any]:
    return {"value": version.raw, "contentType": "application/json"}
