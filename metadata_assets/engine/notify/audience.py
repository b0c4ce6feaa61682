"""Finds who is told of a pipeline, also where its recipe cannot be loaded."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from metadata_assets.core.errors import Error
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.notify.message import Subject
from metadata_assets.recipe import variables
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.members import Member, title
from metadata_assets.recipe.notify import Recipient


class Audience(NamedTuple):
    """A pipeline's recipients, and how their messages present it."""

    pipeline: str
    subject: Subject
    recipients: list[Recipient]

    @classmethod
    def of(cls, pipeline: Pipeline, link: str | None) -> Self:
        name, path, recipe = pipeline.name, pipeline.path, pipeline.recipe
        subject = Subject(title(name, path), recipe.orchestration.owners, link or _file_link(path))
        return cls(name, subject, [*recipe.notify])

    @classmethod
    def of_written(cls, member: Member, link: str | None) -> Self:
        """Takes those recipients whose own entries can be read."""
        recipients, entries = list[Recipient](), member.written.get("notify")
        for entry in entries if isinstance(entries, list) else ():
            with suppress(ValueError, Error):
                recipients.append(
                    Recipient.model_validate(variables.expand_all(entry, member.variables))
                )
        block = variables.expand_those_set(member.written.get("orchestration"), member.variables)
        name, path = member.name, member.path
        subject = Subject(title(name, path), pluck(block, "owners"), link or _file_link(path))
        return cls(name, subject, recipients)


def _file_link(recipe: Path) -> str:
    return recipe.absolute().as_uri()
