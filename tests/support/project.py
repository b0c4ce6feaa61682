"""Writes the files of a project."""

import yaml

CONSOLE = {"type": "console"}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
    )
    return path


def file_recipe(path="in.json", sink=CONSOLE):
    return {"source": {"type": "file", "config": {"path": str(path)}}} | (
        {"sink": sink} if sink else {}
    )
