# Labelled as in first.yml.
cumulate_and_window_dedup:
  sql: |
    CREATE TABLE mart.latest (w TIMESTAMP(3), driver BIGINT, last_city STRING) WITH ($blackhole);
    INSERT INTO mart.latest SELECT window_time, driver_id, city FROM (
      SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, driver_id ORDER BY ts DESC) AS n
      FROM TABLE(CUMULATE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE))) WHERE n = 1
  writes:
    latest: {from: trips, w: trips.ts, driver: trips.driver_id, last_city: trips.city}

cascading_windows:
  sql: |
    CREATE TABLE mart.hourly (h TIMESTAMP(3), peak DOUBLE, spread DOUBLE) WITH ($blackhole);
    CREATE TEMPORARY VIEW minutes AS SELECT window_time AS t, city, SUM(km) AS km, STDDEV_POP(CAST(fare AS DOUBLE)) AS sd
      FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, window_time, city;
    INSERT INTO mart.hourly SELECT window_start, MAX(km), AVG(sd) FROM TABLE(TUMBLE(TABLE minutes, DESCRIPTOR(t), INTERVAL '1' HOUR)) GROUP BY window_start, window_end
  writes:
    hourly: {from: trips, h: trips.ts, peak: trips.km, spread: trips.fare}

session_tvf:
  sql: |
    CREATE TABLE mart.bursts (driver BIGINT, seconds INT, first_city STRING) WITH ($blackhole);
    INSERT INTO mart.bursts SELECT driver_id, TIMESTAMPDIFF(SECOND, window_start, window_end), MIN(city)
    FROM TABLE(SESSION(TABLE trips PARTITION BY driver_id, DESCRIPTOR(ts), INTERVAL '5' MINUTE)) GROUP BY driver_id, window_start, window_end
  writes:
    bursts: {from: trips, driver: trips.driver_id, seconds: trips.ts, first_city: trips.city}

join_with_own_aggregate:
  sql: |
    CREATE TABLE mart.shares (id BIGINT, km DOUBLE, total DOUBLE, cur STRING) WITH ($blackhole);
    INSERT INTO mart.shares SELECT a.id, a.km, b.km, b.cur FROM (SELECT id, city, CAST(fare AS DOUBLE) AS km, UPPER(city) AS cur FROM trips) a
    JOIN (SELECT city, SUM(km) AS km, MAX(cur) AS cur FROM trips GROUP BY city) b ON a.city = b.city
  writes:
    shares: {from: trips, id: trips.id, km: trips.fare, total: trips.km, cur: trips.cur}

like_named_sides:
  sql: |
    SET 'table.exec.simplify-operator-name-enabled' = 'false';
    CREATE TABLE mart.pairs (a STRING, b STRING, c STRING) WITH ($blackhole);
    INSERT INTO mart.pairs SELECT d.name, c.name, f.name FROM drivers d JOIN cars c ON d.id = c.id JOIN fines f ON f.id = c.id
  writes:
    pairs: {from: drivers cars fines, a: drivers.name, b: cars.name, c: fines.name}

reused_right_side:
  sql: |
    CREATE TABLE mart.fine_names (id BIGINT, name STRING) WITH ($blackhole);
    CREATE TABLE mart.both_names (mine STRING, theirs STRING) WITH ($blackhole);
    CREATE TEMPORARY VIEW f AS SELECT id, name FROM fines WHERE amount > 1;
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.fine_names SELECT * FROM f;
    INSERT INTO mart.both_names SELECT s.name, f.name FROM (SELECT id, name FROM shifts) s JOIN f ON s.id = f.id; END
  writes:
    fine_names: {from: fines, id: fines.id, name: fines.name}
    both_names: {from: shifts fines, mine: shifts.name, theirs: fines.name}

