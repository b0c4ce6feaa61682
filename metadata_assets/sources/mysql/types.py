"""MySQL's column types, named and classed as the official source does."""

import re
from functools import lru_cache

_CLASSES = {
    "Number": "tinyint smallint mediumint int bigint decimal float double",
    "String": "char varchar tinytext text mediumtext longtext set uuid",
    "Bytes": "bit binary varbinary tinyblob blob mediumblob longblob",
    "Time": "datetime timestamp time",
    "Date": "date",
    "Enum": "enum",
    "Record": "json",
}
_CLASS_OF = {name: kind for kind, names in _CLASSES.items() for name in names.split()}
# A comment, as in `datetime /* mariadb-5.3 */`, says how the value is stored.
_TYPE = re.compile(r"(\w*)(\(.*\))?([^/]*)", re.DOTALL)


@lru_cache(maxsize=4096)
def describe(column_type: str) -> tuple[str, str]:
    """Returns a type's class, such as `Number`, and its native name, such as `DECIMAL(12, 4)`."""
    name, arguments, flags = _TYPE.findall(column_type)[0]
    if name not in ("enum", "set"):
        arguments = arguments.replace(",", ", ")
    native = {"int": "INTEGER", "geomcollection": "GEOMETRYCOLLECTION"}.get(name, name.upper())
    return _CLASS_OF.get(name, "Null"), f"{native}{arguments}{flags.upper().rstrip()}"
