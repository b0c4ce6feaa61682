"""State that a pipeline made under another address of its source or its target."""

from dataclasses import dataclass
from pathlib import Path

from metadata_assets.core.errors import UsageError
from metadata_assets.engine.context import RunContext
from metadata_assets.state.addresses import Addresses, StoredRoute
from metadata_assets.state.inventory import WAITING
from metadata_assets.state.notes import CLAIM, Note

GIVEN_UP = Note("addresses given up", list[str])
"""The digests of the routes, and the targets, whose state `state reset` has let go."""


@dataclass(frozen=True)
class Loss:
    """Something under an old address that starting afresh would not bring back."""

    subject: str
    """A route's digest, or a target."""
    target: str
    words: str


def old_routes(run: RunContext) -> list[StoredRoute]:
    """Lists the routes that the recipe's streams had under other addresses."""
    now = {stream.name: run.pipeline.route(stream).digest for stream in run.all_streams}
    return [
        route
        for route in Addresses(run.state.store, run.pipeline.name).routes()
        if now.get(route.stream, route.digest) != route.digest
        and not _is_another_recipes(run, route.digest)
        and (route.target in _places(run) or not _is_another_recipes(run, route.target))
    ]


def old_targets(run: RunContext) -> set[str]:
    """Lists the other targets that have an inventory, or changes to undo."""
    addresses = Addresses(run.state.store, run.pipeline.name)
    theirs = {it.target for it in addresses.routes() if _is_another_recipes(run, it.digest)}
    others = addresses.targets() - _places(run) - theirs
    return {target for target in others if not _is_another_recipes(run, target)}


def losses(run: RunContext) -> list[Loss]:
    """Lists what would be left behind, and has not been given up."""
    logs, found = {it.name for it in run.pipeline.streams if it.is_change_log}, list[Loss]()
    for route in old_routes(run):
        way = f"from {route.source} to {route.target}" if route.source else f"for {route.target}"
        if route.dead_letters:
            words = f"Dead letters: {route.dead_letters:,}, {way}"
            found.append(Loss(route.digest, route.target, words))
        if route.source and route.stream in logs:
            found.append(Loss(route.digest, route.target, f"A place in the change log, {way}"))
    for target in sorted(old_targets(run)):
        if count := run.state.inventory(target).count(*WAITING):
            found.append(Loss(target, target, f"Held removals: {count:,}, for {target}"))
    given_up = run.state.notes.read(GIVEN_UP) or ()
    return [loss for loss in found if loss.subject not in given_up]


def refuse_to_leave_state(run: RunContext) -> None:
    if not run.pipeline.target.sink.resumable:
        return
    if found := losses(run):
        listed = "".join(f"  {loss.words}\n" for loss in found)
        raise UsageError(
            f"{run.pipeline.path} names another source or target than before, and would leave "
            f"this behind:\n{listed}If these are the same systems at a new address, run "
            "`metadata-assets state move`. To start afresh, run `metadata-assets state reset`."
        )
    # What is used again may come to hold something new.
    in_use = {run.pipeline.route(stream).digest for stream in run.all_streams} | _places(run)
    if in_use & (given_up := set(run.state.notes.read(GIVEN_UP) or ())):
        run.state.notes.write(GIVEN_UP, sorted(given_up - in_use))


def give_up(run: RunContext) -> list[Loss]:
    """Lets runs go on without what is under old addresses. It stays in the store."""
    if found := losses(run):
        earlier = run.state.notes.read(GIVEN_UP) or ()
        run.state.notes.write(GIVEN_UP, sorted({*earlier, *(loss.subject for loss in found)}))
    return found


def _places(run: RunContext) -> set[str]:
    return {place.identity for place in run.pipeline.target.places}


def _is_another_recipes(run: RunContext, subject: str) -> bool:
    """Two files may be one pipeline by name, each with a target of its own."""
    claim = run.state.notes.read(CLAIM.of(subject))
    return bool(claim and claim.path != str(run.pipeline.path) and Path(claim.path).exists())
