"""A real Kubernetes API server with its etcd, which knows the Flink operator's two kinds.

No operator and no pod runs, so a test writes each resource's `status` itself.
"""

import contextlib
import json
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.services.cache import conda_environment
from tests.services.flink import wait_until
from tests.services.process import HOST, Process, Service, find_program, free_port, scratch

GROUP = "flink.apache.org"
FLINK = f"/apis/{GROUP}/v1beta1"
_RBAC = "rbac.authorization.k8s.io"
_LIST = {"apiGroups": [GROUP], "verbs": ["list"]}
ROLES = {
    "reader": [
        _LIST | {"resources": ["flinkdeployments", "flinksessionjobs"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]},
    ],
    "lister": [_LIST | {"resources": ["flinkdeployments"]}],
    "nobody": [],
}


class Kubernetes(Service):
    def __init__(self, process: Process, port: int, directory: Path, tokens: dict[str, str]):
        super().__init__(process, port)
        self.url, self.tokens, self._directory = f"https://{self.host_port}", tokens, directory
        self.ca = directory / "apiserver.crt"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers["Authorization"] = f"Bearer {tokens['admin']}"
        self._namespaces: set[str] = set()
        self._audited = 0

    def call(self, method: str, path: str, body: Any = None) -> Any:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        response = self._session.request(
            method,
            self.url + path,
            json=body,
            headers={"Content-Type": f"application/{kind}"},
            verify=self.ca,
            timeout=60,
        )
        assert response.ok, response.text
        return response.json()

    def kubeconfig(self, user: str = "reader") -> str:
        """The path of a file that logs in as one of `ROLES`."""
        cluster = {"server": self.url, "certificate-authority": str(self.ca)}
        document = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens.get(user, "unknown-token")}}],
        }
        (path := self._directory / f"{user}.kubeconfig").write_text(yaml.safe_dump(document))
        return str(path)

    def create(self, kind: str, place: str, metadata: Any = None, **content: Any) -> None:
        """`place` is `namespace/name`."""
        namespace, name = place.split("/")
        if namespace not in self._namespaces:
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
            self._namespaces.add(namespace)
        version = f"{GROUP}/v1beta1" if kind.startswith("Flink") else "v1"
        head = {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}}
        self.call("POST", _path(kind, namespace), head | content)
        if "status" in content:
            self.patch(kind, place, status=content["status"])

    def patch(self, kind: str, place: str, **changes: Any) -> None:
        path = _path(kind, *place.split("/"))
        if status := changes.pop("status", None):
            self.call("PATCH", f"{path}/status", {"status": status})
        if changes:
            self.call("PATCH", path, changes)

    def delete(self, kind: str, place: str) -> None:
        self.call("DELETE", _path(kind, *place.split("/")))

    def clear(self) -> None:
        for namespace in self._namespaces:
            for kind in ("FlinkDeployment", "FlinkSessionJob", "ConfigMap", "Secret"):
                self.call("DELETE", _path(kind, namespace))
        self.requests()

    def requests(self) -> list[tuple[str, str]]:
        """The verb and the resource of each request of `ROLES` since the last call."""
        lines = (self._directory / "audit.log").read_text().splitlines()
        events = map(json.loads, lines[self._audited :])
        self._audited = len(lines)
        return [(event["verb"], event["objectRef"]["resource"]) for event in events]


def _path(kind: str, namespace: str, name: str = "") -> str:
    root = FLINK if kind.startswith("Flink") else "/api/v1"
    return f"{root}/namespaces/{namespace}/{kind.lower()}s/{name}".rstrip("/")


@contextlib.contextmanager
def kubernetes_server() -> Iterator[Kubernetes]:
    etcd = _program("etcd", "etcd", "etcd")
    api_server = _program("kube-apiserver", "kubernetes-server-1.34", "kubernetes-server=1.34")
    with scratch("kubernetes") as directory:
        store, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        store_flags = {
            "data-dir": directory / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        tokens, port = {user: secrets.token_hex(16) for user in ("admin", *ROLES)}, free_port()
        flags = _server_flags(directory, tokens) | {"etcd-servers": store, "secure-port": port}
        process = Process(
            _command(api_server, flags),
            log=directory / "server.log",
            ready=lambda: server.call("GET", "/api/v1/namespaces/default"),
        )
        server = Kubernetes(process, port, directory, tokens)
        log = directory / "etcd.log"
        with Process(_command(etcd, store_flags), log=log, ready=lambda: True), process:
            _install(server)
            yield server


def _program(name: str, environment: str, package: str) -> Path:
    return (
        find_program(name) or conda_environment(environment, package, install=name) / "bin" / name
    )


def _command(program: Path, flags: dict[str, Any]) -> list[Any]:
    return [program, *(f"--{name}={value}" for name, value in flags.items())]


def _server_flags(directory: Path, tokens: dict[str, str]) -> dict[str, Any]:
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (directory / "accounts.key").write_bytes(key)
    groups = {"admin": "system:masters"}
    logins = (
        f"{token},{user},{user},{groups.get(user, 'users')}\n" for user, token in tokens.items()
    )
    (directory / "tokens.csv").write_text("".join(logins))
    audit = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{"level": "Metadata", "users": list(ROLES)}],
    }
    (directory / "audit.yaml").write_text(yaml.safe_dump(audit))
    (directory / "audit.log").touch()
    return {
        "bind-address": HOST,
        "advertise-address": HOST,
        "endpoint-reconciler-type": "none",
        "cert-dir": directory,
        "token-auth-file": directory / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "tests",
        "service-account-key-file": directory / "accounts.key",
        "service-account-signing-key-file": directory / "accounts.key",
        "service-cluster-ip-range": "10.0.0.0/24",
        "audit-policy-file": directory / "audit.yaml",
        "audit-log-path": directory / "audit.log",
    }


def _install(server: Kubernetes) -> None:
    """Defines the two kinds, with any fields, and the roles."""
    for kind in ("FlinkDeployment", "FlinkSessionJob"):
        plural = f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1beta1", "served": True, "storage": True}
        version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
        spec = {"group": GROUP, "scope": "Namespaced", "versions": [version]}
        definition = {
            "metadata": {"name": f"{plural}.{GROUP}"},
            "spec": spec | {"names": {"kind": kind, "plural": plural}},
        }
        server.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    for user, rules in ROLES.items():
        named = {"metadata": {"name": user}}
        server.call("POST", f"/apis/{_RBAC}/v1/clusterroles", named | {"rules": rules})
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": user},
            "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": user}],
        }
        server.call("POST", f"/apis/{_RBAC}/v1/clusterrolebindings", named | binding)

    def is_served() -> bool:
        with contextlib.suppress(AssertionError):
            return all(
                server.call("GET", f"{FLINK}/flink{k}") for k in ("deployments", "sessionjobs")
            )
        return False

    wait_until(is_served, "Flink's kinds to be served")
