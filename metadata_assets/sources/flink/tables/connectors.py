"""Names the dataset behind a table as DataHub's own source for that platform does."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

Options = Mapping[str, str]
MAX_ADDRESS_LENGTH = 8192
UNKNOWN_VALUE = "${-}"
"""Stands for an option's value that a template decides in a way that we do not follow."""


class UnknownDataset(Exception):
    """A source or a sink cannot be tied to a dataset. The message says why."""


class UnfilledVariables(UnknownDataset):
    def __init__(self, names: list[str]) -> None:
        super().__init__("its options hold a variable that is filled in elsewhere")
        self.names = names


class Dataset(NamedTuple):
    platform: str
    name: str
    folds_case: bool = False
    """Whether DataHub has the dataset's name and columns in lower case."""


class Dialect(NamedTuple):
    platform: str
    parts: int
    """The parts in a name: 3 for `database.schema.table`, 2 if one of the first two is absent."""
    default_schema: str | None = None
    folds_case: bool = False


DIALECTS = {
    "postgresql": Dialect("postgres", 3, "public", folds_case=True),
    "redshift": Dialect("redshift", 3, "public", folds_case=True),
    "snowflake": Dialect("snowflake", 3, "public", folds_case=True),
    "sqlserver": Dialect("mssql", 3, "dbo"),
    "db2": Dialect("db2", 3),
    "trino": Dialect("trino", 3),
    "oracle": Dialect("oracle", 2, folds_case=True),
    "mysql": Dialect("mysql", 2),
    "mariadb": Dialect("mariadb", 2),
    "clickhouse": Dialect("clickhouse", 2),
}

# Each connector's platform, and a template for its dataset's name. `a|b` is the first option set,
# `a?` may be left out, and `@db` and `@table` are the table's own names in Flink.
CONNECTORS = {
    "kafka": ("kafka", "{topic}"),
    "upsert-kafka": ("kafka", "{topic}"),
    "pulsar": ("pulsar", "{topics|topic}"),
    "upsert-pulsar": ("pulsar", "{topics|topic}"),
    "rabbitmq": ("rabbitmq", "{queue|queue-name}"),
    "kinesis": ("kinesis", "{aws.region}.{stream}"),
    "kinesis-legacy": ("kinesis", "{aws.region}.{stream}"),
    "dynamodb": ("dynamodb", "{aws.region}.{table-name}"),
    "mysql-cdc": ("mysql", "{database-name}.{table-name}"),
    "tidb-cdc": ("tidb", "{database-name}.{table-name}"),
    "oceanbase-cdc": ("oceanbase", "{database-name}.{table-name}"),
    "vitess-cdc": ("vitess", "{keyspace}.{table-name}"),
    "postgres-cdc": ("postgres", "{database-name}.{schema-name}.{table-name}"),
    "sqlserver-cdc": ("mssql", "{database-name}.{schema-name?}{table-name}"),
    "db2-cdc": ("db2", "{database-name}.{schema-name?}{table-name}"),
    "oracle-cdc": ("oracle", "{schema-name}.{table-name}"),
    "mongodb-cdc": ("mongodb", "{database}.{collection}"),
    "mongodb": ("mongodb", "{database}.{collection}"),
    "hive": ("hive", "{@db}.{@table}"),
    "iceberg": ("iceberg", "{catalog-database|@db}.{catalog-table|@table}"),
    "paimon": ("paimon", "{@db}.{@table}"),
    "hudi": (
        "hudi",
        "{hoodie.database.name|hive_sync.db|@db}.{hoodie.table.name|hive_sync.table|@table}",
    ),
    "elasticsearch": ("elasticsearch", "{index}"),
    "opensearch": ("opensearch", "{index}"),
    "hbase": ("hbase", "{table-name}"),
    "clickhouse": ("clickhouse", "{database-name|@default}.{table-name}"),
    "doris": ("doris", "{table.identifier}"),
    "starrocks": ("starrocks", "default_catalog.{database-name}.{table-name}"),
    "cassandra": ("cassandra", "{keyspace}.{table|table-name}"),
    "datagen": ("datagen", "{@db}.{@table}"),
    "print": ("print", "{@db}.{@table}"),
    "blackhole": ("blackhole", "{@db}.{@table}"),
}
WITH_SYSTEM_TABLES = ("paimon", "iceberg")
"""The platforms on which `orders$snapshots` is a way to read `orders`."""
FILE_SYSTEMS = {
    **dict.fromkeys(("s3", "s3a", "s3n", "s3p"), "s3"),
    **dict.fromkeys(("abfs", "abfss", "wasb", "wasbs"), "abs"),
    **dict.fromkeys(("hdfs", "viewfs", "webhdfs"), "hdfs"),
    **dict.fromkeys(("file", ""), "file"),
    "gs": "gcs",
}

