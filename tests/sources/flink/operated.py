"""Deployments on the real API server, whose JobManagers stand behind one ingress."""

import requests

from metadata_assets.demo.json_server import JsonServer
from tests.sources.flink.made_up import cluster, copy

DEPLOYMENT, SESSION_JOB = "FlinkDeployment", "FlinkSessionJob"
DEFAULT = "default_catalog.default_database"


def script(source="in", sink="out"):
    """Copies one topic to another, through the temporary tables that `job` uses."""
    columns = "(id BIGINT, note STRING)"
    return f"""\
CREATE TEMPORARY TABLE src {columns} WITH ('connector' = 'kafka', 'topic' = '{source}');
CREATE TEMPORARY TABLE dst {columns} WITH ('connector' = 'kafka', 'topic' = '{sink}');
INSERT INTO dst SELECT id, note FROM src;
"""


def job(name, **more):
    return copy(name, f"{DEFAULT}.src", f"{DEFAULT}.dst", **more)


def replay(*jobs):
    """A cluster that answers only through another server."""
    found = cluster(*jobs)
    found.server_close()
    return found


def mounting(config_map, path="/opt/sql", **mount):
    container = {
        "name": "flink-main-container",
        "volumeMounts": [{"name": "sql", "mountPath": path, **mount}],
    }
    volume = {"name": "sql", "configMap": {"name": config_map}}
    return {"spec": {"containers": [container], "volumes": [volume]}}


class Operated(JsonServer):
    """Does what the operator and an ingress would. A place is `namespace/name`."""

    def __init__(self, kubernetes):
        super().__init__()
        self.kubernetes, self.clusters, self.requests = kubernetes, {}, []

    def discover(self, user="reader", **settings):
        template = self.url + "/{namespace}/{name}"
        login = {"kubeconfig": self.kubernetes.kubeconfig(user), "url_template": template}
        return {"kubernetes": login | settings}

    def deploy(self, place, sql=None, served=None, metadata=None, **spec):
        """Mounts the SQL from a ConfigMap. `served` is a replay, or a real cluster's address."""
        name = place.partition("/")[2]
        self.clusters[place] = served or replay(job(name))
        if sql:
            self.kubernetes.create("ConfigMap", place, data={"job.sql": sql})
            spec = {"podTemplate": mounting(name), "job": {"args": ["/opt/sql/job.sql"]}} | spec
        status = {"lifecycleState": "STABLE", "jobManagerDeploymentStatus": "READY"}
        spec = {"job": {"state": "running"}} | spec
        self.kubernetes.create(DEPLOYMENT, place, metadata, spec=spec, status=status)
        return self.clusters[place]

    def suspend(self, place):
        del self.clusters[place]
        status = {"lifecycleState": "SUSPENDED", "jobManagerDeploymentStatus": "MISSING"}
        status["jobStatus"] = {"state": "FINISHED", "updateTime": "1800000000000"}
        self.kubernetes.patch(
            DEPLOYMENT, place, spec={"job": {"state": "suspended"}}, status=status
        )

    def delete(self, place):
        self.clusters.pop(place, None)
        self.kubernetes.delete(DEPLOYMENT, place)

    def answer(self, method, path, body, authorization):
        self.requests.append((path, authorization))
        _, namespace, name, rest = path.split("/", 3)
        served = self.clusters.get(f"{namespace}/{name}")
        if served is None:
            return 503, {"message": "no healthy upstream"}
        if isinstance(served, str):
            with requests.Session() as session:
                session.trust_env = False
                response = session.get(f"{served}/{rest}", timeout=60)
            return response.status_code, response.json()
        return served.answer(method, f"/{rest}", body, authorization)
