"""The errors we raise on purpose, sorted by what the caller should do about them."""

from metadata_assets.core.redaction import redact


class Error(Exception):
    """An error whose message tells the user the cause, the place and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class TransientError(Error):
    """Trying again later may work: an outage, a time-out, a lock held elsewhere."""


class ServerFault(TransientError):
    """A read was answered with a 500. The cause may be an outage, or one stored value."""


class PermanentError(Error):
    """Trying again will not help until someone changes something."""


class UsageError(PermanentError):
    """The recipe or the command is wrong, and nothing was sent."""


def describe(error: BaseException) -> str:
    """Describes any exception in text that is safe to show and to store."""
    if isinstance(error, Error):
        return str(error)
    return redact(f"{type(error).__name__}: {error}")
