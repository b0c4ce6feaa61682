"""Turns messages of the versioned change log into the records that make a target equal.

A message says only that a key changed. Its value, or its absence, is read from the source, so
the order of messages and their repetition do not matter.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain

from metadata_assets.clients.readers import InstanceReader, open_api
from metadata_assets.core.model.aspects import PREREQUISITES
from metadata_assets.core.model.proposal import Batch, Key, Proposal, Refusal, entity_key, is_event
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import rules, unannounced
from metadata_assets.sources.datahub.config import DataHubConfig

INGESTED = "num_changed_aspects"


class ChangeResolver:
    """Looks up each changed key at the source, and yields its value or its deletion."""

    def __init__(
        self,
        config: DataHubConfig,
        context: SourceContext,
        stored: InstanceReader,
        definitions: dict[Key, int] | None = None,
    ) -> None:
        self._config, self._context, self._stored = config, context, stored
        self.filters = rules.Filters(config, stored.current)
        self._figures = context.report.source
        self._definitions = {} if definitions is None else definitions
        """A hash of each definition that was sent."""
        self._figures.start(INGESTED)

    def batches(self, messages: Sequence[Proposal]) -> Iterator[Batch]:
        messages = [it for it in messages if it.urn and it.aspect and not is_event(it)]
        announced = {it.key for it in messages if it.change_type == "DELETE"}
        # The deletion of an entity has one message, and none for its other aspects. So an entity
        # that is back by now is deleted too, and then sent whole.
        deleted = dict.fromkeys(it.urn for it in messages if entity_key(it.urn) in announced)
        yield self._deletions(map(entity_key, deleted))
        changed = (it.key for it in messages if it.urn not in deleted)
        keys = list(dict.fromkeys(chain(changed, dict(self._stored.sizes(list(deleted))))))
        keys.sort(key=lambda key: not Proposal(*key).is_definition)
        absent = dict.fromkeys(keys)
        new = {it.urn for it in messages if it.is_key_aspect and it.change_type != "RESTATE"}
        for records in self._stored.pages(keys):
            for record in records:
                absent.pop(record.key, None)
                if record.urn not in new:  # Only a creation's message comes before its timeseries.
                    record.created = None
            yield from self._values(records)
        yield self._deletions(self._still_absent(list(absent)))

    def _still_absent(self, absent: list[Key]) -> Iterator[Key]:
        """Finds what to delete for keys that the source lacks: each aspect, or its whole entity."""
        urns, now = {urn for urn, _ in absent}, datetime.now(UTC)
        existing = self._stored.existing(urns)
        unannounced.note_deleted(self._context.notes, dict.fromkeys(urns - existing, now))
        for key in absent:
            if key[0] not in existing:
                yield entity_key(key[0])
            elif key != entity_key(key[0]):
                yield key

    def _deletions(self, keys: Iterable[Key]) -> Batch:
        records = self.filters.admit([_deletion(key) for key in dict.fromkeys(keys)])
        # The source can no longer tell whether a deleted user was a system user.
        if records and self._context.target_api:
            with open_api(self._context.target_api) as target:
                records = rules.Filters(self._config, target.current).admit(records)
        if any(record.is_definition for record in records):
            self._definitions.clear()
        return Batch(records)

    def _values(self, stored: list[Proposal]) -> Iterator[Batch]:
        records, refused = self._prepared([*self._definitions_needed_by(stored), *stored])
        definitions = [record for record in records if record.is_definition]
        for tier in PREREQUISITES:
            if of_tier := [record for record in definitions if record.entity_type in tier]:
                yield Batch(of_tier, sync=True, wait_for="acknowledged")
        self._definitions |= {record.key: hash(record.value) for record in definitions}
        rules.wait_for_definition_cache(self._config, self._context, len(definitions))
        values = [record for record in records if not record.is_definition]
        yield Batch(values, refused=refused, sync=self._config.include_all_versions)

    def _definitions_needed_by(self, records: list[Proposal]) -> list[Proposal]:
        """A current value may be newer than its message, and name a property whose own message
        is still to come. The target would drop it without an error."""
        named = set[Key]()
        for record in records:
            if record.aspect == "structuredProperties":
                with suppress(ValueError, LookupError, TypeError):
                    values = record.json()["properties"]
                    named.update((str(it["propertyUrn"]), "propertyDefinition") for it in values)
        found = self._stored.current(named - {record.key for record in records})
        return [it for it in found if self._definitions.get(it.key) != hash(it.value)]

    def _prepared(self, stored: list[Proposal]) -> tuple[list[Proposal], list[Refusal]]:
        """An unparsable row is a dead letter, so every later run reads it again."""
        records, refused = [], []
        for record in self.filters.admit(stored):
            if error := rules.prepare(record, self._config):
                refused.append(Refusal(record, error))
            else:
                records.append(record)
        self._figures.add(INGESTED, len(records))
        return records, refused


def _deletion(key: Key) -> Proposal:
    return Proposal(*key, change_type="DELETE")
