"""One rate limit for all of a pipeline's runs and workers."""

import time

import sqlalchemy as sa

from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import rates

_OVERLAP_SECONDS = 1
"""Another process may book this long after we read the clock. Past that, its clock was ahead."""


def reserve(store: StateStore, pipeline: str, seconds: float) -> float:
    """Books the target's next free `seconds`, and returns how long it is until they start."""
    with store.transaction() as connection:
        # Machines disagree about the time, so those that share a store use its clock.
        clock = sa.select(sa.extract("epoch", sa.func.clock_timestamp()))
        now = float(connection.scalar(clock) or 0) if store.shared else time.time()
        booked = (rates.c.busy_until > now) & (rates.c.booked_at <= now + _OVERLAP_SECONDS)
        start = sa.case((booked, rates.c.busy_until), else_=now)
        booking = (
            store.insert(rates)
            .values(pipeline=pipeline, busy_until=now + seconds, booked_at=now)
            .on_conflict_do_update(
                index_elements=["pipeline"], set_={"busy_until": start + seconds, "booked_at": now}
            )
            .returning(rates.c.busy_until)
        )
        return float(connection.execute(booking).scalar_one()) - seconds - now
