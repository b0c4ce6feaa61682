"""The lineage of a stored procedure, from each of its statements. Control flow is skipped."""

import re
from collections.abc import Iterator

from sqlglot import exp

from metadata_assets.sources.mysql.lineage import (
    Derivation,
    Find,
    Lineage,
    Name,
    derivations,
    parse,
    tables_read,
)
from metadata_assets.sources.mysql.server import quoted

_NAME = r"`(?:[^`]|``)+`|[\w$]+"
_NAME_OR_COMMENT = r"`[^`]*`|/\*.*?\*/|(?:--\s|\#)[^\n]*"
_TOKEN = re.compile(
    rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|{_NAME_OR_COMMENT}"""
    r"|(?P<mark>[();])|(?P<word>[\w$@.]+)(?P<call>\s*\()?",
    re.DOTALL,
)
_CALL = re.compile(rf"CALL\s+(?:({_NAME})\s*\.\s*)?({_NAME})", re.IGNORECASE)
_ALSO_FUNCTIONS = frozenset({"INSERT", "REPLACE", "TRUNCATE"})
_STATEMENT_STARTS = _ALSO_FUNCTIONS | {"SELECT", "WITH", "UPDATE", "DELETE", "CREATE", "CALL"}
_MODIFIERS = re.compile(
    r"^(INSERT|REPLACE|UPDATE|DELETE)(?:\s+(?:LOW_PRIORITY|HIGH_PRIORITY|DELAYED|QUICK|IGNORE)\b)*",
    re.IGNORECASE,
)
_INTO_VARIABLES = re.compile(r"\bINTO\s+@?[\w$]+(?:\s*,\s*@?[\w$]+)*", re.IGNORECASE)


def of_procedure(
    body: str, database: str, find: Find, sql_mode: str = ""
) -> tuple[Lineage, list[Name]]:
    """Returns a procedure's lineage among existing tables, and the procedures that it calls."""
    lineage, calls = Lineage(), []
    for sql in statements(_with_default_quoting(body, sql_mode)):
        if call := _CALL.match(sql):
            calls.append((_unquoted(call[1] or "") or database, _unquoted(call[2])))
        else:
            with lineage.recording_problem():
                _add(lineage, parse(_simplified(sql), sql_mode), database, find)
    return lineage, calls


def _with_default_quoting(code: str, sql_mode: str) -> str:
    """Rewrites the names and strings of code, so that they mean the same in the default mode."""
    modes = sql_mode.split(",")
    has_escapes = "NO_BACKSLASH_ESCAPES" not in modes
    names = [r'"(?:[^"]|"")*"'] if "ANSI_QUOTES" in modes else []
    names += [r"\[(?:[^\]]|\]\])*\]"] if "MSSQL" in modes else []
    strings = [rf"{q}(?:[^{q}\\]|\\.)*{q}" if has_escapes else f"{q}[^{q}]*{q}" for q in "'\""]

    def rewritten(token: re.Match[str]) -> str:
        if name := token["name"]:
            return quoted(name[1:-1].replace(name[-1] * 2, name[-1]))
        return token[0].replace("\\", "\\\\") if token["string"] and not has_escapes else token[0]

    tokens = f"(?P<name>{'|'.join(names) or '(?!)'})|(?P<string>{'|'.join(strings)})"
    return re.sub(f"{tokens}|{_NAME_OR_COMMENT}", rewritten, code, flags=re.DOTALL)


def statements(body: str) -> Iterator[str]:
    """Yields the statements that touch tables, and the queries in conditions and assignments."""
    start: int | None = None
    depth = start_depth = 0
    for token in _TOKEN.finditer(f"{body}\n;"):
        word = (token["word"] or "").upper()
        is_function = token["call"] and word in _ALSO_FUNCTIONS
        if start is None and word in _STATEMENT_STARTS and not is_function:
            start, start_depth = token.start(), depth
        depth += (token["mark"] == "(" or bool(token["call"])) - (token["mark"] == ")")
        if start is not None and (token["mark"] == ";" or depth < start_depth):
            yield body[start : token.start()]
            start = None


def _simplified(sql: str) -> str:
    """Drops the clauses that sqlglot cannot parse and lineage does not need."""
    if sql[:6].upper() == "SELECT":
        return _INTO_VARIABLES.sub("", sql)
    return _MODIFIERS.sub(lambda verb: verb[1].upper().replace("REPLACE", "INSERT"), sql)


def _add(lineage: Lineage, statement: exp.Expr, database: str, find: Find) -> None:
    targets = _targets(statement, database, find)
    named = tables_read(statement, database, find)
    lineage.names_unseen_tables |= not all(find(*name) for name in named)
    for node in targets:
        if table := find(node.db or database, node.name):
            lineage.writes.add((table.database, table.name))
            named.remove((table.database, table.name))
    lineage.reads.update(name for name in named if find(*name))
    if isinstance(statement, exp.Insert) and statement.expression:
        lineage.columns += _inserted(statement, targets[0], database, find)


def _targets(statement: exp.Expr, database: str, find: Find) -> list[exp.Table]:
    if isinstance(statement, exp.Insert | exp.Create):
        return list(statement.this.find_all(exp.Table))[:1]
    if isinstance(statement, exp.TruncateTable):
        return statement.expressions
    if not isinstance(statement, exp.Update | exp.Delete):
        return []
    # With joins, the aliases that are set or deleted from say which tables change.
    joined = [t for t in statement.this.find_all(exp.Table) if not t.find_ancestor(exp.Select)]
    if isinstance(statement, exp.Update):
        columns = [assignment.this for assignment in statement.expressions]
        aliases = {c.table or _alias_with(c.name, joined, database, find) for c in columns}
    else:
        aliases = {table.name for table in statement.args.get("tables") or ()}
    return [table for table in joined if table.alias_or_name in aliases] or joined[:1]


def _alias_with(column: str, joined: list[exp.Table], database: str, find: Find) -> str | None:
    """Finds the table with this column, or else one that we cannot see, such as a temporary one."""
    unseen = None
    for node in joined:
        table = find(node.db or database, node.name)
        if not table or not table.columns:
            unseen = unseen or node.alias_or_name
        elif any(known.name.lower() == column.lower() for known in table.columns):
            return node.alias_or_name
    return unseen


def _inserted(insert: exp.Insert, node: exp.Table, database: str, find: Find) -> list[Derivation]:
    target = find(node.db or database, node.name)
    if target is None:
        return []
    by_lower_name = {column.name.lower(): column.name for column in target.columns}
    listed = insert.this.expressions if isinstance(insert.this, exp.Schema) else ()
    columns = [by_lower_name.get(name.name.lower(), name.name) for name in listed]
    columns = columns or [column.name for column in target.columns if column.is_visible]
    return derivations(insert.expression.copy(), target, columns, database, find)


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
