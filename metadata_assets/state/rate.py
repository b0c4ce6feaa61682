"""One rate limit for all of a pipeline's runs and workers."""

import time

import sqlalchemy as sa

from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import rates


def reserve(store: StateStore, pipeline: str, seconds: float) -> float:
    """Books the target's next free `seconds`, and returns how long it is until they start."""
    with store.transaction() as connection:
        # The write locks the row, so the clock is read after every earlier booking.
        last = (
            store.insert(rates)
            .values(pipeline=pipeline, busy_until=0)
            .on_conflict_do_update(index_elements=["pipeline"], set_={"pipeline": pipeline})
            .returning(rates.c.busy_until, rates.c.booked_at)
        )
        busy_until, booked_at = connection.execute(last).one()
        # Machines disagree about the time, so those that share a store use its clock.
        clock = sa.select(sa.extract("epoch", sa.func.clock_timestamp()))
        now = float(connection.scalar(clock) or 0) if store.shared else time.time()
        # A booking that was made in the future is from a clock that was ahead.
        wait = max(0.0, float(busy_until) - now) if booked_at <= now else 0.0
        booking = rates.update().values(busy_until=now + wait + seconds, booked_at=now)
        connection.execute(booking.where(rates.c.pipeline == pipeline))
        return wait
