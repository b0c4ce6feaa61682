"""Finds the code blocks of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(doc, language):
    found = FENCED.findall(doc.read_text())
    return [re.sub(f"(?m)^{indent}", "", text) for indent, name, text in found if name == language]