_SLOT = re.compile(r"\{([^}?]+)(\??)\}")
_NAMING_KEYS = {
    key
    for _, template in CONNECTORS.values()
    for slot, _ in _SLOT.findall(template)
    for key in slot.split("|")
} | {"connector", "type", "path", "url", "base-url", "default-database", "stream.arn"}
_NAMING_KEYS |= {"key.fields", "key.fields-prefix"}
# The options of the table factories before Flink 1.11, which Flink 1.x still takes.
_LEGACY_KEYS = {
    "connector.type": "connector",
    "connector.table": "table-name",
    **{f"connector.{key}": key for key in ("path", "topic", "url", "table-name", "index")},
}
_URL_SETTING = re.compile(r"[?&;:](databaseName|database|db|currentSchema|schema)=([^&;,]+)", re.I)
_SCHEMA_SETTING = "?schema="
_WAREHOUSE_PATH = re.compile(r"/([^/]+)\.db/([^/]+)/?$")
_KINESIS_ARN = re.compile(r"arn:[^:]+:kinesis:([^:]+):\d*:stream/(.+)")
_TOPIC = re.compile(r"[A-Za-z0-9._-]+")
# The placeholders of shells, Kubernetes, Jinja, Python, Java, Maven and sed. A SQL table's name may
# hold a `$` of its own, as `V$SESSION` does.
_VARIABLE = re.compile(
    r"(?:\$[{(]|\{\{ *|\{(?=\w+\})|%\(|(?<![A-Za-z0-9])\$(?=[A-Za-z_])"
    r"|(?=@\w+@|<\w+>|%[A-Za-z_]{3,}%).)"
    r"([A-Za-z_.][\w.]*(?=[ }):])|[A-Za-z_]\w*)|\$\{|\{\{"
    r"|\{\d*\}|[{<]%|%(?:\d\$)?s|%d(?![0-9A-Fa-f])|(?<![A-Za-z0-9])\$\d|__[A-Z][A-Z0-9_]{0,60}__"
)
_NOT_A_NAME = re.compile(r"[*+?|\\^\[\](){},]")


def naming_options(options: Options) -> dict[str, str]:
    """Keeps the options that say where the data is. Credentials go no further than this."""
    renamed = {_LEGACY_KEYS.get(key, key): value for key, value in options.items()}
    kept = {key: value for key, value in renamed.items() if key in _NAMING_KEYS}
    for key in kept.keys() & {"url", "base-url", "path"}:
        clean = _path_without_credentials if key == "path" else _url_without_credentials
        kept[key] = clean(kept[key]) if len(kept[key]) <= MAX_ADDRESS_LENGTH else ""
    return kept


def _url_without_credentials(url: str) -> str:
    """Rewrites any dialect's JDBC URL as `jdbc:dialect:///database?schema=name`."""
    if not (dialect := re.match(r"jdbc:(\w+):", url)):
        return f"${{{variable[1] or ''}}}" if (variable := _VARIABLE.match(url)) else ""
    settings = {key.lower(): value for key, value in _URL_SETTING.findall(url)}
    address = re.split(r"[?;]", re.sub(r"//[^/=]*:[^=]*@", "//", url))[0]
    if "@" in address:  # A password may hold a slash.
        address = "//" + address.rpartition("@")[2].removeprefix("//")
    path = re.search(r"//[^/]*/([\w$.{}() -]+)(?:$|[:/])", address)
    database = path[1] if path and dialect[1] != "oracle" else ""
    database = next(
        (settings[k] for k in ("databasename", "database", "db") if k in settings), database
    )
    schema = settings.get("currentschema") or settings.get("schema", "")
    return f"jdbc:{dialect[1]}:///{database}{_SCHEMA_SETTING}{schema}"


def _path_without_credentials(path: str) -> str:
    return re.sub(r"//[^/:@]*:(?!\d+/).*@", "//", path).split("?")[0]


def dialect_of(url: str) -> Dialect:
    name = url.split(":")[1] if url else ""
    if name not in DIALECTS:
        raise UnknownDataset(f"its JDBC URL is of no dialect we know ({name or 'none'})")
    return DIALECTS[name]


def in_catalog(platform: str, database: str, table: str) -> Dataset:
    """Names the dataset for a table of a catalog that mirrors one platform."""
    dialect = next((d for d in DIALECTS.values() if d.platform == platform), None)
    if dialect and dialect.default_schema and "." not in table:
        table = f"{dialect.default_schema}.{table}"
    if platform in WITH_SYSTEM_TABLES:
        table = table.partition("$")[0]
    return Dataset(platform, f"{database}.{table}")


