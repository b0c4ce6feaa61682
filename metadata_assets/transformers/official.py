"""Transformers of the official client, run in a child process on any source's records.

They make the aspects that an entity lacks only at the end of the stream, so no position is handed
on before that.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import msgspec

from metadata_assets.connectors import messages
from metadata_assets.connectors.process import Child
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import (
    TRANSFORMER_FAILED,
    Batch,
    Proposal,
    Refusal,
    is_event,
)
from metadata_assets.core.redaction import redact
from metadata_assets.core.scratch import scratch_database
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.official import tasks
from metadata_assets.transformers.base import inherit_origin
from metadata_assets.transformers.edit import key_at_source


def applied(
    transformers: Sequence[Json], batches: Iterator[Batch], context: SourceContext
) -> Generator[Batch, None, None]:
    """Runs the transformers in a child process, which starts only with the first record."""
    child, position = None, None
    with ExitStack() as stack:
        entities = stack.enter_context(closing(_Entities()))
        for batch in batches:
            if batch.records:
                # A source that has current values gives only the aspects that changed.
                child = child or stack.enter_context(
                    tasks.started(
                        "transform", context, None, transformers, snapshots=not context.by_key
                    )
                )
                entities.note(batch.records)
                batch = _changed(child, batch)
            if child and batch.position is not None:
                position, batch = batch.position, replace(batch, position=None)
            yield batch
        if child:
            child.send("end")
            while (message := child.receive()).kind == "batch":
                yield _made_at_end([messages.decode(it) for it in message.body], entities, context)
    if position is not None:
        yield Batch(position=position)


def _changed(child: Child, batch: Batch) -> Batch:
    child.send("batch", [messages.encode(record) for record in batch.records])
    answer = child.receive().body
    refused = [
        Refusal(batch.records[number], redact(f"{TRANSFORMER_FAILED}: {reason}"))
        for number, reason in answer["refused"]
    ]
    records = []
    for number, fields in answer["results"]:
        given = batch.records[number]
        if fields is None:
            records.append(msgspec.structs.replace(given))  # It may be given out twice.
            continue
        result = messages.decode(fields)
        inherit_origin(result, given)
        if fault := messages.fault(result):
            refused.append(Refusal(given, f"{TRANSFORMER_FAILED}: {fault}"))
        else:
            records.append(result)
    return replace(batch, records=records, refused=[*batch.refused, *refused])


def _made_at_end(made: list[Proposal], entities: "_Entities", context: SourceContext) -> Batch:
    """Keeps the records made at the end, unless one would overwrite an aspect that went unread."""
    records = [record for record in made if entities.give_origin(record)]
    if context.by_key:
        found = context.by_key.look_up(list(map(key_at_source, records))).records
        held = {record.key for record in found}
        records = [r for r in records if r.change_type != "UPSERT" or key_at_source(r) not in held]
    faults = [messages.fault(record) for record in records]
    return Batch(
        [record for record, fault in zip(records, faults, strict=True) if not fault],
        refused=[Refusal(r, fault) for r, fault in zip(records, faults, strict=True) if fault],
    )


class _Entities:
    """The entities that passed, each with the source record that it was first seen in.

    One that was deleted has none. Nor has one that only timeseries values came for, since those
    are read apart from its other aspects.
    """

    def __init__(self) -> None:
        self._db = scratch_database(
            "CREATE TABLE entities (urn BLOB PRIMARY KEY, origin BLOB) WITHOUT ROWID"
        )

    def note(self, records: Sequence[Proposal]) -> None:
        rows: list[tuple[Any, ...]] = []
        for record in records:
            has_origin = record.change_type != "DELETE" and not is_event(record)
            origin = aspects.dumps(record.source_key) if has_origin else None
            rows.append((aspects.dumps(record.urn), origin, record.deletes_entity))
        self._db.executemany(
            "INSERT INTO entities VALUES (?, ?) ON CONFLICT (urn) "
            "DO UPDATE SET origin = excluded.origin WHERE origin IS NULL OR ?",
            rows,
        )

    def give_origin(self, record: Proposal) -> bool:
        """Sets the record's origin, and tells whether an aspect may be made for its entity."""
        query = "SELECT origin FROM entities WHERE urn = ?"
        row = self._db.execute(query, [aspects.dumps(record.urn)]).fetchone()
        if row is None:  # Such as a data product, which is made from many records.
            record.is_aggregate = True
        elif row[0]:
            record.origin = tuple(aspects.loads(row[0]))
        return row is None or bool(row[0])

    def close(self) -> None:
        self._db.close()
