"""Lets other processes see that a command is still going through a folder's pipelines."""

import uuid
from contextlib import ExitStack
from functools import cached_property

from metadata_assets.state.store import StateStore


class FolderRun(ExitStack):
    """Holds a lock from its first pipeline's run until the block ends."""

    @cached_property
    def lock_name(self) -> str:
        name = f"folder run {uuid.uuid4()}"
        self.enter_context(self.enter_context(StateStore()).lock(name).held(0))
        return name
