"""Looks up the columns that `tags_to_ignore_sampling` keeps out of profiles."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from metadata_assets.clients.readers import ApiReader, open_api
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.values import pluck
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.mysql.config import MySQLConfig
from metadata_assets.sources.mysql.names import Names
from metadata_assets.sources.mysql.server import Table

FindTagged = Callable[[Table], Collection[str]]
"""Names the columns of a table whose values must stay in the database."""

# The aspects that hold columns' tags, each with its list of columns.
_FIELDS = {"schemaMetadata": "fields", "editableSchemaMetadata": "editableSchemaFieldInfo"}


@contextmanager
def open_tags(config: MySQLConfig, context: SourceContext) -> Iterator[FindTagged]:
    """Where the tags cannot be read, every column counts as tagged."""
    tags = {_name(tag) for tag in config.profiling.tags_to_ignore_sampling}
    with ExitStack() as stack:
        server = context.datahub_api if tags else None
        reader = stack.enter_context(open_api(server)) if server else None

        def tagged(table: Table) -> Collection[str]:
            if not tags:
                return ()
            cause = "Name the server that has them in `datahub_api`."
            if reader:
                try:
                    return _tagged(reader, Names(config), table, tags)
                except (PermanentError, ValueError) as error:
                    cause = str(error)
            context.report.warn(
                "tags_to_ignore_sampling: the tags cannot be read, so columns get counts only. "
                f"{cause}"
            )
            return {column.name for column in table.columns}

        yield tagged


def _tagged(reader: ApiReader, names: Names, table: Table, tags: set[str]) -> set[str]:
    def has_tag(value: Json, path: str) -> bool:
        return not tags.isdisjoint(map(_name, pluck(value, path)))

    dataset = names.dataset(table.database, table.name)
    columns = {urn.schema_field(dataset, column.name): column.name for column in table.columns}
    keys = [(dataset, aspect) for aspect in _FIELDS]
    keys += [(name, "globalTags") for name in (dataset, *columns)]
    found = set[str]()
    records = list(reader.current(keys))
    if not records:  # A transformer may have given it another URN, under which it is tagged.
        raise PermanentError(f"{reader.name} does not have {dataset}.")
    for record in records:
        if record.aspect in _FIELDS:
            for field in pluck(record.json(), _FIELDS[record.aspect], dict):
                if has_tag(field, "globalTags.tags.tag"):
                    found.update(map(aspects.column_name, pluck(field, "fieldPath")))
        elif has_tag(record.json(), "tags.tag"):
            found.update(columns.values() if record.urn == dataset else [columns[record.urn]])
    lowered = {name.lower() for name in found}  # MySQL ignores the case of columns.
    return {name for name in columns.values() if name.lower() in lowered}


def _name(tag: str) -> str:
    return tag.removeprefix("urn:li:tag:")
