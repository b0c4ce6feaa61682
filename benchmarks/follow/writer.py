"""Changes a source as its server would: a commit, and then a message."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from tests.services.gms import ChangeLog
from tests.services.gms.changelog import Version
from tests.support.table import now

RATE = 200
KINDS = {
    "edit": 72,
    "profile": 10,
    "rollback": 6,
    "aspect deleted": 6,
    "entity deleted": 3,
    "entity created": 3,
}
PROFILE = "datasetProfile"
ENTITY = "*"
"""In place of an aspect's name."""
_VALUES = {
    "datasetProperties": lambda n: {"name": f"v{n}"},
    "editableDatasetProperties": lambda n: {"description": f"v{n}"},
    "globalTags": lambda n: {"tags": [{"tag": f"urn:li:tag:v{n}"}]},
}
_WHERE = "WHERE urn = %s AND aspect = %s"


class Change(NamedTuple):
    kind: str
    key: tuple[str, str]
    value: dict | None
    time: float
    """Just before its commit."""


class Writer:
    def __init__(self, database, datasets, versioned, timeseries):
        """`datasets` maps each URN to its key aspect."""
        self.log, self.values = ChangeLog(versioned, wait=False), ChangeLog(timeseries, wait=False)
        self.changes, self.made = [], Counter()
        self._connection, self._keys = database.engine.raw_connection(), datasets
        self._cursor, self._random = self._connection.cursor(), random.Random(1)
        self._live, self._deleted = list(datasets), []
        self.profiles = defaultdict(set)
        """The row counts in each entity's profiles, as the source's search index has them."""
        self.silently_deleted = {}
        """When each profile went with an entity whose message of deletion was lost."""

    @contextmanager
    def writing(self, *, lost_share=0.0, reordered=False):
        """Gives the list of its changes."""
        stop, self.changes = threading.Event(), []
        self.log.loses = lambda _: self._random.random() < lost_share
        thread = threading.Thread(target=self._write, args=[stop, reordered])
        thread.start()
        try:
            yield self.changes
        finally:
            stop.set()
            thread.join()
            self.log.flush()
            self.values.flush()

    def _write(self, stop, reordered):
        began, count = time.monotonic(), 0
        while not stop.is_set():
            with self.log.reordering(self._random):  # Of one change, or of a tenth of a second's.
                for _ in range(RATE // 10 if reordered else 1):
                    time.sleep(max(0, began + count / RATE - time.monotonic()))
                    count += self._change()

    def _change(self):
        """Returns whether it changed anything."""
        choice, number = self._random.choice, self.made.total()
        [kind] = self._random.choices(list(KINDS), list(KINDS.values()))
        urn, aspect = choice(self._live), choice(list(_VALUES))
        began, value = time.monotonic(), None
        if kind == "edit":
            value = self._upsert(urn, aspect, _VALUES[aspect](number))
        elif kind == "profile":
            aspect = PROFILE
            self.profiles[urn].add(number)
            value = {"timestampMillis": 1_700_000_000_000 + number, "rowCount": number}
            self.values.written(urn, aspect, _version(value))
        elif kind == "rollback":
            edits = [change for change in self.changes[-2000:] if change.kind == "edit"]
            urn, aspect = choice(edits).key if edits else (urn, aspect)
            if not (value := self._roll_back(urn, aspect)):
                return False
        elif kind == "aspect deleted":
            if not self._commit((f"DELETE FROM metadata_aspect_v2 {_WHERE}", urn, aspect)):
                return False
            self.log.aspect_deleted(urn, aspect, _version({}))
        elif kind == "entity deleted":
            aspect, profiles, lost = ENTITY, self.profiles.pop(urn, ()), len(self.log.lost)
            self._commit(("DELETE FROM metadata_aspect_v2 WHERE urn = %s", urn))
            self.log.entity_deleted(urn, {})
            if len(self.log.lost) > lost:
                self.silently_deleted |= dict.fromkeys(profiles, began)
            self._live.remove(urn)
            self._deleted.append(urn)
        elif kind == "entity created" and self._deleted:
            urn = self._deleted.pop(self._random.randrange(len(self._deleted)))
            self._upsert(urn, "datasetKey", self._keys[urn])
            value = self._upsert(urn, aspect, _VALUES[aspect](number))
            self._live.append(urn)
        else:
            return False
        self.changes.append(Change(kind, (urn, aspect), value, began))
        self.made[kind] += 1
        return True

    def _upsert(self, urn, aspect, value):
        move = f"UPDATE metadata_aspect_v2 SET version = %s {_WHERE} AND version = 0"
        insert = "INSERT INTO metadata_aspect_v2 VALUES (%s, %s, 0, %s, NULL, %s, 'writer', NULL)"
        self._commit(
            (move, time.time_ns(), urn, aspect), (insert, urn, aspect, json.dumps(value), now())
        )
        self.log.written(urn, aspect, _version(value))
        return value

    def _roll_back(self, urn, aspect):
        newest = f"{_WHERE} AND version > 0 ORDER BY version DESC LIMIT 1"
        self._cursor.execute(f"SELECT metadata FROM metadata_aspect_v2 {newest}", (urn, aspect))
        if not (row := self._cursor.fetchone()):
            self._connection.rollback()
            return None
        self._commit(
            (f"DELETE FROM metadata_aspect_v2 {_WHERE} AND version = 0", urn, aspect),
            (f"UPDATE metadata_aspect_v2 SET version = 0 {newest}", urn, aspect),
        )
        value = json.loads(row[0])
        self.log.rolled_back(urn, aspect, _version(value), _version(value))
        return value

    def _commit(self, *statements):
        rows = sum(self._cursor.execute(sql, parameters) for sql, *parameters in statements)
        self._connection.commit()
        return rows


def _version(value):
    return Version(json.dumps(value).encode())
