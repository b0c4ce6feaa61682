"""A table's options name its dataset as DataHub's own source for that platform does."""

import pytest

from metadata_assets.sources.flink.tables import connectors

CDC = {"database-name": "shop", "schema-name": "sales", "table-name": "orders"}


def named(connector, options):
    options = connectors.naming_options({"connector": connector, **options})
    return " ".join(f"{d.platform}:{d.name}" for d in connectors.datasets(options, "db", "t"))


@pytest.mark.parametrize(
    ("url", "table", "dataset"),
    [
        ("postgresql://h:5432/crm", "users", "postgres:crm.public.users"),
        ("postgresql://h/crm?currentSchema=app&ssl=true", "Users", "postgres:crm.app.users"),
        ("postgresql://h1:1,h2:2/crm", 'app."Users"', "postgres:crm.app.Users"),
        ("postgresql://me:p/w@h/crm", "app.users", "postgres:crm.app.users"),
        ("mysql://h:3306/shop?useSSL=false", "Orders", "mysql:shop.Orders"),
        ("mysql://h/shop", "`other`.`orders`", "mysql:other.orders"),
        ("mysql:loadbalance://h1,h2/shop", "orders", "mysql:shop.orders"),
        ("mariadb://h/shop", "orders", "mariadb:shop.orders"),
        ("sqlserver://h:1433;databaseName=Shop;user=u", "Orders", "mssql:Shop.dbo.Orders"),
        ("sqlserver://h;database=Shop", "[sales].[Orders]", "mssql:Shop.sales.Orders"),
        ("oracle:thin:@//h:1521/service", "HR.STAFF", "oracle:hr.staff"),
        ("oracle:thin:me/pw@h:1521:sid", "HR.STAFF", "oracle:hr.staff"),
        ("db2://h:50000/SAMPLE:currentSchema=APP;", "STAFF", "db2:SAMPLE.APP.STAFF"),
        ("redshift://h:5439/dev", "Sales", "redshift:dev.public.sales"),
        ("snowflake://h/?db=DW&schema=MART", "SALES", "snowflake:dw.mart.sales"),
        ("clickhouse://h:8123/logs", "hits", "clickhouse:logs.hits"),
    ],
)
def test_jdbc(url, table, dataset):
    assert named("jdbc", {"url": f"jdbc:{url}", "table-name": table}) == dataset


@pytest.mark.parametrize(
    ("path", "dataset"),
    [
        ("s3a://bucket/raw/orders/", "s3:bucket/raw/orders"),
        ("s3://key:se/cret@bucket/raw", "s3:bucket/raw"),
        ("gs://bucket/raw", "gcs:bucket/raw"),
        ("abfss://box@account.example/raw?sig=x", "abs:box/raw"),
        ("hdfs://namenode:8020/data/raw", "hdfs:data/raw"),
        ("file:///data/raw", "file:data/raw"),
        ("/data/raw", "file:data/raw"),
    ],
)
def test_files(path, dataset):
    assert named("filesystem", {"path": path}) == dataset


