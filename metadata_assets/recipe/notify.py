"""A recipe's `notify` block: who is told of what."""

import re
from hashlib import blake2b
from typing import Literal, get_args

from pydantic import Field, SecretStr, field_validator

from metadata_assets.core.config.base import Config, ExactUrl, Secret

Event = Literal["failed", "recovered", "held", "breaking", "shrank", "overdue"]
EVENTS: tuple[Event, ...] = get_args(Event)


class Recipient(Config):
    """One place that notifications go to."""

    to: Secret
    """An Apprise URL, such as `slack://...`, `mailtos://...` or `json://host/path`. It is treated
    as a secret. An empty one turns the entry off."""
    events: tuple[Event, ...] = Field(EVENTS, min_length=1)
    """What it is told of."""
    link: ExactUrl | None = None
    """The page that messages link to, such as a runbook. By default it is the run's in Dagster."""

    @field_validator("to")
    @classmethod
    def _has_scheme(cls, url: SecretStr) -> SecretStr:
        if (text := url.get_secret_value().strip()) and not re.match(r"\w+://\S", text):
            raise ValueError("give an Apprise URL, such as slack://... or json://host/path")
        return url

    @property
    def url(self) -> str:
        return self.to.get_secret_value().strip()

    @property
    def service(self) -> str:
        return self.url.partition("://")[0]

    @property
    def id(self) -> str:
        """Names the entry in the state store. It is too short to tell anything of the URL."""
        text = " ".join([self.url, *sorted(set(self.events))])
        return blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
