"""What a command changes about one run of a recipe, by the flags of `datahub ingest`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    preview: int | None = None
    """Deliver only so many records of each asset. Nothing is removed, and no checkpoint moves."""
    strict_warnings: bool = False
    """A warning fails the run."""
    default_report: bool = True
    """The run goes to DataHub's Ingestion page, even if the recipe has no reporter for that."""
