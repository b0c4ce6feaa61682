"""Runs official transformers on the parent's records, and answers with only what they changed."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from datahub.emitter.aspect import ASPECT_MAP
from datahub.emitter.mce_builder import can_add_aspect_to_snapshot
from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.ingestion.api.common import ControlRecord, EndOfStream, RecordEnvelope
from datahub.ingestion.transformer.base_transformer import BaseTransformer, LegacyMCETransformer
from datahub.metadata import schema_classes
from datahub.utilities.urns.urn import guess_entity_type

from . import chain, errors, records
from .parent import Parent
from .records import Fields

_RECORDS_PER_ANSWER = 1000
_SNAPSHOTS = {
    name.removesuffix("SnapshotClass").lower(): found
    for name, found in vars(schema_classes).items()
    if name.endswith("SnapshotClass")
}

Numbered = tuple[int, Fields]
"""A record with its place in the parent's batch."""


def run(parent: Parent, request: dict[str, Any]) -> None:
    transformers = Transformers(chain.create(request["recipe"], request["dry_run"]), request)
    while (message := parent.receive())[0] == "batch":
        parent.send("batch", transformers.answer(message[1]))
    held_back = (
        fields for made in transformers.run(EndOfStream()) for fields in records.encode(made)
    )
    while batch := list(islice(held_back, _RECORDS_PER_ANSWER)):
        parent.send("batch", batch)
    parent.send("done")


class Transformers:
    """A recipe's chain of official transformers."""

    def __init__(self, transformers: list[Any], request: dict[str, Any]) -> None:
        self._transformers = transformers
        self._aspects = _aspects_read(transformers)
        legacy = any(isinstance(one, LegacyMCETransformer) for one in transformers)
        self._makes_snapshots = legacy and request["snapshots"]
        self._had_snapshot: set[str] = set()

    def run(self, record: Any) -> Iterator[Any]:
        envelopes: Iterable[Any] = [RecordEnvelope(record, {"workunit_id": "metadata-assets"})]
        for transformer in self._transformers:
            envelopes = transformer.transform(envelopes)
        return (one.record for one in envelopes if not isinstance(one.record, ControlRecord))

    def answer(self, batch: list[Fields]) -> dict[str, list[Any]]:
        """Transforms a batch. A result is its record's number, with its fields if they are new."""
        results, refused = [], []
        for group, snapshot in self._groups(batch):
            try:
                results += list(self._results(group, snapshot))
            except Exception as error:
                refused += [(number, errors.describe(error)) for number, _ in group]
        return {"results": results, "refused": refused}

    def _results(self, group: list[Numbered], snapshot: Any) -> Iterator[tuple[int, Fields | None]]:
        first, fields = group[0]
        if self._aspects is not None and fields[1] not in self._aspects:
            for result in self.run(given := _placeholder(fields)):
                yield first, None if result is given else records.encode(result)[0]
            return
        parsed = [self._parsed(fields) for _, fields in group]
        # Compared as the official model writes them, which drops the fields that it lacks.
        before = [records.encode(record)[0] for record in parsed]
        for result in self.run(_as_snapshot(snapshot, parsed) if snapshot else parsed[0]):
            for after in records.encode(result):
                yield _compared(after, group, before)

    def _parsed(self, fields: Fields) -> Any:
        try:
            return records.parsed(fields)
        except Exception:
            if self._aspects is not None:  # It is meant for a transformer, which cannot read it.
                raise
            return records.unparsed(fields)

    def _groups(self, batch: list[Fields]) -> Iterator[tuple[list[Numbered], Any]]:
        """Yields single records, or groups with a snapshot class for transformers that need one.

        As from an official source, an entity has one snapshot, of its first aspects.
        """
        for urn, run in groupby(enumerate(batch), key=lambda numbered: numbered[1][0]):
            rest = list(run)
            if self._makes_snapshots and urn not in self._had_snapshot:
                snapshot = _SNAPSHOTS.get(guess_entity_type(urn).lower())
                if snapshot and (group := _fitting(snapshot, rest)):
                    self._had_snapshot.add(urn)
                    yield group, snapshot
                    rest = [numbered for numbered in rest if numbered not in group]
            yield from (([numbered], None) for numbered in rest)


def _aspects_read(transformers: list[Any]) -> set[str] | None:
    """Returns the only aspects that the transformers read, or None unless all of them say."""
    plain = all(
        type(one).transform is BaseTransformer.transform and hasattr(one, "aspect_name")
        for one in transformers
    )
    return {one.aspect_name() for one in transformers} if plain else None


def _placeholder(fields: Fields) -> Any:
    """Tells transformers that the entity passed. Parsing its aspect would take far longer."""
    urn, aspect, _, system, change_type, _ = fields
    if change_type != "UPSERT" or aspect not in ASPECT_MAP:
        return records.unparsed(fields)
    record = MetadataChangeProposalWrapper(
        entityUrn=urn,
        aspect=schema_classes.StatusClass(),
        systemMetadata=records.system_metadata(system),
    )
    record.aspectName = aspect
    return record


def _fitting(snapshot: Any, run: list[Numbered]) -> list[Numbered]:
    group: dict[str, Numbered] = {}
    for numbered in run:
        _, aspect, _, _, change_type, _ = numbered[1]
        if change_type != "UPSERT" or aspect in group:
            break
        if aspect in ASPECT_MAP and can_add_aspect_to_snapshot(snapshot, ASPECT_MAP[aspect]):
            group[aspect] = numbered
    return list(group.values())


def _as_snapshot(snapshot: Any, parsed: list[Any]) -> Any:
    return schema_classes.MetadataChangeEventClass(
        proposedSnapshot=snapshot(parsed[0].entityUrn, [record.aspect for record in parsed]),
        systemMetadata=parsed[0].systemMetadata,
    )


def _compared(after: Fields, group: list[Numbered], before: list[Fields]) -> tuple[int, Any]:
    """Pairs a result with its record, and restores the fields that no transformer changed."""
    for (number, given), old in zip(group, before, strict=True):
        if old[:2] == after[:2]:
            if len(group) > 1:  # A snapshot has the system metadata of its first aspect.
                old = [*old[:3], before[0][3], old[4], None]
            kept = [a if new == b else new for a, b, new in zip(given, old, after, strict=True)]
            return number, None if kept == given else kept
    return group[0][0], after
