"""Airflow in an environment of its own: its API server and its scheduler, on loopback."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests

from tests.services.dagster_ui import wait_until
from tests.services.environments import with_wheel
from tests.services.postgres import postgres_server
from tests.services.process import HOST, Process, free_port, run

# A release's API server works only with the libraries of its time.
_LIBRARIES = {
    "3.2.0": ["cadwyn<7", "fastapi<0.136", "pydantic<2.13", "sqlalchemy<2.1"],
    "3.4.1": ["cadwyn<9.2", "fastapi<0.171", "pydantic<2.15", "sqlalchemy<2.2"],
}
_VERSION = os.environ.get("AIRFLOW_TEST_VERSION", "3.4.1")
_PACKAGES = [f"apache-airflow=={_VERSION}", "asyncpg", *_LIBRARIES.get(_VERSION, ())]
_ENDED = ("success", "failed")


class Airflow:
    """An installation whose home is `folder`. Its DAG files go into `dags`."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._installed = with_wheel("airflow", folder, _PACKAGES, "[airflow,postgres]")
        self.folder, self.dags, self.port = folder, folder / "dags", free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.dags.mkdir()
        settings = {
            "core": {
                "load_examples": False,
                "parallelism": 2,
                "simple_auth_manager_all_admins": True,
                "execution_api_server_url": f"{self.url}/execution/",
                "dagbag_import_timeout": 300,
            },
            "api": {"host": HOST, "port": self.port, "base_url": self.url, "workers": 1},
            "api_auth": {"jwt_secret": secrets.token_hex(64)},
            "dag_processor": {"dag_file_processor_timeout": 300},
            "scheduler": {"enable_health_check": False},
            "workers": {"min_heartbeat_interval": 1},
            "metrics": {"otel_on": False, "statsd_on": False},
            "traces": {"otel_on": False},
            "sentry": {"sentry_on": False},
        }
        ours = ("AIRFLOW", "DATAHUB_", "METADATA_ASSETS_")
        self.env = {
            **{name: it for name, it in os.environ.items() if not name.startswith(ours)},
            **{
                f"AIRFLOW__{section}__{key}".upper(): str(value)
                for section, values in settings.items()
                for key, value in values.items()
            },
            **self._installed.variables,
            "AIRFLOW_HOME": str(folder),
            "HOME": str(folder),
            "SCARF_ANALYTICS": "false",
            "DO_NOT_TRACK": "1",
            **env,
        }

    def command(self, program: str, *arguments: object, **env: str) -> str:
        return run([self._installed.bin / program, *arguments], env=self.env | env, cwd=self.folder)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The DAG files are read once, at the start. Tasks read them again.

        Its database is Postgres, since on SQLite the scheduler's lock fails requests to the API.
        """
        with postgres_server() as postgres:
            url = postgres.create_database().url
            database = {
                "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
                "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC": url.replace("psycopg2", "asyncpg", 1),
            }
            self.command("airflow", "db", "migrate", **database)
            self.command("airflow", "dags", "reserialize", **database)
            with self._processes(self.env | database):
                yield

    @contextlib.contextmanager
    def _processes(self, env: Mapping[str, str]) -> Iterator[None]:
        def process(ready, *arguments):
            command, log = [self._installed.bin / "airflow", *arguments], f"{arguments[0]}.log"
            return Process(command, log=self.folder / log, ready=ready, env=env, timeout=400)

        with (
            # Its server of logs would listen on every address.
            process(lambda: True, "scheduler", "--skip-serve-logs"),
            process(lambda: requests.get(f"{self.url}/api/v2/version", timeout=9).ok, "api-server"),
        ):
            token = requests.get(f"{self.url}/auth/token", timeout=60).json()["access_token"]
            self._headers = {"Authorization": f"Bearer {token}"}
            yield

    def ask(self, path: str, body: object = None, method: str = "POST"):
        method = "GET" if body is None else method
        url = f"{self.url}/api/v2/{path}"
        answer = requests.request(method, url, json=body, headers=self._headers, timeout=120)
        assert answer.ok, answer.text
        return answer.json()

    def unpause(self, dag: str) -> None:
        self.ask(f"dags/{dag}", {"is_paused": False}, "PATCH")

    def trigger(self, dag: str, **conf: object) -> "DagRun":
        self.unpause(dag)
        made = self.ask(f"dags/{dag}/dagRuns", {"logical_date": None, "conf": conf})
        return DagRun(self, dag, made["dag_run_id"])

    def runs(self, dag: str, kind: str) -> list["DagRun"]:
        """Lists those of one `run_type`, oldest first."""
        found = self.ask(f"dags/{dag}/dagRuns?run_type={kind}&order_by=run_after")["dag_runs"]
        return [DagRun(self, dag, it["dag_run_id"]) for it in found]


class DagRun:
    def __init__(self, airflow: Airflow, dag: str, run_id: str) -> None:
        self._airflow, self._dag, self._id = airflow, dag, run_id
        self._path = f"dags/{dag}/dagRuns/{requests.utils.quote(run_id)}"

    def wait(self) -> str:
        """Returns the state that it ends in."""
        return wait_until(lambda: (it := self._airflow.ask(self._path)["state"]) in _ENDED and it)

    @property
    def tasks(self) -> dict[str, tuple[str, int]]:
        """Each task's state, and how often it was tried."""
        found = self._airflow.ask(f"{self._path}/taskInstances")["task_instances"]
        return {it["task_id"]: (it["state"], it["try_number"]) for it in found}

    def report(self, task: str) -> dict:
        return self._airflow.ask(f"{self._path}/taskInstances/{task}/xcomEntries/report")["value"]

    def log(self, task: str, attempt: int = 1) -> str:
        return str(self._airflow.ask(f"{self._path}/taskInstances/{task}/logs/{attempt}"))

    def clear(self, task: str) -> None:
        """Clears the task and those after it, as the UI does."""
        body = {"dag_run_id": self._id, "task_ids": [task], "include_downstream": True}
        body |= {"dry_run": False, "only_failed": False}
        self._airflow.ask(f"dags/{self._dag}/clearTaskInstances", body)

    def mark_failed(self, task: str) -> None:
        self._airflow.ask(f"{self._path}/taskInstances/{task}", {"new_state": "failed"}, "PATCH")