@pytest.mark.parametrize(
    ("connector", "options", "datasets"),
    [
        ("kafka", {"topic": "a.b; c"}, "kafka:a.b kafka:c"),
        ("upsert-kafka", {"topic": "orders"}, "kafka:orders"),
        ("mysql-cdc", CDC, "mysql:shop.orders"),
        ("postgres-cdc", CDC, "postgres:shop.sales.orders"),
        ("sqlserver-cdc", CDC, "mssql:shop.sales.orders"),
        ("db2-cdc", {"database-name": "S", "table-name": "APP.T"}, "db2:S.APP.T"),
        ("oracle-cdc", CDC | {"table-name": "ORDERS"}, "oracle:sales.orders"),
        ("mongodb-cdc", {"database": "d", "collection": "c"}, "mongodb:d.c"),
        ("mongodb-cdc", {"database": "d", "collection": "d.c"}, "mongodb:d.c"),
        ("sqlserver-cdc", {"database-name": "d", "table-name": "t"}, "mssql:d.dbo.t"),
        ("sqlserver-cdc", {"database-name": "d", "table-name": "s.t"}, "mssql:d.s.t"),
        ("mongodb", {"database": "d", "collection": "c"}, "mongodb:d.c"),
        ("hive", {}, "hive:db.t"),
        ("iceberg", {"catalog-database": "dw", "catalog-table": "x"}, "iceberg:dw.x"),
        ("paimon", {}, "paimon:db.t"),
        ("hudi", {"hoodie.table.name": "x"}, "hudi:db.x"),
        ("elasticsearch-7", {"index": "logs"}, "elasticsearch:logs"),
        ("opensearch-2", {"index": "logs"}, "opensearch:logs"),
        ("hbase-2.2", {"table-name": "ns:t"}, "hbase:ns:t"),
        ("kinesis", {"stream": "s", "aws.region": "eu-west-1"}, "kinesis:eu-west-1.s"),
        ("kinesis", {"stream.arn": "arn:aws:kinesis:eu-west-1:1:stream/s"}, "kinesis:eu-west-1.s"),
        ("dynamodb", {"table-name": "T", "aws.region": "eu-west-1"}, "dynamodb:eu-west-1.T"),
        ("clickhouse", {"table-name": "hits"}, "clickhouse:default.hits"),
        ("doris", {"table.identifier": "d.t"}, "doris:d.t"),
        ("starrocks", CDC, "starrocks:default_catalog.shop.orders"),
        ("cassandra", {"keyspace": "k", "table": "t"}, "cassandra:k.t"),
        ("pulsar", {"topics": "t"}, "pulsar:persistent://public/default/t"),
        ("rabbitmq", {"queue": "q"}, "rabbitmq:q"),
        ("hudi", {"hive_sync.db": "dw", "hive_sync.table": "orders"}, "hudi:dw.orders"),
        ("paimon", {"path": "s3://lake/dw.db/orders"}, "paimon:dw.orders"),
        ("datagen", {}, "datagen:db.t"),
    ],
)
def test_other_connectors(connector, options, datasets):
    assert named(connector, options) == datasets


@pytest.mark.parametrize(
    ("connector", "options", "reason"),
    [
        ("kafka", {"topic-pattern": "a.*"}, "no `topic` option"),
        *(
            (connector, {key: f"{start}{spelling}"}, "variable")
            for connector, key, start in [("kafka", "topic", ""), ("filesystem", "path", "s3://b/")]
            for spelling in (
                "${T}",
                "$T",
                "$(T)",
                "{{ t }}",
                "{t}",
                "%(t)s",
                "%TOPIC%",
                "@t@",
                "<t>",
            )
        ),
        ("kafka", {"topic": "out$T"}, "not a name that Kafka allows"),
        ("jdbc", {"url": "$JDBC_URL", "table-name": "t"}, "variable"),
        ("jdbc", {"url": "jdbc:mysql://h/$DB", "table-name": "t"}, "variable"),
        ("jdbc", {"url": "jdbc:mysql://h/d", "table-name": "t_$STAGE"}, "variable"),
        ("mysql-cdc", CDC | {"table-name": "orders_[0-9]+"}, "is a pattern"),
        ("elasticsearch-7", {"index": "logs-{ts|yyyy}"}, "is a pattern"),
        ("sqlserver-cdc", CDC | {"table-name": "dbo.a,dbo.b"}, "or a list"),
        ("jdbc", {"url": "jdbc:h2:mem:x", "table-name": "t"}, "no dialect we know"),
        ("jdbc", {"url": "jdbc:mysql://h", "table-name": "t"}, "gives the database"),
        ("jdbc", {"url": "jdbc:mysql://h/d", "table-name": "(SELECT 1) t"}, "is a query"),
        ("filesystem", {}, "no `path`"),
        ("home-made", {}, "`home-made`"),
    ],
)
def test_what_names_no_dataset_is_not_guessed(connector, options, reason):
    with pytest.raises(connectors.UnknownDataset, match=reason):
        named(connector, options)
