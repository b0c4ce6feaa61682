"""Dagster's non-public API is used in one module. It was last seen to work on 1.13.27."""

import ast
from pathlib import Path

import dagster as dg
from dagster._annotations import is_public

from metadata_assets import orchestration

MODULES = [it for it in Path(orchestration.__file__).parent.glob("*.py") if it.stem != "internals"]


def nodes():
    return ((it.name, node) for it in MODULES for node in ast.walk(ast.parse(it.read_text())))


def test_no_other_module_imports_from_inside_dagster():
    imported = [(file, it.module) for file, it in nodes() if isinstance(it, ast.ImportFrom)]
    assert [it for it in imported if it[1].startswith("dagster.")] == []


def test_no_other_module_calls_a_private_method_of_the_instance():
    used = {
        (file, node.attr)
        for file, node in nodes()
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("instance")
    }
    assert used
    assert [it for it in used if not is_public(getattr(dg.DagsterInstance, it[1]))] == []