def datasets(options: Options, database: str, table: str) -> list[Dataset]:
    """Names the datasets behind a table with these naming options. Raises UnknownDataset."""
    if variables := [name for value in options.values() for name in _VARIABLE.findall(value)]:
        raise UnfilledVariables(sorted(set(filter(None, variables))))
    # elasticsearch-7 and hbase-2.2 name their datasets as their other versions do.
    connector = re.sub(r"-[\d.]+$", "", options.get("connector", "").lower())
    if connector in _BY_ADDRESS:
        return [_BY_ADDRESS[connector](options)]
    if connector not in CONNECTORS:
        raise UnknownDataset(
            f"we do not know what the connector `{connector or '(none)'}` points at"
        )
    platform, template = CONNECTORS[connector]
    values = {**options, "@db": database, "@table": table, "@default": "default"}
    if stream := _KINESIS_ARN.fullmatch(values.get("stream.arn", "")):
        values |= {"aws.region": stream[1], "stream": stream[2]}
    if platform == "paimon" and (place := _WAREHOUSE_PATH.search(values.get("path", ""))):
        values |= {"@db": place[1], "@table": place[2]}
    if connector == "sqlserver-cdc" and "." not in values.get("table-name", ""):
        values.setdefault("schema-name", "dbo")
    if connector == "mongodb-cdc" and (collection := values.get("collection")):
        values["collection"] = collection.removeprefix(f"{values.get('database')}.")

    def fill(slot: re.Match[str]) -> str:
        key = next((key for key in slot[1].split("|") if values.get(key)), None)
        if key is None:
            if slot[2]:
                return ""
            raise UnknownDataset(f"it has no `{slot[1].split('|')[0]}` option")
        if not key.startswith("@") and _NOT_A_NAME.search(values[key]):
            raise UnknownDataset(f"its `{key}` is a pattern or a list, not a name")
        return values[key] + ("." if slot[2] else "")

    name = _SLOT.sub(fill, template)
    if platform == "oracle":
        return [Dataset(platform, name.lower(), folds_case=True)]
    if platform not in ("kafka", "pulsar"):
        return [Dataset(platform, name)]
    topics = list(filter(None, map(str.strip, name.split(";"))))
    if platform == "kafka" and not all(map(_TOPIC.fullmatch, topics)):
        raise UnknownDataset("its `topic` is not a name that Kafka allows")
    return [Dataset(platform, _pulsar_topic(t) if platform == "pulsar" else t) for t in topics]


def stored_field(dataset: Dataset, table: str, column: str) -> str | None:
    """Returns a column's name in DataHub, or None if only a system table has it."""
    if dataset.platform in WITH_SYSTEM_TABLES and "$" in table:
        kind = table.rpartition("$")[2]
        has_changes = kind in ("audit_log", "binlog") and column != "rowkind"
        if not (has_changes or kind == "ro" or kind.startswith("branch_")):
            return None
    return column.lower() if dataset.folds_case else column


def _pulsar_topic(topic: str) -> str:
    if "://" in topic:
        return topic
    return f"persistent://{topic if '/' in topic else f'public/default/{topic}'}"


def _jdbc(options: Options) -> Dataset:
    url = options.get("url", "")
    dialect = dialect_of(url)
    database, _, schema = url.partition(":///")[2].partition(_SCHEMA_SETTING)
    written = options.get("table-name", "")
    if not written or "(" in written:
        raise UnknownDataset("its `table-name` is missing or is a query")
    # Flink passes the name on as it is, so the database folds what is not quoted.
    parts = [
        part[1:-1] if part[0] in '"`[' else part.lower() if dialect.folds_case else part
        for part in re.findall(r'"[^"]+"|`[^`]+`|\[[^\]]+\]|[^.]+', written)
    ]
    defaults = (
        [database, schema or dialect.default_schema] if dialect.parts == 3 else [database or schema]
    )
    full = [*defaults[: max(dialect.parts - len(parts), 0)], *parts]
    if not parts or not all(full):
        raise UnknownDataset("neither its URL nor its `table-name` gives the database and schema")
    name = ".".join(filter(None, full))
    keeps_case = not dialect.folds_case or dialect.platform == "postgres"
    return Dataset(dialect.platform, name if keeps_case else name.lower(), dialect.folds_case)


def _files(options: Options) -> Dataset:
    address = options.get("path", "")
    scheme, host, path = re.findall(r"(?s)^(?:(\w+):(?://([^/]*))?)?(.*)", address)[0]
    platform = FILE_SYSTEMS.get(scheme.lower(), scheme.lower())
    # A bucket or a container is part of the name. A name node is not.
    name = path if platform in ("hdfs", "file") else host.split("@")[0] + path
    if not name.strip("/"):
        raise UnknownDataset("it has no `path` option")
    return Dataset(platform, name.strip("/"))


_BY_ADDRESS: dict[str, Callable[[Options], Dataset]] = {"jdbc": _jdbc, "filesystem": _files}
