"""A generator in a child process. Its functions are at the top level, so that they pickle."""

import os
import signal
import subprocess
import sys
from functools import partial
from itertools import islice

import psutil
import pytest

from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.second_process import read_ahead
from tests.services.dagster_ui import wait_until

pytestmark = pytest.mark.slow


def own_id_for_ever(password=None):
    while True:
        yield [os.getpid()] * 100_000


def two_items_and(error):
    yield from (1, 2)
    raise error


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (TransientError("The database is away."), TransientError, "^The database is away.$"),
        (OSError("No space left"), PermanentError, "^OSError: No space left$"),
    ],
)
def test_an_error_comes_after_the_items_before_it(error, kind, message):
    items = read_ahead(partial(two_items_and, error), int)
    assert list(islice(items, 2)) == [1, 2]
    with pytest.raises(kind, match=message):
        next(items)


def test_a_killed_child_is_an_error_and_not_the_end_of_the_items():
    items = read_ahead(own_id_for_ever, list[int])
    os.kill(next(items)[0], signal.SIGKILL)
    with pytest.raises(TransientError, match="ended early, with code -9"):
        list(items)


def test_the_child_shows_no_argument_and_ends_with_the_iterator():
    items = read_ahead(partial(own_id_for_ever, "hunter2"), list[int])
    child = psutil.Process(next(items)[0])
    assert "hunter2" not in repr([child.cmdline(), child.environ()])
    items.close()
    assert not child.is_running()


def test_the_child_ends_in_silence_when_its_parent_is_killed():
    program = (
        "from tests.core.test_second_process import *\n"
        "items = read_ahead(own_id_for_ever, list[int])\n"
        "print(next(items)[0], flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        wait_until(lambda: has_ended(child), 30)
        assert parent.stderr.read() == b""


def test_the_import_path_may_hold_a_path_object(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    assert list(read_ahead(partial(range, 3), int)) == [0, 1, 2]
