"""The official transformers for ownership."""

from collections.abc import Collection, Iterable, Iterator
from typing import Annotated

from pydantic import Field, field_validator

from metadata_assets.core.config.base import suggest
from metadata_assets.core.model import urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers.adding import (
    ASSETS,
    AddingTransformer,
    Additions,
    EntityTypes,
    Rules,
)
from metadata_assets.transformers.base import TransformerConfig, changed, urn_of
from metadata_assets.transformers.fields import OWNERS

Owner = Annotated[str, urn_of("corpuser", "corpGroup")]

_TYPES = (
    *("TECHNICAL_OWNER", "BUSINESS_OWNER", "DATA_STEWARD", "NONE", "CUSTOM", "DATAOWNER"),
    *("DEVELOPER", "DELEGATE", "PRODUCER", "CONSUMER", "STAKEHOLDER"),
)


class _OwnerTransformer(AddingTransformer):
    """The base of the transformers that add owners."""

    FIELD = OWNERS
    IGNORED = ("default_actor",)

    ownership_type: str = "DATAOWNER"
    """Such as `TECHNICAL_OWNER`, or the URN of an ownership type."""
    entity_types: EntityTypes = ASSETS
    """The entity types to add to."""

    @field_validator("ownership_type")
    @classmethod
    def _known_type(cls, text: str) -> str:
        if urn.entity_type(text) == "ownershipType":
            return text
        if text.upper() not in _TYPES:
            raise ValueError(f"`{text}` is not an ownership type. {suggest(text, _TYPES)}")
        return text.upper()

    @property
    def target_types(self) -> Collection[str]:
        return self.entity_types

    def _as_owners(self, names: Iterable[str]) -> list[Json]:
        kind = self.ownership_type
        role = {"type": kind} if kind in _TYPES else {"type": "CUSTOM", "typeUrn": kind}
        return [{"owner": name, **role} for name in names]


class SimpleDatasetOwners(_OwnerTransformer):
    """Adds owners to every dataset, job, flow, chart and dashboard."""

    owner_urns: tuple[Owner, ...]
    """Users and groups, such as `urn:li:corpuser:ana`."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: self._as_owners(self.owner_urns)


class PatternDatasetOwners(_OwnerTransformer):
    """Adds owners to the datasets, jobs, flows, charts and dashboards that match."""

    owner_pattern: Rules[Owner] = Field(default_factory=Rules[Owner])
    """The owners' URNs for each pattern."""
    is_container: bool = False
    """Add them also to the containers in each entity's browse path."""

    @property
    def adds_to_containers(self) -> bool:
        return self.is_container

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: self._as_owners(self.owner_pattern.values(name))


class SimpleOwners(SimpleDatasetOwners):
    """Adds owners to every entity of the given types."""

    entity_types: EntityTypes = (*ASSETS, "container")
    """The entity types to add to."""


class PatternOwners(PatternDatasetOwners):
    """Adds owners to the entities of the given types that match."""

    entity_types: EntityTypes = (*ASSETS, "container")
    """The entity types to add to."""


class RemoveOwners(TransformerConfig):
    """Discards the owners that the source gives datasets, jobs, flows, charts and dashboards."""

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        return (changed(batch, _without_owners, only=OWNERS.aspect) for batch in batches)


def _without_owners(record: Proposal) -> list[Proposal]:
    if record.entity_type not in ASSETS or record.change_type == "DELETE":
        return [record]
    if record.change_type == "PATCH":
        return []
    return [record.with_value(OWNERS.emptied(record.json()))]
