"""Which release of DataHub a server is, and the oldest that we support."""

import re

OLDEST = (0, 15)
_FIRST_OPEN_SOURCE = (0, 6)


def parsed(version: str) -> tuple[int, ...]:
    """Returns the major and minor version. An unknown one is empty, and sorts first.

    DataHub Cloud's 0.3 is unknown too, since it counts in a series of its own.
    """
    named = re.match(r"v?(\d+)\.(\d+)", version)
    release = tuple(map(int, named.groups())) if named else ()
    return release if release >= _FIRST_OPEN_SOURCE else ()


def too_old(version: str, purpose: str) -> str | None:
    """Explains a failed request by the server's release, if that is older than we support."""
    if not () < parsed(version) < OLDEST:
        return None
    return f"The server is DataHub {version}. {purpose} takes {OLDEST[0]}.{OLDEST[1]} or later."
