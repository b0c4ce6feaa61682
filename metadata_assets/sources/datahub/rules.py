"""Which of the source's records are copied, and the few changes they get on the way."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Proposal, digest, is_removed
from metadata_assets.core.model.replay import remove_server_marks
from metadata_assets.core.model.urn import entity_type
from metadata_assets.sources.base import LeftOut, ReadKeys, SourceContext
from metadata_assets.sources.datahub.config import (
    CREDENTIALS,
    INSTANCE_FLAGS,
    INSTANCE_TYPES,
    DataHubConfig,
)

EXCLUDED = "exclude_aspects"
UNMATCHED = "urn_pattern"
SOFT_DELETED = "soft_deleted"
INSTANCE_ENTITIES = "instance_entities"

_SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"
_INSTANCE_PREFIXES = tuple(f"urn:li:{name}:" for name in (*INSTANCE_TYPES, *INSTANCE_FLAGS))


class Filters:
    """The recipe's filters, with a count of what each one skipped."""

    def __init__(self, config: DataHubConfig, read: ReadKeys) -> None:
        self._config, self._read = config, read
        self.skipped = Counter(
            dict.fromkeys((EXCLUDED, UNMATCHED, SOFT_DELETED, INSTANCE_ENTITIES), 0)
        )
        self._aspects = dict.fromkeys(config.exclude_aspects, EXCLUDED)
        if not config.include_instance_entities & {"corpuser", CREDENTIALS}:
            self._aspects[CREDENTIALS] = INSTANCE_ENTITIES

    def reasons_to_skip(self, records: Sequence[Proposal]) -> list[str | None]:
        """Names, for each record, the filter that skips it, or gives None if it is copied."""
        entities = self._skipped_entities({record.urn for record in records})
        found = [entities.get(r.urn) or self._aspects.get(r.aspect) for r in records]
        self.skipped.update(filter(None, found))
        return found

    def admit(self, records: Sequence[Proposal]) -> list[Proposal]:
        reasons = self.reasons_to_skip(records)
        return [record for record, skip in zip(records, reasons, strict=True) if not skip]

    def _skipped_entities(self, urns: Collection[str]) -> dict[str, str]:
        pattern = self._config.urn_pattern
        skipped = dict.fromkeys(self._instance_entities(urns), INSTANCE_ENTITIES)
        if not pattern.admits_all:
            skipped = {urn: UNMATCHED for urn in urns if not pattern.admits(urn)} | skipped
        if not self._config.include_soft_deleted_entities:
            statuses = self._read([(urn, "status") for urn in urns if urn not in skipped])
            skipped |= {row.urn: SOFT_DELETED for row in statuses if is_removed(row)}
        return skipped

    def _instance_entities(self, urns: Iterable[str]) -> list[str]:
        found, undecided = [], []
        for urn in urns:
            if urn.startswith(_INSTANCE_PREFIXES):
                kind = entity_type(urn)
                if kind in self._config.include_instance_entities:
                    continue
                if kind in INSTANCE_TYPES or urn == _SYSTEM_ACTOR:
                    found.append(urn)
                else:
                    undecided.append((urn, INSTANCE_FLAGS[kind][0]))
        for record in self._read(undecided) if undecided else ():
            _, name, value = INSTANCE_FLAGS[record.entity_type]
            if _field(record, name) is value:
                found.append(record.urn)
        return found


@dataclass(frozen=True)
class RecipeFilters:
    """The recipe's filters, as a verification applies them to the target."""

    config: DataHubConfig

    def select(self, records: Sequence[Proposal], read: ReadKeys) -> list[Proposal]:
        return Filters(self.config, read).admit(records)

    def left_out(self) -> LeftOut:
        config = self.config
        types = INSTANCE_TYPES - config.include_instance_entities
        applying = {
            f"the aspects {', '.join(sorted(config.exclude_aspects))}": config.exclude_aspects,
            "instance entities such as secrets, tokens and settings": types,
            "entities that `urn_pattern` leaves out": not config.urn_pattern.admits_all,
            "entity types of a custom model, which the source's API does not list": (
                config.pull_from_datahub_api and not config.database_connection
            ),
            "soft-deleted entities": not config.include_soft_deleted_entities,
        }
        return LeftOut([words for words, applies in applying.items() if applies], types)


def wait_for_definition_cache(config: DataHubConfig, context: SourceContext, sent: int) -> None:
    """The target caches definitions, and would refuse the values of one that it has not seen."""
    if sent and not context.verifying:
        time.sleep(config.structured_properties_template_cache_invalidation_interval)


def _field(record: Proposal, name: str) -> Any:
    with suppress(ValueError, AttributeError):  # It is reported as unparsable when it is copied.
        return record.json().get(name)
    return None


def prepare(record: Proposal, config: DataHubConfig) -> str | None:
    """Prepares a stored record for replay, in place. Returns why it cannot be parsed, if so."""
    if config.mirror:
        record.digest = digest(record.value)
    if not config.preserve_system_metadata:
        record.system_metadata = None
    if error := record.syntax_error():
        return error
    remove_server_marks(record)
    if config.drop_duplicate_schema_fields and record.aspect in aspects.FIELD_LISTS:
        _drop_duplicate_fields(record, aspects.FIELD_LISTS[record.aspect])
    return None


def _drop_duplicate_fields(record: Proposal, name: str) -> None:
    with suppress(AttributeError, KeyError, TypeError):  # Not a schema: the target will say so.
        schema = record.json()
        if len(first := aspects.first_of_each_path(schema[name])) < len(schema[name]):
            record.value = aspects.dumps(schema | {name: first})
