# Jobs whose plans invite a wrong answer. `python -m benchmarks.flink_record_traps` records them,
# and test_traps.py has what is expected. Each script starts in the database hub.p.
setup:
  sql: |
    CREATE TABLE src (id BIGINT, a STRING, b STRING, ts TIMESTAMP(3), pt AS PROCTIME(), WATERMARK FOR ts AS ts) WITH ($kafka, 'topic'='p.src');
    CREATE TABLE o1 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.out');
    CREATE TABLE o2 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.out2');
    CREATE TABLE s2 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.s2');
    CREATE TABLE s3 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.s3');
    CREATE TABLE m3 (id BIGINT, x STRING, y STRING, z STRING) WITH ($blackhole);
    CREATE TABLE sums (id BIGINT, total BIGINT) WITH ($blackhole);
    CREATE TABLE acct (id BIGINT, a STRING, b STRING) WITH ($jdbc, 'table-name'='acct');
    CREATE TABLE items (id BIGINT, price BIGINT, discount BIGINT, state STRING) WITH ($jdbc, 'table-name'='items');
    CREATE TABLE keyed (id BIGINT, gate BIGINT, PRIMARY KEY (id) NOT ENFORCED) WITH ('connector'='datagen');
    CREATE TABLE sales (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.sales');
    CREATE TABLE hub.staging.sales (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.raw_sales');
    CREATE TABLE hub.staging.totals (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.staging');
    CREATE TABLE hub.staging.clicks (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.staging');
    CREATE TABLE archive (id BIGINT, a STRING) WITH ($files, 'path'='$data/archive');
    CREATE TABLE kp (k_id BIGINT, a STRING, sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp') WITH ($kafka, 'topic'='p.eu', 'key.format'='json', 'key.fields'='k_id', 'key.fields-prefix'='k_', 'value.fields-include'='EXCEPT_KEY');
lake:
  only: "1.20"
  sql: |
    CREATE CATALOG house WITH ('type'='paimon', 'warehouse'='$data/house');
    CREATE DATABASE house.ods;
    CREATE DATABASE house.dwd;
    CREATE TABLE house.`default`.stock (id BIGINT, a STRING, PRIMARY KEY (id) NOT ENFORCED);
    CREATE TABLE house.ods.sales (id BIGINT, a STRING);
    CREATE TABLE house.dwd.sales (id BIGINT, a STRING);
namesake:
  sql: |
    SET 'pipeline.name' = 'totals';
    USE CATALOG default_catalog;
    CREATE TEMPORARY TABLE totals (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.live');
    INSERT INTO totals SELECT id, b FROM hub.p.src;
namesake_is_the_source:
  sql: |
    SET 'pipeline.name' = 'clicks';
    USE CATALOG default_catalog;
    CREATE TEMPORARY TABLE clicks (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.live');
    INSERT INTO clicks SELECT * FROM hub.staging.clicks;
one_name:
  sql: |
    SET 'pipeline.name' = 'router';
    INSERT INTO o1 SELECT id, a FROM src;
    INSERT INTO o2 SELECT id, b FROM src;
temporary:
  sql: |
    SET 'pipeline.name' = 'temporary';
    CREATE TEMPORARY TABLE e1 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.eu');
    CREATE TEMPORARY TABLE e2 (id BIGINT, a STRING) WITH ($kafka, 'topic'='p.live');
    INSERT INTO e2 SELECT id, a FROM e1;
audit_log:
  only: "1.20"
  sql: INSERT INTO sums SELECT id, CHAR_LENGTH(rowkind || a) FROM house.`default`.`stock$$audit_log`
read_optimized:
  only: "1.20"
  sql: INSERT INTO sums SELECT id, CHAR_LENGTH(a) FROM house.`default`.`stock$$ro`
snapshots:
  only: "1.20"
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    INSERT INTO sums SELECT snapshot_id, schema_id FROM house.`default`.`stock$$snapshots`;
prefix_read:
  sql: INSERT INTO o1 SELECT k_id, CAST(sent AS STRING) FROM kp
prefix_written:
  sql: INSERT INTO kp SELECT id, a, CAST(ts AS TIMESTAMP_LTZ(3)) FROM src
constant_in_a_lookup:
  sql: INSERT INTO o1 SELECT s.id, q.a FROM src s JOIN acct FOR SYSTEM_TIME AS OF s.pt q ON s.id = q.id AND q.a = 'gold'
constant_after_a_lookup:
  sql: INSERT INTO o2 SELECT s.id, q.a FROM src s JOIN acct FOR SYSTEM_TIME AS OF s.pt q ON s.id = q.id WHERE q.a = 'gold'
materialized:
  sql: |
    CREATE MATERIALIZED TABLE mat WITH ($kafka, 'topic'='p.live') FRESHNESS = INTERVAL '10' MINUTE REFRESH_MODE = CONTINUOUS AS SELECT id, a FROM src;
    INSERT INTO o1 SELECT id, a FROM mat;
layers:
  sql: |
    SET 'pipeline.name' = 'layers';
    INSERT INTO hub.p.sales SELECT id, UPPER(a) FROM hub.staging.sales;
lake_layers:
  only: "1.20"
  sql: |
    SET 'pipeline.name' = 'lake_layers';
    INSERT INTO house.dwd.sales SELECT id, UPPER(a) FROM house.ods.sales;
named_files:
  sql: |
    SET 'pipeline.name' = 'named_files';
    INSERT INTO archive SELECT id, b FROM src;
multi_join:
  only: "2.3"
  sql: |
    SET 'table.optimizer.multi-join.enabled' = 'true';
    INSERT INTO m3 SELECT o1.id, s3.a, o1.a, s2.a FROM o1 JOIN s2 ON o1.id = s2.id JOIN s3 ON s2.id = s3.id;
like:
  sql: |
    SET 'pipeline.name' = 'like';
    CREATE TEMPORARY TABLE lk WITH ('topic'='p.live') LIKE hub.p.o1;
    INSERT INTO lk SELECT id, b FROM src;
to_changelog:
  only: "2.3"
  sql: INSERT INTO m3 SELECT id, op, a, a FROM TO_CHANGELOG(input => TABLE s2)
jdbc_scan:
  sql: INSERT INTO sums SELECT id, SUM(price * (1 - discount)) FROM items WHERE state = 'paid' GROUP BY id
count_of_a_key:
  sql: INSERT INTO sums SELECT gate, COUNT(id) FROM keyed GROUP BY gate
literal_with_the_columns_name:
  sql: INSERT INTO sums SELECT id, 7 AS gate FROM keyed WHERE gate = 7
hinted_source:
  sql: INSERT INTO o1 SELECT id, a FROM acct /*+ OPTIONS('table-name'='old_acct') */
