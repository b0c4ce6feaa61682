"""How long a sensor waits before it asks again for a run that failed."""

from metadata_assets.core.elapsed import seconds_since
from metadata_assets.recipe.outline import Outline

MAX_PAUSE_SECONDS = 3600


def seconds_until_retry(outline: Outline, asked_at: float, retries: int) -> float:
    """The first retry is due at once, and each later one waits about twice as long."""
    interval = outline.orchestration.sensor_interval_seconds
    pause: int = min(interval * (2**retries - 1), MAX_PAUSE_SECONDS)
    return pause - seconds_since(asked_at)
