"""The names that users' programs rely on. Run it to add new ones to surface.txt."""

import inspect
import re
import tempfile
from pathlib import Path

import msgspec
import typer

import metadata_assets
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.web.server import application
from metadata_assets.cli import app
from metadata_assets.recipe.schema import Recipe
from tests import reference
from tests.pipeline import source, write_recipe

FILE = Path(__file__).with_name("surface.txt")

_INTERNAL = re.compile(
    r"python Proposal.(origin|syntax_error|is_definition|is_conditional|deletes_entity)"
    r"|python SinkResource.__init__"
    r"|route .*\.(css|js)$"
)
_DATABASE = {"database_connection": {"sqlalchemy_uri": "${URL}"}}
_SOURCES = {
    "copy": source("datahub", **_DATABASE, kafka_connection={"bootstrap": "${BROKER}"}),
    "api": source("datahub", pull_from_datahub_api=True),
    "flink": source("flink", connection={"rest_api_url": "${URL}"}),
    "mysql": source("mysql", profiling={"enabled": True}),
    "file": source("file", path="${PATH_TO_FILE}"),
}


def released():
    return set(FILE.read_text().splitlines())


def current():
    names = {*_commands(), *_recipe_keys(), *_dagster_names(), *_python(), *_routes()}
    names |= {f"variable {name}" for name in _variables()}
    return {name for name in names if not _INTERNAL.match(name)}


def _commands():
    yield from (f"command {flag}" for it in typer.main.get_command(app).params for flag in it.opts)
    for name, command in reference.commands():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for it in command.params for flag in it.opts)


def _recipe_keys():
    yield from _keys_of(Recipe, "recipe ")
    for kind, name, model in reference.plugins():
        yield f"{kind.lower()} {name}"
        yield from _keys_of(model, f"{kind.lower()} {name} ")


def _keys_of(model, prefix):
    model.model_rebuild()
    yield from (prefix + key for key in model.IGNORED)
    for name, field in model.model_fields.items():
        for key in reference.keys(name, field):
            yield prefix + key
            for block in reference.blocks_in(field.annotation):
                yield from _keys_of(block, f"{prefix}{key}.")


def _dagster_names():
    with tempfile.TemporaryDirectory() as folder:
        for name, block in _SOURCES.items():
            after_run = {"after_run": block["type"] == "datahub"}
            write_recipe(
                Path(folder), block, {"type": "datahub-kafka"}, name, verification=after_run
            )
        defs = metadata_assets.build_definitions(folder)
        graph = defs.resolve_asset_graph()
    yield from (f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys())
    yield from (f"check {key.to_user_string()}" for key in graph.asset_check_keys)
    for kind in ("job", "schedule", "sensor"):
        yield from (f"{kind} {it.name}" for it in getattr(defs, f"{kind}s"))


def _python():
    for name in metadata_assets.__all__:
        thing = getattr(metadata_assets, name)
        yield f"python {name}"
        if inspect.isfunction(thing):
            yield from _parameters(name, thing)
            continue
        if issubclass(thing, msgspec.Struct):
            yield from _parameters(name, thing)
        fields = [*vars(thing).get("__annotations__", ()), *vars(thing)]
        for member in fields:
            inherited = any(hasattr(base, member) for base in thing.__bases__)
            if member == "__init__" or not (member.startswith("_") or inherited):
                yield f"python {name}.{member}"
                if inspect.isroutine(method := getattr(thing, member, None)):
                    yield from _parameters(f"{name}.{member}", method)


def _parameters(name, function):
    for place, it in enumerate(inspect.signature(function).parameters.values()):
        how = "by name" if it.kind is it.KEYWORD_ONLY else f"at {place}"
        if it.name != "self":
            yield f"python {name}({it.name}) {how}"
        if it.default is not it.empty:
            yield f"python {name}({it.name}) may be left out"


def _variables():
    for file in Path(metadata_assets.__file__).parent.rglob("*.py"):
        yield from re.findall(r'"(METADATA_ASSETS_\w+)"', file.read_text())


def _routes():
    routes = application(CatalogFile(Path("unopened"))).routes
    yield from (f"route {route.path}" for route in routes)


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(released() | current())))
