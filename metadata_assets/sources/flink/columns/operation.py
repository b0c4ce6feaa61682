"""Pairs an operator's text with the rows that it reads."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns import expressions, rows
from metadata_assets.sources.flink.columns.rows import Origins, Row
from metadata_assets.sources.flink.columns.scope import Scope
from metadata_assets.sources.flink.plan.descriptions import attribute

_WINDOW_COLUMNS = re.compile(r"(?:time_col|win_start|win_end|slice_end)=\[(.*?)\][,)]")
_GROUP_WINDOW_TIME = re.compile(r"GroupWindow\('[^,]*, (.*?), \d")


class Operation(NamedTuple):
    """An operator's text and its input rows, which a rule turns into its output row."""

    text: str
    inputs: Sequence[Row]
    vocabulary: Collection[str]
    """The column names of the job's tables that could be mistaken for syntax."""

    def value(self, key: str) -> str:
        return attribute(self.text, key) or ""

    def scope(self, row: Row | None = None) -> Scope:
        return Scope(self.inputs[0] if row is None else row, self.vocabulary)

    def names(self, key: str, separator: str = ", ") -> list[str]:
        known = {*self.vocabulary, *(name for row in self.inputs for name in row.names)}
        return expressions.names(self.value(key), known, separator)

    def window_columns(self, key: str = "window") -> list[str]:
        """Finds the time column or bounds in `window=[TUMBLE(time_col=[ts], size=[1 min])]`."""
        window = self.text.partition(f"{key}=[")[2].partition(")]")[0] + ")"
        return _WINDOW_COLUMNS.findall(window) or _GROUP_WINDOW_TIME.findall(window)

    def window_time(self, scope: Scope, key: str = "window") -> Origins:
        return scope.add_keys(rows.combined(map(scope.named, self.window_columns(key))))
