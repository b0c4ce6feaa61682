"""Keeps a pipeline's inventory true to what an undo leaves on the target."""

from collections.abc import Sequence
from contextlib import suppress

from metadata_assets.core.model.elements import EDITABLE, elements_of
from metadata_assets.core.model.proposal import Key, Proposal, is_removed
from metadata_assets.engine.delivery import ownership
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.state.changes import AspectChange
from metadata_assets.state.inventory import Entry, Inventory, Mark, Supplied


def enter(
    pipeline: Pipeline,
    inventory: Inventory,
    page: Sequence[Sequence[AspectChange]],
    records: Sequence[Proposal],
    *,
    of_plain_run: bool,
) -> None:
    """Notes what `records` take back of these changes. A repair also removes what is not ours,
    so only what a plain run removed becomes ours again."""
    # A later soft deletion would create these again.
    inventory.forget_entities(record.urn for record in records if record.deletes_entity)
    if not ownership.keeps_inventory(pipeline):
        return
    inventory.forget(record.key for record in records if record.change_type == "DELETE")
    steps = dict[Key, list[AspectChange]]()
    for change in (change for changes in page for change in changes):
        steps.setdefault(change.key, []).append(change)
    retracts = of_plain_run and ownership.is_scan(pipeline)
    retracts &= not ownership.states_deletions(pipeline)
    entries, live = inventory.of_entities(record.urn for record in records), list[Entry]()
    for record in records:
        if record.change_type == "DELETE" or is_removed(record):
            continue
        entry = entries[record.urn].get(record.aspect)
        if entry and entry.mark == Mark.SOFT_DELETED:
            live.append(entry._replace(mark=Mark.LIVE))
        elif retracts and (not entry or entry.mark == Mark.DELETED):
            live.append(Entry(*record.key))
    inventory.put(live)
    supplied, _ = inventory.supplied({it.urn for it in records if it.aspect in EDITABLE})
    earlier = dict[Key, Supplied]()
    for key in supplied.keys() & steps.keys():
        with suppress(ValueError):
            earlier[key] = _supplied_before(steps[key], supplied[key])
    inventory.put_supplied(earlier)


def _supplied_before(steps: Sequence[AspectChange], supplied: Supplied) -> Supplied:
    """A merge removes only our own elements, so those are ours again.

    A write is known to have been merged if what it added is recorded as ours. What any other write
    removed may be a person's, and counts as that.
    """
    for step in reversed(steps):
        before, after = (elements_of(step.aspect, it).keys() for it in (step.before, step.after))
        added = after - before
        was_merged = step is steps[-1] and bool(added) and all(map(supplied.get, added))
        supplied = {name: it for name, it in supplied.items() if name not in added}
        supplied |= dict.fromkeys(before - after if was_merged else (), True)
    return supplied
