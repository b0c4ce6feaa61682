"""What a set of files is taken to cover, when a target is searched for what they lack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.base import Filtered, LeftOut, ReadKeys
from metadata_assets.sources.file.config import FileSourceConfig


@dataclass(frozen=True)
class FileFilters:
    """Files are taken for a backup made with the default filters of the source `datahub`. So a
    target's own secrets and settings, which no such backup holds, are never taken for leftovers."""

    config: FileSourceConfig

    def select(self, records: Sequence[Proposal], read: ReadKeys) -> list[Proposal]:
        wanted = [record for record in records if self.config.aspect in (None, record.aspect)]
        return self._backup().select(wanted, read)

    def left_out(self) -> LeftOut:
        left_out = self._backup().left_out()
        others = [f"aspects other than {self.config.aspect}"] if self.config.aspect else []
        return replace(left_out, descriptions=[*others, *left_out.descriptions])

    def _backup(self) -> Filtered:
        # Slow to import, and a run from a file does not need it.
        from metadata_assets.sources.datahub.config import DataHubConfig
        from metadata_assets.sources.datahub.rules import RecipeFilters

        return RecipeFilters(DataHubConfig.model_construct())
