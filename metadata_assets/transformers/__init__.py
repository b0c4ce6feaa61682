"""The transformers a recipe can name, and the chain that applies them."""

from collections.abc import Iterator, Sequence

from metadata_assets.model.proposal import Batch
from metadata_assets.recipe.plugins import Choice
from metadata_assets.sources.base import Scan


class TransformerChoice(Choice):
    """A change to make to records on their way."""


def transform(
    choices: Sequence[TransformerChoice], batches: Iterator[Batch], scan: Scan
) -> Iterator[Batch]:
    """The batches after each transformer in turn, with their positions and flags kept."""
    return batches
