"""A source that keeps changing, a target, and the ways to run a copy between them."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import sqlalchemy as sa

from benchmarks.measure import own_home
from tests.services import topics as events
from tests.services.dagster_ui import UNFINISHED, dagster_ui
from tests.services.gms import GMS
from tests.services.kafka import kafka_broker
from tests.services.mysql import mysql_server
from tests.services.process import scratch
from tests.support.pipeline import COMMAND, rest, source, write_recipe
from tests.support.table import START, AspectTable, dataset, label, now, status

TIMEOUT_SECONDS = 3
WAYS = ("default", "async", "kafka")
_HOT_KEYS = 200
_UNCHANGED_KEYS = 20
_ROWS, _EVENTS = 1500, 700


class World:
    def __init__(self, way, folder, mysql, kafka, gms):
        self.way = way
        self.folder, self.mysql, self.kafka, self.gms = folder, mysql, kafka, gms
        self.table = AspectTable(mysql.create_database())
        self.reader = self.table.database.reader()
        self.topic = events.Topic(kafka, gms.registry, partitions=3)
        self.oauth = gms.require_oauth()
        self.rng, self.rows, self.events = random.Random(os.environ.get("SEED", "1")), 0, 0
        self.excused = set()
        """What the server dropped after a 200, while it stored the rest of the request."""
        self.delivered = ({}, 0)
        """The source's `snapshot` from before the last run that succeeded."""
        self.edited = {}
        """Keys that were edited or deleted on the target, and not changed at the source."""
        self.unchanged = [(dataset(f"unchanged{n}"), "status") for n in range(_UNCHANGED_KEYS)]
        self.table.insert((*key, status("copied"), START) for key in self.unchanged)
        self.stored = 0
        self.disk = folder / "disk"
        self.env = own_home(folder) | {"METADATA_ASSETS_STATE_URL": f"sqlite:///{self.disk}/state"}
        self.recipe = self._recipe()
        self.small_disk, self.ui = False, None

    def _recipe(self):
        login = {"client_id": self.oauth.client_id, "client_secret": self.oauth.client_secret}
        auth = {
            "type": "oidc_client_credentials",
            "config": login | {"token_endpoint": self.oauth.token_url},
        }
        small = {"max_threads": 4, "max_per_batch": 10, "max_pending_requests": 100}
        copied = self.topic.source(
            database_connection=self.reader.connection,
            database_query_batch_size=100,
            commit_state_interval=50,
            lookback_seconds=0,  # Rows that are read twice could hide the loss of one.
        )
        self._login = {"auth": auth}
        sink = rest(self.gms, auth=auth, timeout_sec=TIMEOUT_SECONDS, retry_max_times=2, **small)
        if self.way == "async":
            sink["config"]["mode"] = "ASYNC_BATCH"
        elif self.way == "kafka":
            inbox = events.Topic(self.kafka, self.gms.registry, "mcp", partitions=3)
            self.gms.consume(inbox)
            sink = inbox.sink(rest_fallback=sink["config"], max_records_per_second=400)
        return write_recipe(self.folder, copied, sink, verification={"wait_seconds": 3})

    def file_recipe(self, urn, profiles):
        """A second pipeline, which sends these profiles from a file."""
        entry = {"entityType": "dataset", "entityUrn": urn, "changeType": "UPSERT"}
        entry["aspectName"] = "datasetProfile"
        file = self.folder / "profiles.json"
        file.write_text(json.dumps([entry | {"aspect": {"json": it}} for it in profiles]))
        blocks = source("file", path=str(file)), rest(self.gms, **self._login)
        return write_recipe(self.folder, *blocks, "profiles", verification={"wait_seconds": 1})

    def slow_down(self):
        """So that a run lasts long enough to be hit. It also counts what the server stores."""

        def count(_proposal):
            self.stored += 1

        self.gms.faults.delay(lambda _: 0.1)
        self.gms.faults.discard(count)
        self.gms.backlog.delay = 0.3 * (self.way == "async")

    def progress(self):
        """Grows by one for each write, or for as many records as a write holds."""
        return len(self.gms.writes) + (self.stored // 10 if self.way == "kafka" else 0)

    def undone_edits(self):
        held = self.gms.aspects
        return [key for key, value in self.edited.items() if held.get(key) != value]

    def grow(self):
        """These are never written again, so no later write can hide the loss of one."""
        rows = range(self.rows, self.rows + _ROWS)
        self.table.insert((dataset(n), "status", status(n), now()) for n in rows)
        numbers = range(self.events, self.events + _EVENTS)
        self.topic.add(*(events.change_log(n, urn=dataset(n % 40)) for n in numbers))
        self.rows, self.events = rows.stop, numbers.stop

    @contextlib.contextmanager
    def changing(self):
        """Rewrites a few keys again and again, so that an older value could win."""
        done = threading.Event()

        def rewrite():
            for number in itertools.count():
                if done.wait(0.1):
                    return
                with contextlib.suppress(sa.exc.DBAPIError):  # The database may be down.
                    key = dataset(f"hot{number * 7 % _HOT_KEYS}"), "status"
                    self.table.write(*key, status(now()))

        writer = threading.Thread(target=rewrite)
        writer.start()
        try:
            yield
        finally:
            done.set()
            writer.join()

    def snapshot(self):
        return self.table.current, self.events

    def differences(self, snapshot=None):
        """The keys whose value the target lacks, and the numbers of the events that it lacks.

        Against a snapshot, a key that keeps changing may also have a later value. And a row that
        was written again before the scan reached it has moved past the run's end, to the next run.
        """
        rows, events = snapshot or self.snapshot()
        held, series = self.gms.aspects, self.gms.all_timeseries
        wrong = {key for key, value in rows.items() if held.get(key) != value}
        if snapshot:
            changing = {key for key in wrong if "hot" in key[0] and key in held}
            wrong -= {key for key in changing if label(held[key]) > label(rows[key])}
            sent = {
                it.key
                for request in self.gms.writes
                for it in request.proposals
                if it.key in wrong and "hot" in it.urn and label(it.value) >= label(rows[it.key])
            }
            current = self.table.current
            wrong -= {key for key in wrong - sent if current[key] != rows[key]}
        seen = {value["rowCount"] for values in series.values() for value in values}
        return (wrong - set(self.edited)) | (set(range(events)) - seen)


class CommandRun:
    def __init__(self, world, command="run", *arguments, recipe=None, clock_shift=0):
        shifted = [sys.executable, "-m", "benchmarks.soak.shifted_clock", str(clock_shift)]
        program = shifted if clock_shift else COMMAND
        with (world.folder / "runs.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*program, *command.split(), recipe or world.recipe, *arguments],
                env=os.environ | world.env,
                stdout=log,
                stderr=log,
            )

    def ended(self):
        return self.process.poll() is not None

    def succeeded(self):
        return self.process.wait(300) == 0

    def failed(self):
        """It ended by itself, and with an error."""
        return self.process.wait(300) in (1, 2)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)


class DagsterRun:
    def __init__(self, world):
        self._ui, self._id = world.ui, world.ui.launch("copy_run")

    def ended(self):
        return self._ui.status(self._id) not in UNFINISHED

    def succeeded(self):
        return self._ui.status(self._id) == "SUCCESS"

    def failed(self):
        return self._ui.status(self._id) == "FAILURE"

    def stop(self):
        self._ui.terminate(self._id)


@contextlib.contextmanager
def open_world(way):
    with (
        scratch("soak") as folder,
        mysql_server() as mysql,
        kafka_broker() as kafka,
        GMS() as gms,
    ):
        world = World(way, folder, mysql, kafka, gms)
        with (
            _small_disk(world.disk) as world.small_disk,
            dagster_ui(world.recipe, world.env) as world.ui,
        ):
            try:
                yield world
            except BaseException:
                print((folder / "runs.log").read_text()[-4000:])
                raise


@contextlib.contextmanager
def _small_disk(folder: Path):
    """A file system that can be filled. Gives False where this user may not mount one.

    It has room for SQLite's log of 32 MB, and for the 128 MB of records that may await confirming.
    """
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
