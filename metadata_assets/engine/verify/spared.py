"""What only the target has, and is still neither a repair's to delete nor a fault in a proof."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.delivery.lockout import is_about_access
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.scope import Leftover
from metadata_assets.state.inventory import Mark

OWN_ACCESS = "The token's own access depends on it."
NEEDS_FORCE = "A user, group or policy that only the target has is deleted only with `--force`."
OF_ANOTHER = "Another pipeline has written it."


class Spared(NamedTuple):
    urn: str
    aspect: str
    """Empty for a whole entity."""
    reason: str


def set_aside(audit: Audit, found: Sequence[Leftover]) -> tuple[list[Leftover], list[Spared]]:
    """Splits leftovers into what remains of them, and what is spared."""
    run, remaining, spared = audit.run, list[Leftover](), list[Spared]()
    inventory = run.state.inventory(run.pipeline.target.identity)
    theirs = inventory.written_by_others(it.urn for it in found)
    ours = inventory.of_entities(list(theirs))
    absent = audit.expected.unknown_entities(it.urn for it in found)
    for leftover in found:
        urn, rest = leftover.urn, set[str]()
        if urn in absent and _threatens(audit, urn, leftover.key_aspect):
            spared.append(Spared(urn, "", OWN_ACCESS))
        elif urn in absent and is_about_access(urn) and not run.force:
            spared.append(Spared(urn, "", NEEDS_FORCE))
        elif urn in absent and theirs[urn]:
            # The entity is the other's now, with all that people have added to it.
            spared.append(Spared(urn, "", OF_ANOTHER))
            written = {name for name, entry in ours[urn].items() if entry.mark != Mark.DELETED}
            if not leftover.kept:
                rest = (leftover.aspects & written) - theirs[urn] - {leftover.key_aspect}
        else:
            spared += (aspects := list(_spared_aspects(audit, leftover, theirs[urn])))
            rest = leftover.aspects - {it.aspect for it in aspects}
        if rest == leftover.aspects and not theirs[urn]:
            remaining.append(leftover)
        elif rest:
            remaining.append(replace(leftover, aspects=rest, is_entity=False))
    return remaining, spared


def _spared_aspects(audit: Audit, leftover: Leftover, theirs: set[str]) -> Iterator[Spared]:
    for aspect in sorted(leftover.aspects):
        if aspect in theirs:
            yield Spared(leftover.urn, aspect, OF_ANOTHER)
        elif _threatens(audit, leftover.urn, aspect):
            yield Spared(leftover.urn, aspect, OWN_ACCESS)


def _threatens(audit: Audit, urn: str, aspect: str) -> bool:
    return audit.lockout.threatens(Proposal(urn, aspect, change_type="DELETE"))
