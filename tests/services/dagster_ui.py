"""`metadata-assets ui`, which is Dagster's web server and daemon, and its GraphQL API."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests

from tests.services.process import Process, Service, free_port
from tests.support.pipeline import COMMAND

UNFINISHED = ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")

_REPOSITORY = {
    "repositoryLocationName": "metadata_assets.definitions",
    "repositoryName": "__repository__",
}


class DagsterUi(Service):
    @property
    def url(self) -> str:
        return f"http://{self.host_port}"

    def ask(self, query: str, **variables: object):
        """The answer to the query's one field."""
        request = {"query": query, "variables": variables}
        answer = requests.post(f"{self.url}/graphql", json=request, timeout=120).json()
        assert "errors" not in answer, answer
        [result] = answer["data"].values()
        return result

    def launch(self, job: str) -> str:
        """Returns the run's id."""
        query = """mutation($params: ExecutionParams!) { launchRun(executionParams: $params) {
            ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
        result = self.ask(query, params={"selector": _REPOSITORY | {"jobName": job}})
        assert "run" in result, result
        return result["run"]["id"]

    def backfill(self, asset: list[str], days: list[str]) -> None:
        query = """mutation($params: LaunchBackfillParams!) {
            launchPartitionBackfill(backfillParams: $params) {
                ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""
        result = self.ask(query, params={"assetSelection": {"path": asset}, "partitionNames": days})
        assert "backfillId" in result, result

    def terminate(self, run_id: str) -> None:
        self.ask("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run_id)

    def runs(self) -> list[dict]:
        """Oldest first."""
        query = """{ runsOrError { ... on Runs {
            results { id jobName status startTime endTime parentRunId tags { key value } } } } }"""
        return self.ask(query)["results"][::-1]

    def status(self, run_id: str) -> str:
        return next(run["status"] for run in self.runs() if run["id"] == run_id)

    def backfill_statuses(self) -> list[str]:
        query = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
        return [backfill["status"] for backfill in self.ask(query)["results"]]


def wait_until(condition, seconds: float = 300, pause: float = 1):
    """Returns what the condition did."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)
    return result


@contextlib.contextmanager
def dagster_ui(recipes: Path, env: Mapping[str, str] | None = None) -> Iterator[DagsterUi]:
    """Its log is kept beside the recipes."""
    port = free_port()
    process = Process(
        [*COMMAND, "ui", "--port", port],
        log=(recipes if recipes.is_dir() else recipes.parent) / "dagster.log",
        ready=lambda: ui.ask("{ assetNodes { id } }"),
        env=os.environ | dict(env or {}) | {"METADATA_ASSETS_RECIPES": str(recipes)},
    )
    ui = DagsterUi(process, port)
    with process:
        yield ui
