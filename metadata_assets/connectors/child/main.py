"""Does the task that the parent names."""

import importlib
import importlib.util
import logging
import sys

from .parent import Parent


def main(scratch: str) -> None:
    parent = Parent(scratch)
    task, request = parent.receive()
    if not importlib.util.find_spec("datahub"):
        parent.fail("usage", f"acryl-datahub is not installed for {sys.executable}.")
    sys.path.append("")  # A team's own modules may be in the working directory.
    from . import errors, guard

    try:
        if request["write_refusal"]:
            guard.refuse_writes(lambda: parent.fail("permanent", request["write_refusal"]))
        importlib.import_module(f".{task}", __package__).run(parent, request)
    except BaseException as error:  # Also `sys.exit`.
        logging.getLogger("datahub").debug("The connector failed.", exc_info=True)
        parent.fail(errors.class_of(error), errors.describe(error))
    parent.wait_to_be_ended()
