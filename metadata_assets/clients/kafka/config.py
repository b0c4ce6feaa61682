"""Configures the connection to a Kafka cluster and its schema registry."""

import os
import pkgutil
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, field_validator

from metadata_assets.clients.gms.auth import Auth, Bearer
from metadata_assets.clients.http import Endpoint, basic, bearer
from metadata_assets.core import redaction
from metadata_assets.core.config.base import Config, ExactUrl, Secret, Url

_BROKER = re.compile(r"(\w+://)?(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?")


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name.strip()):
        raise ValueError(f"`{name}` is not a topic name: use letters, digits, `.`, `_` and `-`.")
    return name.strip()


def _client_settings(settings: dict[str, Any]) -> dict[str, Any]:
    redaction.remember_all(settings)
    for key, value in settings.items():
        if isinstance(value, dict | list):
            raise ValueError(f"`{key}` takes one value. Write keys with dots, as `sasl.username`.")
    settings = {key: value for key, value in settings.items() if value is not None}
    if isinstance(name := settings.get("oauth_cb"), str):
        try:
            settings["oauth_cb"] = pkgutil.resolve_name(name.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"oauth_cb: cannot load `{name}` ({error}).") from None
    if name is not None and not callable(settings["oauth_cb"]):
        raise ValueError("oauth_cb must name a function, as `module:function`.")
    return settings


def _default_registry() -> str:
    base_path = os.environ.get("DATAHUB_GMS_BASE_PATH", "").rstrip("/")
    internal = f"http://localhost:8080{base_path}/schema-registry/api"
    return os.environ.get("KAFKA_SCHEMAREGISTRY_URL") or internal


Topic = Annotated[str, AfterValidator(_topic)]
ClientSettings = Annotated[dict[str, Any], AfterValidator(_client_settings)]


class RegistryConfig(Config):
    """The registry's credentials, under the names that Confluent's client gives them."""

    IGNORED = ("*.credentials.source", "cache.*", "proxy", "retries.*")

    url: Url | None = None
    """Takes the place of `schema_registry_url`."""
    user_info: Secret | None = Field(None, validation_alias="basic.auth.user.info")
    """`user:password`, for basic authentication."""
    token: Secret | None = Field(None, validation_alias="bearer.auth.token")
    """A fixed bearer token."""
    issuer: ExactUrl | None = Field(None, validation_alias="bearer.auth.issuer.endpoint.url")
    """Where to get bearer tokens with client credentials."""
    client_id: str | None = Field(None, validation_alias="bearer.auth.client.id")
    """For the issuer."""
    client_secret: Secret | None = Field(None, validation_alias="bearer.auth.client.secret")
    """For the issuer."""
    scope: str | None = Field(None, validation_alias="bearer.auth.scope")
    """For the issuer."""
    cluster: str | None = Field(None, validation_alias="bearer.auth.logical.cluster")
    """The registry's id in Confluent Cloud."""
    identity_pool: str | None = Field(None, validation_alias="bearer.auth.identity.pool.id")
    """The identity pool in Confluent Cloud."""
    ca: str | None = Field(None, validation_alias="ssl.ca.location")
    """The certificate authority to trust."""
    certificate: str | None = Field(None, validation_alias="ssl.certificate.location")
    """Our certificate, for mutual TLS."""
    key: str | None = Field(None, validation_alias="ssl.key.location")
    """Its key, where that is a separate file."""
    key_password: Secret | None = Field(None, validation_alias="ssl.key.password")
    """The password of that key."""
    timeout: PositiveFloat = 30
    """The longest wait for one answer, in seconds."""
    retries: NonNegativeInt = Field(3, validation_alias="max.retries")
    """Retries of a request, with backoff."""

    def endpoint(self, url: str) -> Endpoint:
        verify = self.ca or True
        cloud = {
            "target-sr-cluster": self.cluster,
            "Confluent-Identity-Pool-Id": self.identity_pool,
        }
        fixed = self._fixed_authorization()
        return Endpoint(
            (self.url or url).split(",")[0],
            {name: value for name, value in cloud.items() if value},
            Bearer(self._client_credentials(), verify) if self.issuer else lambda renew: fixed,
            timeout=self.timeout,
            attempts=self.retries + 1,
            verify=verify,
            certificate=self.certificate,
            key=self.key,
            key_password=self.key_password.get_secret_value() if self.key_password else None,
        )

    def _fixed_authorization(self) -> str | None:
        if self.user_info:
            return basic(self.user_info.get_secret_value())
        return bearer(self.token.get_secret_value()) if self.token else None

    def _client_credentials(self) -> Auth:
        settings = self.model_dump(include={"client_id", "client_secret", "scope"})
        settings["token_endpoint"] = self.issuer
        return Auth.model_validate({"type": "oidc_client_credentials", "config": settings})

    def model_post_init(self, _: Any) -> None:
        if self.issuer and not (self.client_id and self.client_secret):
            raise ValueError("an issuer needs bearer.auth.client.id and bearer.auth.client.secret")


