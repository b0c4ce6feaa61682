"""What a verification can find, as the report names it."""

from metadata_assets.core.model.compare import (
    DIFFERENT,
    FIELDS_DROPPED,
    MATCHED,
    MISSING,
    REWRITTEN,
)

REFUSED = "refused"
UNREADABLE = "unreadable"
EXTRA = "extra"
ONLY_ON_TARGET = "only_on_target"
SPARED = "spared"
EXPIRED = "expired"
CHANGED = "changed_meanwhile"
NOT_CHECKED = "not_checked"

MEANINGS = {
    MATCHED: "The target has the same value.",
    MISSING: "The target does not have it.",
    DIFFERENT: "The target has another value.",
    REFUSED: "The target refused it, and it waits as a dead letter.",
    UNREADABLE: "The source's own record cannot be parsed.",
    EXTRA: "An aspect that the target has and the source does not.",
    ONLY_ON_TARGET: "An entity that the target has and the source does not.",
    SPARED: "Only the target has it, and it is not this recipe's to delete.",
    FIELDS_DROPPED: "The target lacks fields, as a server with an older model does.",
    REWRITTEN: "It differs in a value that the server maintains itself.",
    EXPIRED: "A timeseries value that is older than the target keeps them.",
    CHANGED: "The source changed it during the verification.",
    NOT_CHECKED: "A timeseries value that cannot be read back.",
}
"""In the order in which they are shown."""

FAULTS = (MISSING, DIFFERENT, REFUSED, UNREADABLE)
"""These fail every verification."""
LEFTOVERS = (EXTRA, ONLY_ON_TARGET)
"""These fail an exact one."""
