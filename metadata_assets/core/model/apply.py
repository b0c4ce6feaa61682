"""Applies a record to an aspect's value, as a DataHub server does."""

from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.proposal import Proposal


def apply(
    record: Proposal, before: bytes | None, *, entity_exists: bool = False, now: int | None = 0
) -> bytes | None:
    """Returns the value that the record leaves, or raises ValueError where a server refuses it.

    None stands for an absent aspect. `now` is the time of the stamps that a patch makes a server
    add: by default they are `patch.SERVER_STAMP`, and None takes the clock.
    """
    if record.change_type == "DELETE":
        return None
    if is_dropped(record, aspect_exists=before is not None, entity_exists=entity_exists):
        return before
    if record.change_type != "PATCH":
        return record.value
    try:
        value = None if before is None else aspects.loads(before)
        return aspects.dumps(patch.apply(record.aspect, value, record.json(), now))
    except ValueError as error:
        error.args = (f"The patch cannot be applied: {error}.",)
        raise


def is_dropped(record: Proposal, *, aspect_exists: bool, entity_exists: bool) -> bool:
    """Tells whether the record creates what exists, and has the header that allows for that.

    Without the header, this raises ValueError.
    """
    conflicts = {"CREATE": aspect_exists, "CREATE_ENTITY": aspect_exists or entity_exists}
    if not conflicts.get(record.change_type):
        return False
    if ("if-none-match", "*") in ((k.lower(), v) for k, v in (record.headers or {}).items()):
        return True
    raise ValueError(f"{record.change_type} is refused, since it already exists.")