unpivot:
  sql: |
    CREATE TABLE mart.facts (id BIGINT, what STRING, val STRING) WITH ($kafka, 'topic'='measures');
    INSERT INTO mart.facts SELECT id, 'city', city FROM trips UNION ALL SELECT id, 'cur', cur FROM trips
    UNION ALL SELECT driver_id, 'km', CAST(km AS STRING) FROM trips UNION ALL SELECT trip_id, note, CAST(fare AS STRING) FROM tips
  datasets: {facts: "kafka:measures"}
  writes:
    facts: {from: trips tips, id: trips.id trips.driver_id tips.trip_id, what: tips.note, val: trips.city trips.cur trips.km tips.fare}

union_distinct_top:
  sql: |
    CREATE TABLE mart.places (place STRING, n BIGINT) WITH ($blackhole);
    INSERT INTO mart.places SELECT town, COUNT(who) AS n FROM (SELECT city AS town, driver_id AS who FROM trips UNION SELECT city, id FROM drivers) GROUP BY town ORDER BY n DESC LIMIT 5
  writes:
    places: {from: trips drivers, place: trips.city drivers.city, n: trips.driver_id drivers.id}

plain_copies:
  sql: |
    SET 'pipeline.name' = 'copies';
    CREATE TABLE mart.fx_copy (c STRING, r DECIMAL(10, 4), t TIMESTAMP(3), PRIMARY KEY (c) NOT ENFORCED) WITH ($upsert, 'topic'='fx-copy');
    CREATE TABLE mart.swapped (name STRING, n BIGINT) WITH ($kafka, 'topic'='swapped');
    CREATE TABLE mart.tips_copy (a BIGINT, b BIGINT, c DECIMAL(10, 2), d STRING, e TIMESTAMP(3)) WITH ($kafka, 'topic'='tips-copy');
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.fx_copy SELECT * FROM fx;
    INSERT INTO mart.swapped SELECT city, id FROM drivers;
    INSERT INTO mart.tips_copy SELECT * FROM tips; END
  datasets: {fx_copy: "kafka:fx-copy", swapped: "kafka:swapped", tips_copy: "kafka:tips-copy"}
  writes:
    fx_copy: {from: fx, c: fx.cur, r: fx.rate, t: fx.ts}
    swapped: {from: drivers, name: drivers.city, n: drivers.id}
    tips_copy: {from: tips, a: tips.id, b: tips.trip_id, c: tips.fare, d: tips.note, e: tips.ts}

