"""Which of the target's keys are left over: in the recipe's scope, and gone at the source."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from metadata_assets.core.chunks import by_size
from metadata_assets.core.model import server_made
from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import key_aspect
from metadata_assets.core.model.proposal import Key, Proposal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.delivery.limits import UNCOUNTED_TYPES
from metadata_assets.engine.verify.expected import Expected
from metadata_assets.engine.verify.mismatches import PAGE_BYTES
from metadata_assets.engine.verify.source_view import SourceView

ADDED_BY_SERVER = "added_by_server"
OUT_OF_SCOPE = "out_of_scope"
EXPECTED = "expected"
"""The target's aspects that the source gives, and that count toward the limit on deletions."""
UNCOUNTED = "uncounted"

_RENAMED = "a custom transformer renames entities of its type, so the source cannot be asked for it"


@dataclass
class Leftover:
    """An entity of the target with aspects that the source does not give it."""

    urn: str
    aspects: set[str]
    is_entity: bool
    """The source lacks the entity too."""
    sources: list[str] = field(default_factory=list)
    """The source's URNs that it may have been copied from."""
    kept: str | None = None
    """Why a repair must not delete it, if so."""

    @property
    def key_aspect(self) -> str:
        return key_aspect(urns.entity_type(self.urn))

    def source_entities(self) -> list[Key]:
        return [(source, self.key_aspect) for source in self.sources]

    def source_keys(self) -> list[Key]:
        return [(source, aspect) for source in self.sources for aspect in self.aspects]


