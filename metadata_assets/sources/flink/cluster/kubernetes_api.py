"""Reads Flink's resources and ConfigMaps through the official Kubernetes client."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from metadata_assets.core import redaction
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.flink.config import Connection, KubernetesDiscovery

GROUP, VERSION = "flink.apache.org", "v1beta1"
PAGE_SIZE = 250
_RETRIED = (429, 500, 502, 503, 504)


class Forbidden(PermanentError):
    """The account's roles do not allow the request."""


class NotFound(PermanentError):
    """The object, or its whole kind, does not exist."""


class Api:
    """A client of the API server that threads can share. It has no way to read a Secret."""

    def __init__(self, settings: KubernetesDiscovery, connection: Connection) -> None:
        try:  # These are slow to import, and most recipes need neither.
            import urllib3
            from kubernetes import client
        except ImportError:
            raise UsageError(
                "`discover.kubernetes` needs the Kubernetes client. "
                "Install metadata-assets with its extra `k8s`."
            ) from None
        configuration = client.Configuration()
        _log_in(configuration, settings)
        configuration.retries = urllib3.Retry(
            max(connection.max_retries - 1, 0),
            redirect=False,
            status_forcelist=_RETRIED,
            backoff_factor=0.5,
            raise_on_status=False,
        )
        configuration.connection_pool_maxsize = 50
        api = client.ApiClient(configuration)
        self._objects, self._core = client.CustomObjectsApi(api), client.CoreV1Api(api)
        self._settings, self._timeout = settings, connection.timeout_seconds
        self._server = f"Kubernetes at {configuration.host}"
        self._config_maps: dict[tuple[str, str], dict[str, str]] = {}

    def resources(self, plural: str) -> Iterator[Json]:
        """Lists the resources of one kind that the recipe chooses."""
        for namespace in dict.fromkeys(self._settings.namespaces) or [""]:
            method, place = self._objects.list_cluster_custom_object, [plural]
            if namespace:
                method, place = self._objects.list_namespaced_custom_object, [namespace, plural]
            what = f"list {plural} in {f'`{namespace}`' if namespace else 'all namespaces'}"
            options = {"label_selector": self._settings.label_selector or "", "limit": PAGE_SIZE}
            while True:
                page = self._call(what, method, GROUP, VERSION, *place, **options)
                if not isinstance(page.get("items"), list):
                    raise self._stranger()
                yield from page["items"]
                if not (token := page["metadata"].get("continue")):
                    break
                options["_continue"] = token

    def config_map(self, namespace: str, name: str) -> dict[str, str]:
        """Gives a ConfigMap's text files by their keys."""
        if (key := (namespace, name)) not in self._config_maps:
            what = f"get configmaps in `{namespace}`"
            found = self._call(what, self._core.read_namespaced_config_map, name, namespace)
            self._config_maps[key] = found.get("data") or {}
        return self._config_maps[key]

    def _call(self, what: str, method: Callable[..., Any], *arguments: str, **options: Any) -> Json:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        limits = (self._timeout, self._timeout)
        try:
            response = method(
                *arguments, **options, _preload_content=False, _request_timeout=limits
            )
            answer = aspects.loads(response.data)
        except ApiException as error:
            raise self._refusal(what, error) from None
        except (HTTPError, OSError) as error:
            cause = str(getattr(error, "reason", None) or error).rpartition(">: ")[2]
            kind = PermanentError if "CERTIFICATE" in cause.upper() else TransientError
            raise kind(f"Cannot reach {self._server}: {cause}") from None
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or "metadata" not in answer:
            raise self._stranger()
        return answer

    def _stranger(self) -> PermanentError:
        return PermanentError(f"{self._server} did not answer as an API server does.")

    def _refusal(self, what: str, error: Any) -> Exception:
        try:
            message = json.loads(error.body)["message"]  # A proxy may answer with a page.
        except (ValueError, LookupError, TypeError):
            message = error.reason
        if error.status == 401:
            return PermanentError(
                f"{self._server} answered 401: the login is missing, wrong or expired."
            )
        if error.status == 403:
            return Forbidden(f"{self._server} does not allow this account to {what}.")
        kind: type[Exception] = NotFound if error.status == 404 else PermanentError
        if error.status in (*_RETRIED, 410):  # With 410, the list has changed too much.
            kind = TransientError
        return kind(f"{self._server} could not {what}: {error.status}, {message}.")


def _log_in(configuration: Any, settings: KubernetesDiscovery) -> None:
    """Takes the first source of credentials that is named or exists, and never tries another."""
    from kubernetes import config

    usual = Path("~/.kube/config").expanduser()
    file = settings.kubeconfig or os.environ.get("KUBECONFIG")
    if not file and (settings.context or usual.exists()):
        file = str(usual)
    try:
        if file:
            config.load_kube_config(file, settings.context, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except Exception as error:  # A malformed file raises any kind, and may be quoted in it.
        is_plain = isinstance(error, config.ConfigException | OSError)
        cause = str(error) if is_plain else "It is not a valid kubeconfig."
        source = file or "a service account, and there is no kubeconfig"
        raise UsageError(f"Cannot log in to Kubernetes with {source}. {cause}") from None
    for header in configuration.api_key.values():
        redaction.remember(header.partition(" ")[2])
