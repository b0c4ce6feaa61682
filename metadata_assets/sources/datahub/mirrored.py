"""A mirror's source, as a comparison reads it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import rules, unannounced
from metadata_assets.sources.datahub.by_key import open_source
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.offsets import Bookmark
from metadata_assets.sources.datahub.resolver import ChangeResolver

TABLE_SECONDS, API_SECONDS = 3600, 86_400


@dataclass(frozen=True)
class MirroredSource:
    """The source's table, or else its API, which has no digests and so is read whole."""

    config: DataHubConfig
    context: SourceContext

    @property
    def seconds_between_comparisons(self) -> float:
        if not self.config.database_connection:
            return API_SECONDS
        return TABLE_SECONDS if self.config.follows_log else 0

    @property
    def misses_new_keys(self) -> bool:
        return self.config.follows_log and not self.config.database_connection

    def digests(self) -> Iterator[list[tuple[Key, int]]]:
        with open_source(self.config, self.context) as source:
            assert source
            # Whether an entity is soft-deleted would take a read, which `current` makes anyway.
            config = self.config.model_copy(update={"include_soft_deleted_entities": True})
            filters = rules.Filters(config, source.current)
            for page in source.digests():
                skips = filters.reasons_to_skip([Proposal(*key) for key, _ in page])
                yield [row for row, skip in zip(page, skips, strict=True) if not skip]

    def current(self, keys: Sequence[Key]) -> Iterator[Batch]:
        return self._as_if_announced(keys, "UPSERT")

    def anew(self, keys: Sequence[Key]) -> Iterator[Batch]:
        with open_source(self.config, self.context) as source:
            assert source
            unannounced.note_deleted(self.context.notes, source.created({urn for urn, _ in keys}))
        return self._as_if_announced(keys, "DELETE")

    def _as_if_announced(self, keys: Sequence[Key], change_type: str) -> Iterator[Batch]:
        with open_source(self.config, self.context) as source:
            assert source
            resolver = ChangeResolver(self.config, self.context, source)
            for part in chunks(keys):
                yield from resolver.batches([Proposal(*it, change_type=change_type) for it in part])

    def stored(self, keys: Sequence[Key]) -> Iterator[Proposal]:
        with open_source(self.config, self.context) as source:
            assert source
            yield from source.current(keys)

    def without_losses(self, position: Json | None) -> Json | None:
        bookmark = Bookmark.read(position)
        if not (bookmark and bookmark.losses):
            return None
        return replace(bookmark, losses=(), lost=0).position()
