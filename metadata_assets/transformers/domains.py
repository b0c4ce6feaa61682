"""The official transformers for domains."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.gms.domains import domain_urns
from metadata_assets.clients.readers import open_api
from metadata_assets.core.config.base import AnyCase
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.proposal import Batch
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers.adding import (
    ASSETS,
    AddingTransformer,
    Additions,
    EntityTypes,
    Rules,
)
from metadata_assets.transformers.fields import DOMAINS


class _DomainTransformer(AddingTransformer):
    """The base of the transformers that add domains."""

    FIELD = DOMAINS

    entity_types: EntityTypes = ("dataset",)
    """The entity types to add to."""

    @property
    def target_types(self) -> Collection[str]:
        return self.entity_types


class SimpleDatasetDomains(_DomainTransformer):
    """Puts every dataset into domains."""

    domains: tuple[str, ...]
    """Their URNs, or with a server to ask, their ids or names."""
    on_conflict: Annotated[Literal["DO_UPDATE", "DO_NOTHING"], AnyCase] = "DO_UPDATE"
    """`DO_NOTHING` leaves alone an entity that already has a domain on the server."""

    def additions(self, context: SourceContext) -> Additions:
        domains = list(domain_urns(self.domains, _server(context)).values())
        return lambda name: domains

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        batches = super().apply(batches, context)
        if self.on_conflict == "DO_UPDATE":
            return batches
        server = context.target_api or (None if context.reads_api else context.datahub_api)
        if server is None:
            raise UsageError(
                "`on_conflict: DO_NOTHING` has to ask the target's server. Use the REST sink, or "
                "name it in `datahub_api` unless the source reads from there."
            )
        return self._where_none_is_set(batches, server)

    def _where_none_is_set(self, batches: Iterator[Batch], server: ServerConfig) -> Iterator[Batch]:
        with open_api(server) as reader:
            for batch in batches:
                domain_records = [r for r in batch.records if r.aspect == DOMAINS.aspect]
                keys = [r.key for r in domain_records if r.entity_type in self.target_types]
                have_domain = {r.key for r in reader.current(keys) if r.json().get("domains")}
                yield replace(batch, records=[r for r in batch.records if r.key not in have_domain])


class PatternDatasetDomains(_DomainTransformer):
    """Puts the datasets that match into domains."""

    domain_pattern: Rules[str] = Field(default_factory=Rules[str])
    """The domains for each pattern: URNs, or with a server to ask, ids or names."""
    is_container: bool = False
    """Add them also to the containers in each entity's browse path."""

    @property
    def adds_to_containers(self) -> bool:
        return self.is_container

    def additions(self, context: SourceContext) -> Additions:
        urns = domain_urns(self.domain_pattern.all_values, _server(context))
        return lambda name: [urns[domain] for domain in self.domain_pattern.values(name)]


class SimpleDomains(SimpleDatasetDomains):
    """Puts every entity of the given types into domains."""

    entity_types: EntityTypes = (*ASSETS, "container")
    """The entity types to add to."""


class PatternDomains(PatternDatasetDomains):
    """Puts the entities of the given types that match into domains."""

    entity_types: EntityTypes = (*ASSETS, "container")
    """The entity types to add to."""


def _server(context: SourceContext) -> ServerConfig | None:
    """Returns the server at which domains are looked up.

    As in the official client, it is `datahub_api`. But if the source reads from there, it is the
    target, whose domains may have other ids.
    """
    return context.target_api if context.reads_api and context.target_api else context.datahub_api