keyword_columns:
  sql: |
    CREATE TABLE `Raw Log` (`HOUR` INT, `DATE` STRING, `select` STRING, `user-agent` STRING, `1st` INT, `it's` STRING, `AND` BOOLEAN, `when` TIMESTAMP(3)) WITH ($kafka, 'topic'='raw_log');
    CREATE TABLE mart.tidy (`h (local)` BIGINT, d DATE, s STRING, n INT, ok BOOLEAN) WITH ($blackhole);
    INSERT INTO mart.tidy SELECT EXTRACT(HOUR FROM `when`) AS `h (local)`, CAST(`select` AS DATE), `user-agent` || `it's` || `DATE`, `1st` - 1 + `HOUR`, `1st` > 0 AND `select` IS NULL FROM `Raw Log`
  datasets: {log: "kafka:raw_log"}
  writes:
    tidy: {from: log, h (local): log.when, d: log.select, s: log.user-agent log.it's log.DATE, n: log.1st log.HOUR, ok: log.1st log.select}

constructors:
  sql: |
    CREATE TABLE mart.docs (r ROW<a STRING, b DOUBLE>, m MAP<STRING, STRING>, l ARRAY<DOUBLE>, first_stop STRING, day_of TIMESTAMP(3), n INT) WITH ($blackhole);
    INSERT INTO mart.docs SELECT ROW(car, lon), MAP['body', body], ARRAY[lon, readings['oil']], stops[1].name, FLOOR(CAST(sent AS TIMESTAMP(3)) TO DAY),
      COALESCE(TRY_CAST(body AS INT), IF(car IS NULL, -1, CARDINALITY(stops))) FROM (SELECT *, p.pos.lon AS lon FROM pings p)
  writes:
    docs: {from: pings, r: pings.car pings.pos, m: pings.body, l: pings.pos pings.readings, first_stop: pings.stops, n: pings.body pings.car pings.stops}

table_function:
  sql: |
    CREATE TEMPORARY FUNCTION f AS 'SplitWords';
    CREATE TABLE mart.words (id BIGINT, w STRING, size INT) WITH ($blackhole);
    INSERT INTO mart.words SELECT id, w, size FROM trips LEFT JOIN LATERAL TABLE(f(CAST(km AS STRING))) AS t(w, size) ON TRUE
  writes:
    words: {from: trips, id: trips.id, w: trips.km, size: trips.km}

retracting_aggregates:
  sql: |
    SET 'table.exec.mini-batch.enabled' = 'true';
    SET 'table.exec.mini-batch.allow-latency' = '1s';
    SET 'table.exec.mini-batch.size' = '100';
    CREATE TABLE mart.histogram (n BIGINT, drivers BIGINT, mean DOUBLE, top STRING) WITH ($blackhole);
    INSERT INTO mart.histogram SELECT n, COUNT(driver_id), AVG(km), MAX(city) FROM (SELECT driver_id, COUNT(cur) AS n, SUM(km) AS km, LAST_VALUE(city) AS city FROM trips GROUP BY driver_id) GROUP BY n
  writes:
    histogram: {from: trips, n: trips.cur, drivers: trips.driver_id, mean: trips.km, top: trips.city}

hinted_topics:
  topics: 2
  sql: |
    CREATE TABLE mart.replayed (note STRING) WITH ($blackhole);
    INSERT INTO mart.replayed SELECT note FROM tips /*+ OPTIONS('topic'='fx-rates;car_pings', 'properties.ssl.key.password'='hint-pw') */
  writes:
    replayed: {from: fx pings, note: fx.note pings.note}

batch_union_into_fused_join:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.costs (who STRING, what STRING, total DOUBLE) WITH ($blackhole);
    INSERT INTO mart.costs SELECT d.name, u.what, u.total FROM (
      SELECT driver_id, MAX(name) AS what, SUM(v) AS total FROM (SELECT driver_id, name, amount AS v FROM fines UNION ALL SELECT driver_id, dt, hours FROM shifts) GROUP BY driver_id) u
    JOIN drivers d ON d.id = u.driver_id
  writes:
    costs: {from: fines shifts drivers, who: drivers.name, what: fines.name shifts.dt, total: fines.amount shifts.hours}

batch_set_operations:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.clean_drivers (id BIGINT, name STRING) WITH ($files, 'path'='$data/clean');
    INSERT INTO mart.clean_drivers SELECT id, name FROM drivers WHERE id NOT IN (SELECT driver_id FROM fines) AND EXISTS (SELECT 1 FROM shifts WHERE driver_id = drivers.id)
  datasets: {clean_drivers: "file:data/clean"}
  writes:
    clean_drivers: {from: drivers fines shifts, id: drivers.id, name: drivers.name}

batch_cube_distinct:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.cubed (dt STRING, name STRING, drivers BIGINT, ids BIGINT, hours DOUBLE) WITH ($blackhole);
    INSERT INTO mart.cubed SELECT dt, name, COUNT(DISTINCT driver_id), COUNT(DISTINCT id), SUM(hours) FROM shifts GROUP BY CUBE (dt, name)
  writes:
    cubed: {from: shifts, dt: shifts.dt, name: shifts.name, drivers: shifts.driver_id, ids: shifts.id, hours: shifts.hours}

batch_windows:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.daily (d TIMESTAMP(3), who BIGINT, hours DOUBLE) WITH ($blackhole);
    INSERT INTO mart.daily SELECT TUMBLE_END(t, INTERVAL '1' DAY), driver_id, AVG(hours) FROM (SELECT *, TO_TIMESTAMP(dt, 'yyyy-MM-dd') AS t FROM shifts) GROUP BY driver_id, TUMBLE(t, INTERVAL '1' DAY)
  writes:
    daily: {from: shifts, d: shifts.dt, who: shifts.driver_id, hours: shifts.hours}

batch_top_and_lag:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.longest (id BIGINT, r BIGINT, before_it STRING, nth BIGINT) WITH ($blackhole);
    INSERT INTO mart.longest SELECT id, r, LAG(name) OVER (PARTITION BY driver_id ORDER BY dt), ROW_NUMBER() OVER (PARTITION BY name ORDER BY id)
    FROM (SELECT *, RANK() OVER (PARTITION BY dt ORDER BY hours DESC) AS r FROM shifts) WHERE r < 3
  writes:
    longest: {from: shifts, id: shifts.id, r: shifts.dt shifts.hours, before_it: shifts.name shifts.driver_id shifts.dt, nth: shifts.name shifts.id}

batch_self_joins:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.chain (a STRING, b DOUBLE, c STRING, d STRING) WITH ($blackhole);
    INSERT INTO mart.chain SELECT /*+ BROADCAST(y, z, w) */ x.name, y.amount, z.name, w.label FROM shifts x JOIN fines y ON x.id = y.id JOIN fines z ON y.driver_id = z.id JOIN days w ON w.label = z.name
  writes:
    chain: {from: shifts fines days, a: shifts.name, b: fines.amount, c: fines.name, d: days.label}

compacted_files:
  sql: |
    SET 'execution.checkpointing.interval' = '60s';
    CREATE TABLE mart.by_day (id BIGINT, d STRING) PARTITIONED BY (d) WITH ($files, 'path'='$data/by_day', 'auto-compaction'='true', 'sink.partition-commit.policy.kind'='success-file');
    CREATE TABLE mart.notes (id BIGINT, d STRING) PARTITIONED BY (d) WITH ($files, 'path'='$data/notes', 'sink.partition-commit.policy.kind'='success-file');
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.by_day SELECT id, DATE_FORMAT(ts, 'yyyy-MM-dd') FROM tips;
    INSERT INTO mart.notes SELECT trip_id, note FROM tips; END
  datasets: {by_day: "file:data/by_day", notes: "file:data/notes"}
  writes:
    by_day: {from: tips, id: tips.id, d: tips.ts}
    notes: {from: tips, id: tips.trip_id, d: tips.note}

paimon_append_and_lookup:
  only: "1.20"
  sql: |
    SET 'execution.checkpointing.interval' = '60s';
    CREATE CATALOG pond WITH ('type'='paimon', 'warehouse'='$data/pond');
    CREATE TABLE pond.`default`.zones (city STRING, zone STRING, PRIMARY KEY (city) NOT ENFORCED) WITH ('bucket'='1');
    CREATE TABLE pond.`default`.zoned (id BIGINT, zone STRING);
    CREATE TABLE mart.zone_counts (zone STRING, n BIGINT) WITH ($blackhole);
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO pond.`default`.zoned SELECT t.id, z.zone FROM trips t JOIN pond.`default`.zones FOR SYSTEM_TIME AS OF t.pt z ON t.city = z.city;
    INSERT INTO mart.zone_counts SELECT zone, COUNT(city) FROM pond.`default`.zones /*+ OPTIONS('consumer-id'='c', 'consumer.expiration-time'='1 d') */ GROUP BY zone; END
  datasets: {zones: "paimon:default.zones", zoned: "paimon:default.zoned"}
  writes:
    zoned: {from: trips zones, id: trips.id, zone: zones.zone}
    zone_counts: {from: zones, zone: zones.zone, n: zones.city}

iceberg_streaming:
  only: "1.20"
  sql: |
    SET 'execution.checkpointing.interval' = '60s';
    SET 'table.exec.iceberg.use-v2-sink' = 'true';
    CREATE CATALOG berg WITH ('type'='iceberg', 'catalog-type'='hadoop', 'warehouse'='$data/berg');
    CREATE DATABASE berg.raw_zone;
    CREATE TABLE berg.raw_zone.events (id BIGINT, kind STRING);
    CREATE TABLE berg.raw_zone.kinds (k STRING, id BIGINT);
    INSERT INTO berg.raw_zone.kinds SELECT LOWER(kind), id FROM berg.raw_zone.events /*+ OPTIONS('streaming'='true') */
  datasets: {events: "iceberg:raw_zone.events", kinds: "iceberg:raw_zone.kinds"}
  writes:
    kinds: {from: events, k: events.kind, id: events.id}
