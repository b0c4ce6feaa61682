"""A stand-in for YARN's ResourceManager and its web proxy, written from Hadoop's documentation.

It has never been compared with a running YARN.
"""

import time
from urllib.parse import parse_qs, urlsplit

from metadata_assets.demo.json_server import JsonServer

STATES = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED")


class ResourceManager(JsonServer):
    """Lists `applications`, and passes `/proxy/<id>/...` on to each one's cluster."""

    def __init__(self):
        super().__init__()
        self.applications, self.clusters, self.requests = {}, {}, []

    def submit(self, name, cluster, **fields):
        """Returns the application's id."""
        app_id = f"application_1714521600000_{len(self.clusters) + 1:04}"
        self.clusters[app_id] = cluster
        self.applications[app_id] = {
            "id": app_id,
            "user": "flink",
            "name": name,
            "queue": "root.default",
            "state": "RUNNING",
            "finalStatus": "UNDEFINED",
            "applicationType": "Apache Flink",
            "applicationTags": "",
            "trackingUrl": f"{self.url}/proxy/{app_id}/",
            "diagnostics": "",
            "finishedTime": 0,
        } | fields
        return app_id

    def end(self, app_id, state, final_status, days_ago=0):
        at = round((time.time() - days_ago * 86_400) * 1000)
        self.applications[app_id] |= {
            "state": state,
            "finalStatus": final_status,
            "finishedTime": at,
        }

    def answer(self, method, path, body, authorization):
        self.requests.append((path, authorization))
        address = urlsplit(path)
        if address.path == "/ws/v1/cluster/apps":
            return self._list({k: v[0].split(",") for k, v in parse_qs(address.query).items()})
        match path.split("/", 3):
            case ["", "proxy", app_id, rest] if app_id in self.applications:
                if self.applications[app_id]["state"] == "RUNNING":
                    return self.clusters[app_id].answer(method, f"/{rest}", body, authorization)
        return 404, {"RemoteException": {"exception": "NotFoundException"}}

    def _list(self, query):
        if not {state.upper() for state in query.get("states", ())} <= set(STATES):
            return 400, {"RemoteException": {"exception": "BadRequestException"}}

        def admits(application, parameter, field):
            wanted = {value.lower() for value in query.get(parameter, ())}
            return not wanted or wanted & set(application[field].lower().split(","))

        found = [
            it
            for it in self.applications.values()
            if admits(it, "states", "state")
            and admits(it, "applicationTypes", "applicationType")
            and admits(it, "applicationTags", "applicationTags")
            and it["finishedTime"] >= int(query.get("finishedTimeBegin", [0])[0])
        ]
        return 200, {"apps": {"app": found} if found else None}
