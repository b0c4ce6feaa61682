"""`state move`: carries a pipeline's state to the addresses that its recipe names now."""

import re
from collections.abc import Collection, Sequence

import msgspec

from metadata_assets.core.errors import UsageError
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import left_behind
from metadata_assets.state.addresses import Addresses, StoredRoute
from metadata_assets.state.notes import LAST_PROOF


def move(run: RunContext, named: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Returns each old address with its new one. `named` chooses among several old ones."""
    run.hold_pipeline()
    pipeline, addresses = run.pipeline, Addresses(run.state.store, run.pipeline.name)
    if not pipeline.target.sink.resumable:
        raise UsageError(f"The sink {pipeline.target.type} keeps no state, so none can move there.")
    with run.state.atomically():
        routes, targets = left_behind.old_routes(run), left_behind.old_targets(run)
        losses = left_behind.losses(run)
        firsts = {route.target for route in routes} | targets
        firsts -= {place for first in firsts for place in _forwarded(first, targets)}
        if not firsts:
            raise UsageError(f"{pipeline.name} has no state under another address.")
        if unknown := set(named) - firsts - {_source(route) for route in routes}:
            known = _listed({*firsts, *map(_source, routes)})
            raise UsageError(f"--from: there is no state of {min(unknown)}. There is of:{known}")
        old = _one_of(firsts, named, {loss.target for loss in losses})
        moved, urgent = dict[str, str](), {loss.subject for loss in losses}
        for stream in run.all_streams:
            new = pipeline.route(stream)
            found = {
                _source(it): it for it in routes if (it.stream, it.target) == (new.stream, old)
            }
            # A killed first run may have left pending records and no checkpoint.
            digest = new._replace(target=old).digest
            if found:
                at_stake = {name for name, route in found.items() if route.digest in urgent}
                route = found[_one_of(found, named, at_stake)]
                digest = route.digest
                moved[route.source or new.source] = new.source
            addresses.move_route(digest, new)
        first = pipeline.route(pipeline.streams[0]).source
        for source in {first, *(before for before, now in moved.items() if now == first)}:
            addresses.move_scope(pipeline.scope_of(source, _address(old)), pipeline.scope)
        places = zip([old, *_forwarded(old, targets)], pipeline.target.places, strict=False)
        for before, place in places:
            addresses.move_target(before, place.identity)
            moved[before] = place.identity
        # A proof names its server without the sink's type.
        servers = {old.partition(" ")[2]: new.partition(" ")[2] for old, new in moved.items()}
        if (proof := run.state.notes.read(LAST_PROOF)) and proof.target in servers:
            proof = msgspec.structs.replace(proof, target=servers[proof.target])
            run.state.notes.write(LAST_PROOF, proof)
    return [(before, now) for before, now in moved.items() if before != now]


def _address(target: str) -> str:
    return re.sub(r"#[\w-]+(?= and |$)", "", target)


def _source(route: StoredRoute) -> str:
    return route.source or f"route {route.digest}"


def _forwarded(target: str, others: Collection[str]) -> list[str]:
    """Finds the places that a target forwards to, in order. Its name ends with each of theirs."""
    found = [other for other in others if target.endswith(f" and {other.partition(' ')[2]}")]
    return sorted(found, key=len, reverse=True)


def _one_of(old: Collection[str], named: Sequence[str], at_stake: set[str]) -> str:
    """Unless one is named, that is the address whose state keeps the pipeline from running."""
    chosen = {*old} & {*named} or {*old} & at_stake or {*old}
    if len(chosen) > 1:
        raise UsageError(f"There is state of several addresses. Name one in --from:{_listed(old)}")
    return chosen.pop()


def _listed(addresses: Collection[str]) -> str:
    return "".join(f"\n  {address}" for address in sorted(addresses))