@dataclass(frozen=True)
class Scope:
    """Sorts the target's unexpected keys into leftovers, the server's own, and those left out."""

    source: SourceView
    target: AspectReader
    expected: Expected
    has_transformers: bool

    def leftovers(self, sizes: Mapping[Key, int], counts: Counter[str]) -> list[Leftover]:
        """Finds the leftovers among keys that the target just had. `counts` gets the other keys.

        The source is asked last, so what was created on both sides meanwhile is no leftover.
        """
        unknown = self.expected.unknown(sizes.keys())
        known = Counter(urn for urn, _ in sizes.keys() - unknown)
        lasting = (urn for urn in known if urns.entity_type(urn) not in UNCOUNTED_TYPES)
        counted = sum(known[urn] for urn in self.expected.not_soft_deleted(lasting))
        counts.update({EXPECTED: counted, UNCOUNTED: known.total() - counted})
        by_entity = defaultdict(set)
        for urn, aspect in unknown:
            by_entity[urn].add(aspect)
        absent = self.expected.unknown_entities(by_entity)
        found = [Leftover(urn, aspects, urn in absent) for urn, aspects in by_entity.items()]
        self._remove_server_made(found)
        counts[ADDED_BY_SERVER] += len(unknown) - _total(found)

        traceable = []
        for leftover in filter(lambda it: it.aspects, found):
            if leftover.is_entity and urns.entity_type(leftover.urn) in self.expected.renamed_types:
                leftover.kept = _RENAMED
            else:
                leftover.sources = self.expected.sources_of(leftover.urn)
                traceable.append(leftover)
        before = _total(traceable)
        for group in _with_distinct_sources(traceable):
            self._remove_unwritable(group, sizes)
        counts[OUT_OF_SCOPE] += before - _total(traceable)
        if self.source.by_key:
            self._remove_those_at_source([it for it in traceable if it.aspects], counts)
        return [leftover for leftover in found if leftover.aspects]

    def _remove_server_made(self, found: Sequence[Leftover]) -> None:
        self._remove_propagated(found)
        # The default of this aspect names a platform and never an instance.
        asked = [it for it in found if "dataPlatformInstance" in it.aspects and not it.is_entity]
        stored = self.target.read([Proposal(it.urn, "dataPlatformInstance") for it in asked])
        with_instance = {record.urn for record in stored if b'"instance"' in record.value}
        derived = self._derived_entities([it for it in found if it.is_entity])
        for leftover in found:
            if leftover.is_entity:
                if leftover.urn in derived or server_made.is_built_in(leftover.urn):
                    leftover.aspects = set()
            elif self.target.is_server:
                added = server_made.added_aspects(leftover.urn, leftover.aspects)
                sent = {"dataPlatformInstance"} if leftover.urn in with_instance else set()
                leftover.aspects -= added - sent
            else:
                leftover.aspects.discard(leftover.key_aspect)

    def _remove_propagated(self, found: Sequence[Leftover]) -> None:
        """Passes over documentation that the server spread, and columns that it made for that."""
        documented = {it.urn: it for it in found if "documentation" in it.aspects}
        asked = [Proposal(urn, "documentation") for urn in documented if self.target.is_server]
        for stored in filter(server_made.is_propagated, self.target.read(asked)):
            leftover = documented[stored.urn]
            others = leftover.aspects - {stored.aspect}
            if not leftover.is_entity:
                leftover.aspects = others
            elif others == server_made.added_aspects(leftover.urn, others):
                leftover.aspects = set()

    def _derived_entities(self, found: Sequence[Leftover]) -> set[str]:
        """Finds the version sets and schema fields that a server made for the source's entities."""
        bare = [it for it in found if it.aspects == server_made.added_aspects(it.urn, it.aspects)]
        sets = [Proposal(it.urn, "versionSetProperties") for it in bare]
        made_for = {
            record.urn: (latest, "versionProperties")
            for record in self.target.read([it for it in sets if it.entity_type == "versionSet"])
            if not record.syntax_error()
            for latest in pluck(record.json(), "latest")
        }
        for leftover in bare:
            if "schemaFieldAliases" in leftover.aspects and not urns.problem(leftover.urn):
                made_for[leftover.urn] = (urns.parts(leftover.urn)[0], "schemaMetadata")
        gone = set(self.expected.unknown(made_for.values()))
        return {urn for urn, key in made_for.items() if key not in gone}

    def _remove_unwritable(self, found: Sequence[Leftover], sizes: Mapping[Key, int]) -> None:
        """Leaves the aspects that the recipe would write if the source had them."""
        on_target = {source: it.urn for it in found for source in it.sources}

        def read(keys: Sequence[Key]) -> list[Proposal]:
            """Reads the target's values in place of the source's, under the source's URNs."""
            asked = {(on_target[urn], aspect) for urn, aspect in keys}
            stored = {it.key: it for it in self.target.read([Proposal(*key) for key in asked])}
            return [
                replace(stored[on_target[urn], aspect], urn=urn)
                for urn, aspect in keys
                if (on_target[urn], aspect) in stored
            ]

        candidates = [Proposal(*key) for leftover in found for key in leftover.source_keys()]
        admitted = [record.key for record in self.source.filters.select(candidates, read)]
        writable = {(on_target[urn], aspect) for urn, aspect in admitted}
        if self.has_transformers:  # One may drop such records, so they are tried on these values.
            parts = by_size(admitted, lambda key: sizes[on_target[key[0]], key[1]], PAGE_BYTES)
            made = {it.key for part in parts for it in self.source.transformed(read(part))}
            # The size 0 marks a key aspect that the catalog implies, with no value to try.
            writable = {key for key in writable if key in made or not sizes[key]}
        admitted_sources = {urn for urn, _ in admitted}
        for leftover in found:
            others = {name for name in leftover.aspects if (leftover.urn, name) not in writable}
            leftover.aspects -= others
            leftover.sources.sort(key=lambda source: source not in admitted_sources)
            if not leftover.is_entity:
                continue
            added = server_made.added_aspects(leftover.urn, others | leftover.aspects)
            if leftover.key_aspect in others:  # The entity itself is not the recipe's to delete.
                leftover.is_entity = False
                leftover.aspects -= added
            elif others := others - added:
                leftover.kept = f"it has {', '.join(sorted(others))}, which the recipe leaves out"

    def _remove_those_at_source(self, found: Sequence[Leftover], counts: Counter[str]) -> None:
        """Leaves the aspects that the source says are deleted, and that no transformer makes."""
        # The key aspect tells whether the entity exists, and whether a filter now leaves it out.
        entities = [key for leftover in found for key in leftover.source_entities()]
        aspects = [key for leftover in found for key in leftover.source_keys()]
        keys = dict.fromkeys([*entities, *aspects])
        deleted, filtered_out, made = set[Key](), set[Key](), set[Key]()
        for lookup in self.source.look_up(keys):
            deleted.update(lookup.deleted)
            filtered_out.update(lookup.filtered_out)
            made.update(record.key for record in self.source.transformed(lookup.records))
        # A key aspect that the recipe excludes by name says nothing of its entity's other aspects.
        wanted = self.source.filters.select([Proposal(*key) for key in entities], lambda keys: ())
        filtered_out -= set(entities) - {record.key for record in wanted}
        for leftover in found:
            own = [*leftover.source_keys(), *leftover.source_entities()]
            if not filtered_out.isdisjoint(own):
                counts[OUT_OF_SCOPE] += len(leftover.aspects)
                leftover.aspects = set()
            elif leftover.is_entity and not deleted.issuperset(own):
                leftover.aspects = set()  # The source has it: new, or under a URN that is left out.
            leftover.aspects = {
                aspect
                for aspect in leftover.aspects
                if (leftover.urn, aspect) not in made
                and all((source, aspect) in deleted for source in leftover.sources)
            }


def _with_distinct_sources(found: Sequence[Leftover]) -> Iterator[list[Leftover]]:
    """Makes groups in which no two share a source, as a custom transformer's entities may."""
    while found:
        group, rest, taken = list[Leftover](), list[Leftover](), set[str]()
        for leftover in found:
            (group if taken.isdisjoint(leftover.sources) else rest).append(leftover)
            taken.update(leftover.sources)
        yield group
        found = rest


def _total(found: Sequence[Leftover]) -> int:
    return sum(len(leftover.aspects) for leftover in found)
