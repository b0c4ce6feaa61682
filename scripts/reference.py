"""Writes two pages of the reference: each recipe key, from the config models, and each command."""

import json
import types
import typing
from collections.abc import Iterator
from pathlib import Path

import typer.main
from pydantic import AliasChoices, BaseModel, SecretStr
from pydantic_core import PydanticUndefined, to_jsonable_python

from metadata_assets.cli import app
from metadata_assets.core.config.base import Config
from metadata_assets.core.config.plugins import Choice
from metadata_assets.recipe.project_file import ProjectFile
from metadata_assets.recipe.schema import Recipe
from metadata_assets.sinks import SinkChoice
from metadata_assets.sources import SourceChoice
from metadata_assets.transformers import TransformerChoice

CHOICES = {"Source": SourceChoice, "Sink": SinkChoice, "Transformer": TransformerChoice}

FOLDER = Path(__file__).parents[1] / "docs/reference"

_KEYS_HEAD = """\
# Recipe keys

`make docs` writes this page from the code. [Recipe files](recipes.md) explains formats and
variables."""
_COMMANDS_HEAD = """\
# Commands

`make docs` writes this page from the code. Each command follows `metadata-assets`, and takes
`--debug` to show an error's traceback. A recipe may also be given with `-c` or `--config`.
[Report and exit codes](report.md) explains the results."""
_WORDS = {str: "text", SecretStr: "secret", bool: "boolean", int: "integer", float: "number"}


def plugins():
    """Each kind, type and config model that a recipe can name."""
    for kind, choice in CHOICES.items():
        for name in choice.TABLE:
            yield kind, name, choice.find(name).config


def keys(field_name, field):
    alias = field.validation_alias
    return list(alias.choices) if isinstance(alias, AliasChoices) else [alias or field_name]


def blocks_in(annotation) -> Iterator[type[Config]]:
    if isinstance(annotation, type) and issubclass(annotation, Config):
        if not issubclass(annotation, Choice):
            yield annotation.__pydantic_generic_metadata__["origin"] or annotation
    else:
        for inner in typing.get_args(annotation):
            yield from blocks_in(inner)


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


def pages():
    """The text of each generated page, by its path."""
    return {
        FOLDER / "keys.md": _keys_page(),
        FOLDER / "commands.md": _commands_page(),
        FOLDER / "metadata-assets.schema.json": _project_schema(),
    }


def _project_schema():
    """Each block refuses unknown keys, and one word may stand for a list of them."""
    schema = json.loads(json.dumps(ProjectFile.model_json_schema()), object_hook=_without_default)
    for block in (schema, *schema["$defs"].values()):
        block["additionalProperties"] = False
    entry = schema["$defs"]["Entry"]["properties"]
    for key in ("recipes", "owners", "after"):
        entry[key] = {
            "description": entry[key]["description"],
            "type": ["string", "array"],
            "items": {"type": "string"},
        }
    scalars = {"additionalProperties": {"type": ["string", "number"]}}
    entry["for_each"]["anyOf"][0]["items"] |= scalars
    schema["properties"]["defaults"] |= {"propertyNames": {"enum": [*Recipe.model_fields]}}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(head | schema, indent=2) + "\n"


def _without_default(block):
    """Only newer versions of pydantic state that an object may have any keys."""
    return {key: it for key, it in block.items() if (key, it) != ("additionalProperties", True)}


def _keys_page():
    blocks, parts = {}, [_KEYS_HEAD, "## Top level"]
    parts += _model(Recipe, blocks)
    parts += ["## The project file", *_model(ProjectFile, blocks)]
    for kind, name, model in plugins():
        parts += [f"## {kind} `{name}`", *_model(model, blocks)]
    parts.append("## Blocks")
    done = []
    while left := [model for model in blocks.values() if model not in done]:
        done.append(left[0])
        parts += [f"### {left[0].__name__}", *_model(left[0], blocks)]
    return "\n\n".join(_without_repeats(parts)) + "\n"


def _commands_page():
    parts = [part for name, command in commands() for part in _command(name, command)]
    return "\n\n".join([_COMMANDS_HEAD, *parts]) + "\n"


def _without_repeats(parts):
    first_under = {}
    for part in parts:
        if part.startswith("#"):
            heading = part.lstrip("# ")
        elif part.count("\n") > 8 and first_under.setdefault(part, heading) != heading:
            part = f"The keys are those of {first_under[part]}."
        yield part


def _model(model, blocks):
    model.model_rebuild()
    if model.__doc__:
        yield _line(model.__doc__)
    rows = []
    for name, field in model.model_fields.items():
        assert field.description, f"{model.__name__}.{name} has no docstring"
        for block in blocks_in(field.annotation):
            assert blocks.setdefault(block.__name__, block) is block, f"two are named {block}"
        names = ", ".join(f"`{key}`" for key in keys(name, field))
        rows.append((names, _type(field.annotation), _default(field), _line(field.description)))
    if rows:
        yield _table(("Key", "Type", "Default", "Meaning"), rows)
    if model.IGNORED:
        ignored = ", ".join(f"`{key}`" for key in model.IGNORED)
        yield f"Accepted with a warning, and without effect: {ignored}."


def _type(annotation):
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type(inner[0])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type(it) for it in inner if it is not types.NoneType))
    if origin is typing.Literal:
        return ", ".join(f"`{value}`" for value in inner)
    if origin in (tuple, list, frozenset):
        return f"list of {_type(inner[0])}"
    if origin is dict:
        return "map" if inner[1] is typing.Any else f"map of {_type(inner[1])}"
    if block := next(blocks_in(annotation), None):
        return f"[{block.__name__}](#{block.__name__.lower()})"
    if isinstance(annotation, type) and issubclass(annotation, Choice):
        return "block"
    if isinstance(annotation, typing.TypeVar):
        return "values"
    return _WORDS.get(annotation) or annotation.__name__.lower()


def _default(field):
    value = field.default
    if field.is_required():
        return "" if field.annotation is SinkChoice else "required"  # The loader has a default.
    if value is None or value is PydanticUndefined or isinstance(value, BaseModel):
        return ""
    plain = to_jsonable_python(sorted(value) if isinstance(value, frozenset) else value)
    return f"`{plain if isinstance(plain, str) else json.dumps(plain)}`" if plain != "" else ""


def _command(name, command):
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    names = [it.name.upper() if it.required else f"[{it.name.upper()}]" for it in arguments]
    yield f"## `{' '.join([name, *names])}`"
    yield _line(command.help)
    rows = [
        (", ".join(f"`{flag}`" for flag in it.opts), _line(it.help or ""))
        for it in command.params
        if it not in arguments
    ]
    if rows:
        yield _table(("Option", "Meaning"), rows)


def _table(head, rows):
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in it) + " |" for it in lines)


def _line(text):
    return " ".join(text.split())


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