class Connection(Config):
    """A cluster and its schema registry."""

    SETTINGS_KEY: ClassVar[str]
    FIXED_SETTINGS: ClassVar[tuple[str, ...]]
    """librdkafka settings that a recipe cannot change, since records could be lost or reordered."""

    bootstrap: str = "localhost:9092"
    """Brokers, as `host:port`, separated by commas."""
    schema_registry_url: Url = Field(default_factory=_default_registry, validate_default=True)
    """By default `KAFKA_SCHEMAREGISTRY_URL`, or else the registry of a GMS on localhost:8080."""
    schema_registry_config: RegistryConfig = Field(default_factory=RegistryConfig.model_construct)
    """The registry's credentials and TLS settings."""
    client_timeout_seconds: PositiveFloat = 60
    """The longest wait for a broker's answer."""

    @field_validator("bootstrap")
    @classmethod
    def _brokers(cls, text: str) -> str:
        brokers = text.replace(",", " ").split()
        if not brokers or not all(map(_BROKER.fullmatch, brokers)):
            raise ValueError("give brokers as `host:port`, separated by commas")
        return ",".join(brokers)

    @property
    def settings(self) -> dict[str, Any]:
        """The librdkafka settings from the recipe."""
        given = getattr(self, self.SETTINGS_KEY)
        kept = {key: value for key, value in given.items() if key not in self.FIXED_SETTINGS}
        return {"bootstrap.servers": self.bootstrap} | kept

    @property
    def brokers(self) -> str:
        return ",".join(sorted(str(self.settings["bootstrap.servers"]).split(",")))

    def identity(self, topic: str) -> str:
        return f"kafka://{self.brokers} topic {topic}"

    def registry_endpoint(self) -> Endpoint:
        return self.schema_registry_config.endpoint(self.schema_registry_url)

    def warnings(self) -> Iterable[str]:
        if "," in self.schema_registry_url:
            yield "schema_registry_url: only the first address is used."
        for key in getattr(self, self.SETTINGS_KEY):
            if key in self.FIXED_SETTINGS:
                yield f"{self.SETTINGS_KEY}.{key}: we set this ourselves, so that nothing is lost."


class ConsumerConnection(Connection):
    """The cluster to read from."""

    SETTINGS_KEY = "consumer_config"
    FIXED_SETTINGS = ("auto.offset.reset", "enable.auto.commit", "enable.partition.eof")

    consumer_config: ClientSettings = Field(default_factory=dict)
    """librdkafka settings, such as SASL and SSL. `oauth_cb` takes `module:function`."""


class ProducerConnection(Connection):
    """The cluster to write to."""

    SETTINGS_KEY = "producer_config"
    FIXED_SETTINGS = (
        "acks",
        "delivery.report.only.error",
        "max.in.flight",
        "max.in.flight.requests.per.connection",
        "message.send.max.retries",
        "partitioner",
        "request.required.acks",
        "retries",
        "transactional.id",
    )

    producer_config: ClientSettings = Field(default_factory=dict)
    """librdkafka settings, such as SASL and SSL. `oauth_cb` takes `module:function`."""
