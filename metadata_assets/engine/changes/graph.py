"""A target's lineage as it stood before a run, for the walk that finds what a change reaches.

The target's index only says where to look. The links come from the aspects that state them, with
the run's earlier values in the place of what it has overwritten.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from metadata_assets.catalog import derive, names
from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import lineage
from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.impact import Description
from metadata_assets.core.model.lineage import Link
from metadata_assets.core.model.proposal import Key
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.values import first, pluck
from metadata_assets.engine.changes.wording import parsed
from metadata_assets.engine.delivery.neighbours import MAX_NEIGHBOURS
from metadata_assets.state.changes import KeptChanges

_MAX_LOST_LINKS = 100_000
_TITLE_ASPECTS = {
    "corpuser": ("corpUserEditableInfo", "corpUserInfo"),
    "dataset": (),  # The name in its URN has the database too.
}


class TargetGraph:
    """An `impact.Graph` over any reader. It reads each value once, for all walks."""

    def __init__(
        self,
        reader: AspectReader,
        kept: KeptChanges | None,
        former_neighbours: Mapping[str, Collection[str]],
        deadline: float,
    ) -> None:
        """`kept` has the changes that were made. `deadline` is on the monotonic clock."""
        self._reader, self._kept, self._deadline = reader, kept, deadline
        self._values, self._links = dict[Key, Any](), dict[str, list[Link]]()
        self._hints = defaultdict[str, set[str]](set)
        """By entity, those that may state a link from it which the index does not show."""
        self.is_partial = False
        """Whether there were more links than were read."""
        for urn, neighbours in former_neighbours.items():
            self._hints[urn].update(neighbours)
        self._hint_at_lost_links()

    def _hint_at_lost_links(self) -> None:
        count = 0
        for change in self._kept.overwritten(lineage.ASPECTS) if self._kept else ():
            before, after = (
                {link.upstream for link in lineage.links(*change.key, parsed(value))}
                for value in (change.before, change.after)
            )
            for upstream in before - after:
                self._hints[upstream].add(change.urn)
            if (count := count + len(before - after)) > _MAX_LOST_LINKS or self.is_late:
                self.is_partial = True
                return

    @property
    def is_late(self) -> bool:
        """Whether the time is over, so that the index is no longer asked."""
        return time.monotonic() >= self._deadline

    def expect(self, places: Collection[tuple[str, str | None]]) -> None:
        """Reads ahead for walks from these entities and columns.

        A server files a link that names only columns under the column.
        """
        for urn, column in places if self._reader.is_server else ():
            if column:
                self._hints[urn] |= self._neighbours([urns.schema_field(urn, column)])
                self._links.pop(urn, None)
        self._read_links({urn for urn, _ in places})

    def links_from(self, urns: Collection[str]) -> Iterator[Link]:
        for part in chunks(sorted(urns), 10 if self._reader.is_server else MAX_NEIGHBOURS):
            self._read_links(set(part))
            yield from (link for urn in part for link in self._links[urn])

    def _read_links(self, asked: set[str]) -> None:
        if not (unread := asked - self._links.keys()):
            return
        near = unread.union(self._neighbours(unread), *(self._hints[urn] for urn in unread))
        values = self._read(
            near, lambda urn: (*lineage.ASPECTS_OF.get(urns.entity_type(urn), ()), "status")
        )
        stated = (link for key, value in values.items() for link in lineage.links(*key, value))
        found = [link for link in stated if link.upstream in unread or link.via in unread]
        ends = {end for link in found for end in (link.downstream, link.via) if end}
        hidden = self._hidden(ends)
        self._links |= {urn: [] for urn in unread}
        for link in found:
            if link.downstream not in hidden and link.via not in hidden:
                for urn in {link.upstream, link.via or link.upstream} & unread:
                    self._links[urn].append(link)

    def _neighbours(self, asked: Collection[str]) -> set[str]:
        found = set[str]()
        for part in chunks(asked, 1 if self._reader.is_server else len(asked)):
            if self.is_late:
                break
            neighbours = self._reader.lineage_neighbours(part, MAX_NEIGHBOURS * len(part))
            self.is_partial |= len(neighbours) >= MAX_NEIGHBOURS * len(part)
            found.update(neighbours)
        return found

    def _hidden(self, asked: Iterable[str]) -> set[str]:
        statuses = self._read(asked, lambda _: ["status"]).items()
        return {urn for (urn, _), status in statuses if first(status, "removed", wanted=bool)}

    def case_sensitive(self, urns: Collection[str]) -> set[str]:
        schemas = self._read(urns, lambda _: ["schemaMetadata"]).items()
        return {urn for (urn, _), schema in schemas if lineage.is_case_sensitive(schema)}

    def describe(self, urns: Collection[str]) -> dict[str, Description]:
        values = self._read(urns, lambda _: ["ownership", "siblings"])
        siblings = {urn: pluck(values.get((urn, "siblings")), "siblings") for urn in urns}
        others = {it for some in siblings.values() for it in some}
        values |= self._read(others - self._hidden(others), lambda _: ["ownership"])
        owners = {
            urn: {
                owner
                for holder in (urn, *siblings[urn])
                for owner in pluck(values.get((holder, "ownership")), "owners.owner")
            }
            for urn in urns
        }
        titles = self.titles({*urns}.union(*owners.values()))
        return {
            urn: Description(titles[urn], tuple(sorted(titles[it] for it in owners[urn])))
            for urn in urns
        }

    def titles(self, asked: Collection[str]) -> dict[str, str]:
        """Names each entity, by its URN where it has no title or the token may not read it."""
        found = dict[str, str]()
        for kind in set(map(urns.entity_type, asked)):
            of_kind = [urn for urn in asked if urns.entity_type(urn) == kind]
            with suppress(PermanentError):
                for (urn, aspect), value in self._read(of_kind, _title_aspects).items():
                    facts = derive.facts(urn, aspect, value) if isinstance(value, dict) else ()
                    if title := next((it.value for it in facts if it.kind == "name"), None):
                        found.setdefault(urn, title)
        return {urn: found.get(urn) or names.describe(urn).name for urn in asked}

    def _read(
        self, asked: Iterable[str], aspects: Callable[[str], Iterable[str]]
    ) -> dict[Key, Any]:
        """Gives the values that were there before the run."""
        keys = [(urn, aspect) for urn in sorted(asked) for aspect in aspects(urn)]
        unread = [key for key in keys if key not in self._values]
        for part in chunks(unread, self._reader.batch_records):
            values = self._kept.first_values(part) if self._kept else {}
            if current := [key for key in part if key not in values]:
                values |= {it.key: it.value for it in self._reader.current(current)}
            self._values |= {key: (raw := values.get(key)) and parsed(raw) for key in part}
        return {key: self._values[key] for key in keys if self._values[key]}


def _title_aspects(urn: str) -> tuple[str, ...]:
    kind = urns.entity_type(urn)
    return _TITLE_ASPECTS.get(kind, (f"{kind}Info", f"{kind}Properties"))
