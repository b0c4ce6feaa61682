"""The environment, such as `dev` or `prod`, whose variables and state a process uses."""

import os
import re

from metadata_assets.core.errors import UsageError

VARIABLE = "METADATA_ASSETS_ENV"


def name() -> str | None:
    """The name goes into those of files and of a schema, so it is kept plain."""
    chosen = os.environ.get(VARIABLE, "").strip()
    if chosen and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", chosen):
        raise UsageError(
            f"`{chosen}` cannot name an environment. Use up to 40 small letters, digits, - and _."
        )
    return chosen or None


def own(word: str) -> str:
    """Gives the name that a file or a lock has in this environment."""
    return f"{word}.{chosen}" if (chosen := name()) else word
