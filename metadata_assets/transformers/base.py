"""What a transformer is: a config model that turns batches into batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pydantic import AfterValidator

from metadata_assets.core.config.base import Config
from metadata_assets.core.errors import Error, describe
from metadata_assets.core.model import urn
from metadata_assets.core.model.proposal import TRANSFORMER_FAILED, Batch, Proposal, Refusal
from metadata_assets.sources.base import SourceContext

Change = Callable[[Proposal], Iterable[Proposal]]
"""The records to send in place of one."""


class TransformerConfig(Config):
    """A built-in transformer's settings, with the `apply` that carries it out."""

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        raise NotImplementedError

    def source_urns(self) -> Callable[[str], list[str]]:
        """Returns a function that lists the URNs which this transformer turns into a given one."""
        return lambda name: [name]

    @property
    def patches(self) -> bool:
        """Tells whether this transformer makes patches, which we merge for an older server."""
        return False

    @property
    def overwrites(self) -> str | None:
        """The aspect, if any, of which the recipe says that it is the only truth."""
        return None


def changed(batch: Batch, change: Change, only: str | None = None) -> Batch:
    """Makes `change` to each record of the batch, or `only` to those of one aspect.

    A record for which `change` raises is refused.
    """
    records: list[Proposal] = []
    refused = list(batch.refused)
    for record in batch.records:
        if only and record.aspect != only:
            records.append(record)
            continue
        try:
            results = list(change(record))
        except Error:
            raise
        except Exception as error:  # Users' code, or an aspect of any wrong shape.
            refused.append(Refusal(record, f"{TRANSFORMER_FAILED}: {describe(error)}"))
            continue
        for result in results:
            if result is not record:
                inherit_origin(result, record)
        records += results
    return replace(batch, records=records, refused=refused)


def inherit_origin(result: Proposal, record: Proposal) -> None:
    """Notes which source record a result was made from, so that a retry can make it again."""
    result.origin = record.origin or (None if result.key == record.key else record.key)
    result.is_aggregate, result.digest = record.is_aggregate, record.digest
    result.created = record.created


def urn_of(*entity_types: str) -> AfterValidator:
    """Annotates a config value that has to be the URN of one of these types."""

    def check(text: str) -> str:
        text = text.strip()
        if urn.entity_type(text) not in entity_types:
            starts = " or ".join(f"{urn.PREFIX}{kind}:" for kind in entity_types)
            raise ValueError(f"`{text}` must start with {starts}")
        if cause := urn.problem(text):
            raise ValueError(f"`{text}` is not a valid URN: {cause}")
        return text

    return AfterValidator(check)
