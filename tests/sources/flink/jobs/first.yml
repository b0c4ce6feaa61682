# Each job's `writes` is model-labelled from its SQL: by output, its inputs and each column's.
# An output is a blackhole table in hub.mart unless the job's `datasets` says otherwise.
# `topics` is how many must show in its metrics before it counts as started.
interval_join:
  sql: |
    CREATE TABLE mart.tipped (trip BIGINT, total DECIMAL(12, 2), lag_s INT, at_time TIMESTAMP(3)) WITH ($kafka, 'topic'='tipped');
    INSERT INTO mart.tipped SELECT t.id, t.fare + p.fare, TIMESTAMPDIFF(SECOND, t.ts, p.ts), CAST(p.ts AS TIMESTAMP(3))
    FROM trips t, tips p WHERE t.id = p.trip_id AND p.ts BETWEEN t.ts AND t.ts + INTERVAL '2' HOUR
  datasets: {tipped: "kafka:tipped"}
  writes:
    tipped: {from: trips tips, trip: trips.id, total: trips.fare tips.fare, lag_s: trips.ts tips.ts, at_time: tips.ts}

versioned_join:
  sql: |
    SET 'pipeline.name' = 'fares in euro';
    CREATE TABLE mart.euro_fares (id BIGINT, euro DOUBLE) WITH ($jdbc, 'table-name'='report.euro_fares');
    INSERT INTO mart.euro_fares SELECT t.id, t.fare * r.rate FROM trips t LEFT JOIN fx FOR SYSTEM_TIME AS OF t.ts r ON t.cur = r.cur
  datasets: {euro_fares: "postgres:depot.report.euro_fares"}
  writes:
    euro_fares: {from: trips fx, id: trips.id, euro: trips.fare fx.rate}

deduplicate_then_over:
  sql: |
    CREATE TABLE mart.so_far (id BIGINT, running_km DOUBLE, previous STRING) WITH ($blackhole);
    CREATE TEMPORARY VIEW once AS SELECT * FROM (SELECT id, driver_id, km, city, pt, ROW_NUMBER() OVER (PARTITION BY id ORDER BY pt) AS n FROM trips) WHERE n = 1;
    INSERT INTO mart.so_far SELECT id, SUM(km) OVER w, LAG(city) OVER w FROM once WINDOW w AS (PARTITION BY driver_id ORDER BY pt)
  writes:
    so_far: {from: trips, id: trips.id, running_km: trips.km trips.driver_id, previous: trips.city trips.driver_id}

match_recognize:
  sql: |
    CREATE TABLE mart.streaks (driver BIGINT, began TIMESTAMP(3), mean_km DOUBLE, gain DECIMAL(12, 2)) WITH ($blackhole);
    INSERT INTO mart.streaks SELECT * FROM trips MATCH_RECOGNIZE (PARTITION BY driver_id ORDER BY ts
      MEASURES FIRST(A.ts) AS began, AVG(A.km) AS mean_km, B.fare - LAST(A.fare) AS gain
      AFTER MATCH SKIP PAST LAST ROW PATTERN (A+ B) DEFINE A AS A.km < 5, B AS B.city = 'Oslo')
  writes:
    streaks: {from: trips, driver: trips.driver_id, began: trips.ts, mean_km: trips.km, gain: trips.fare}

window_top_n:
  sql: |
    CREATE TABLE mart.best_cities (until TIMESTAMP(3), city STRING, drivers BIGINT, place BIGINT) WITH ($blackhole);
    INSERT INTO mart.best_cities SELECT window_end, city, drivers, place FROM (
      SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY drivers DESC) AS place FROM (
        SELECT window_start, window_end, city, COUNT(DISTINCT driver_id) AS drivers
        FROM TABLE(HOP(TABLE trips, DESCRIPTOR(ts), INTERVAL '5' MINUTE, INTERVAL '10' MINUTE)) GROUP BY window_start, window_end, city))
    WHERE place <= 3
  writes:
    best_cities: {from: trips, until: trips.ts, city: trips.city, drivers: trips.driver_id, place: trips.ts trips.driver_id}

window_join:
  sql: |
    CREATE TABLE mart.same_minute (minute_start TIMESTAMP(3), city STRING, note STRING, tip DECIMAL(10, 2)) WITH ($blackhole);
    INSERT INTO mart.same_minute SELECT COALESCE(a.window_start, b.window_start), a.city, b.note, b.fare
    FROM (SELECT * FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' MINUTE))) a
    FULL JOIN (SELECT * FROM TABLE(TUMBLE(TABLE tips, DESCRIPTOR(ts), INTERVAL '1' MINUTE))) b
    ON a.id = b.trip_id AND a.window_start = b.window_start AND a.window_end = b.window_end
  writes:
    same_minute: {from: trips tips, minute_start: trips.ts tips.ts, city: trips.city, note: tips.note, tip: tips.fare}

session_group_window:
  sql: |
    CREATE TABLE mart.sessions (driver BIGINT, began TIMESTAMP(3), cities STRING, n BIGINT) WITH ($blackhole);
    INSERT INTO mart.sessions SELECT driver_id, SESSION_START(ts, INTERVAL '30' MINUTE), LISTAGG(city, ', '), COUNT(*)
    FROM trips GROUP BY driver_id, SESSION(ts, INTERVAL '30' MINUTE)
  writes:
    sessions: {from: trips, driver: trips.driver_id, began: trips.ts, cities: trips.city}

rollup:
  sql: |
    CREATE TABLE mart.totals (city STRING, cur STRING, km DOUBLE, dearest DECIMAL(10, 2)) WITH ($blackhole);
    INSERT INTO mart.totals SELECT city, cur, SUM(km), MAX(fare) FROM trips GROUP BY ROLLUP (city, cur)
  writes:
    totals: {from: trips, city: trips.city, cur: trips.cur, km: trips.km, dearest: trips.fare}

split_distinct:
  sql: |
    SET 'table.exec.mini-batch.enabled' = 'true';
    SET 'table.exec.mini-batch.allow-latency' = '1s';
    SET 'table.exec.mini-batch.size' = '100';
    SET 'table.optimizer.distinct-agg.split.enabled' = 'true';
    CREATE TABLE mart.city_stats (city STRING, drivers BIGINT, long_trips BIGINT, mean_km DOUBLE, PRIMARY KEY (city) NOT ENFORCED) WITH ($upsert, 'topic'='city-stats');
    INSERT INTO mart.city_stats SELECT city, COUNT(DISTINCT driver_id), COUNT(DISTINCT id) FILTER (WHERE km > 20), AVG(km) FROM trips GROUP BY city
  datasets: {city_stats: "kafka:city-stats"}
  writes:
    city_stats: {from: trips, city: trips.city, drivers: trips.driver_id, long_trips: trips.id trips.km, mean_km: trips.km}

subqueries:
  sql: |
    CREATE TABLE mart.untipped (id BIGINT, over_mean DECIMAL(20, 6)) WITH ($blackhole);
    INSERT INTO mart.untipped SELECT id, fare - (SELECT AVG(fare) FROM tips) FROM trips t
    WHERE NOT EXISTS (SELECT 1 FROM tips p WHERE p.trip_id = t.id) AND cur IN (SELECT cur FROM fx)
  writes:
    untipped: {from: trips tips fx, id: trips.id, over_mean: trips.fare tips.fare}

shared_scan:
  sql: |
    SET 'execution.checkpointing.interval' = '60s';
    CREATE TABLE mart.by_city (k STRING, v DOUBLE) WITH ($blackhole);
    CREATE TABLE mart.by_currency (k STRING, v DOUBLE) WITH ($blackhole);
    CREATE TABLE mart.named (k STRING, v DOUBLE) WITH ($kafka, 'topic'='named');
    CREATE TABLE mart.archive (k STRING, v DOUBLE) WITH ($files, 'path'='$data/archive');
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.by_city SELECT k, SUM(v) FROM (SELECT UPPER(city) AS k, km * 2 AS v FROM trips) GROUP BY k;
    INSERT INTO mart.named SELECT d.name, t.km FROM trips t JOIN drivers FOR SYSTEM_TIME AS OF t.pt d ON t.driver_id = d.id;
    INSERT INTO mart.by_currency SELECT k, SUM(v) FROM (SELECT UPPER(cur) AS k, CAST(fare AS DOUBLE) AS v FROM trips) GROUP BY k;
    INSERT INTO mart.archive SELECT cur, km FROM trips; END
  datasets: {named: "kafka:named", archive: "file:data/archive"}
  writes:
    by_city: {from: trips, k: trips.city, v: trips.km}
    named: {from: trips drivers, k: drivers.name, v: trips.km}
    by_currency: {from: trips, k: trips.cur, v: trips.fare}
    archive: {from: trips, k: trips.cur, v: trips.km}

union_into_join:
  sql: |
    CREATE TABLE mart.money (who STRING, amount DOUBLE, kind STRING) WITH ($blackhole);
    INSERT INTO mart.money SELECT d.name, u.amount, u.kind FROM (
      SELECT driver_id AS id, CAST(fare AS DOUBLE) AS amount, cur AS kind FROM trips
      UNION ALL SELECT driver_id, km, 'km' FROM trips
      UNION ALL SELECT driver_id, amount, name FROM fines) u JOIN drivers d ON u.id = d.id
  writes:
    money: {from: trips fines drivers, who: drivers.name, amount: trips.fare trips.km fines.amount, kind: trips.cur fines.name}

awkward_literals:
  sql: |
    CREATE TABLE mart.remarks (a STRING, b STRING, c STRING, d BOOLEAN, e STRING, f BIGINT) WITH ($blackhole);
    INSERT INTO mart.remarks SELECT CONCAT('driver''s fare, km: (', city), CASE WHEN km BETWEEN 1 AND 5 THEN 'id AS km' WHEN cur IN ('a]', 'b') THEN 'it''s' ELSE '' END,
      DATE_FORMAT(ts, 'yyyy-MM-dd''T''HH'), cur LIKE '%,%', REGEXP_REPLACE(TRIM(BOTH '''' FROM city), '[(\[]', '<br/>'), EXTRACT(HOUR FROM ts) + id FROM trips
  writes:
    remarks: {from: trips, a: trips.city, b: trips.km trips.cur, c: trips.ts, d: trips.cur, e: trips.city, f: trips.ts trips.id}

unnest_and_json:
  sql: |
    CREATE TABLE mart.readings (car STRING, sensor STRING, reading DOUBLE, stop STRING, lat DOUBLE, engine STRING, doc STRING) WITH ($blackhole);
    INSERT INTO mart.readings SELECT car, k, v, s.name, p.pos.lat, JSON_VALUE(body, '$$.engine'), JSON_OBJECT('car' VALUE car, 'part' VALUE part)
    FROM pings p CROSS JOIN UNNEST(readings) AS r(k, v) CROSS JOIN UNNEST(stops) AS s(name, wait)
  writes:
    readings: {from: pings, car: pings.car, sensor: pings.readings, reading: pings.readings, stop: pings.stops, lat: pings.pos, engine: pings.body, doc: pings.car}

metadata_columns:
  sql: |
    SET 'pipeline.name' = 'forward pings';
    CREATE TABLE mart.forwarded (stamp TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', body STRING, off BIGINT METADATA FROM 'offset' VIRTUAL, loud AS UPPER(body), h MAP<STRING, BYTES> METADATA FROM 'headers', car STRING) WITH ($kafka, 'topic'='forwarded');
    INSERT INTO mart.forwarded SELECT sent, body, headers, car FROM pings
  datasets: {forwarded: "kafka:forwarded"}
  writes:
    forwarded: {from: pings, body: pings.body, car: pings.car}

two_lookups:
  sql: |
    SET 'pipeline.vertex-description-mode' = 'CASCADING';
    CREATE TABLE mart.enriched (trip_city STRING, home_city STRING, driver STRING, car STRING, car_id BIGINT) WITH ($kafka, 'topic'='enriched');
    INSERT INTO mart.enriched SELECT t.city, d.city, UPPER(d.name), c.name, c.id FROM trips t
    JOIN drivers FOR SYSTEM_TIME AS OF t.pt d ON t.driver_id = d.id AND d.rating > 4
    LEFT JOIN cars FOR SYSTEM_TIME AS OF t.pt c ON c.driver_id = d.id
  datasets: {enriched: "kafka:enriched"}
  writes:
    enriched: {from: trips drivers cars, trip_city: trips.city, home_city: drivers.city, driver: drivers.name, car: cars.name, car_id: cars.id}

jdbc_catalog:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    INSERT INTO pg.depot.`report.owners` SELECT d.name, c.name, c.seats FROM pg.depot.drivers d JOIN pg.depot.`garage.cars` c ON c.driver_id = d.id
  datasets: {owners: "postgres:depot.report.owners"}
  writes:
    owners: {from: drivers cars, driver: drivers.name, car: cars.name, seats: cars.seats}

batch_analytics:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.ranked (id BIGINT, place BIGINT, share DOUBLE, moving DOUBLE) WITH ($files, 'path'='$data/ranked');
    INSERT OVERWRITE mart.ranked SELECT id, RANK() OVER (PARTITION BY dt ORDER BY hours DESC), hours / SUM(hours) OVER (PARTITION BY driver_id),
      AVG(hours) OVER (PARTITION BY driver_id ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM shifts
  datasets: {ranked: "file:data/ranked"}
  writes:
    ranked: {from: shifts, id: shifts.id, place: shifts.dt shifts.hours, share: shifts.hours shifts.driver_id, moving: shifts.hours shifts.driver_id shifts.id}

batch_star:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.payroll (driver STRING, shift STRING, fine STRING, label STRING, net DOUBLE) WITH ($blackhole);
    INSERT INTO mart.payroll SELECT d.name, s.name, f.name, y.label, s.hours * 20 - COALESCE(f.total, 0)
    FROM shifts s JOIN drivers d ON s.driver_id = d.id
    LEFT JOIN (SELECT driver_id, MAX(name) AS name, SUM(amount) AS total FROM fines GROUP BY driver_id) f ON f.driver_id = d.id
    JOIN days y ON y.dt = s.dt WHERE y.holiday
  writes:
    payroll: {from: shifts drivers fines days, driver: drivers.name, shift: shifts.name, fine: fines.name, label: days.label, net: shifts.hours fines.amount}

batch_file_sinks:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.fines_by_name (a STRING, b DOUBLE) WITH ($files, 'path'='$data/fines_by_name');
    CREATE TABLE mart.fines_copy WITH ('path'='$data/fines_copy') LIKE fines;
    CREATE TABLE mart.hours_by_day (b DOUBLE, a STRING) PARTITIONED BY (a) WITH ($files, 'path'='$data/hours_by_day');
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.fines_by_name SELECT name, SUM(amount) FROM fines GROUP BY name;
    INSERT INTO mart.hours_by_day SELECT SUM(hours), dt FROM shifts GROUP BY dt;
    INSERT INTO mart.fines_copy SELECT * FROM fines; END
  datasets: {fines_by_name: "file:data/fines_by_name", fines_copy: "file:data/fines_copy", hours_by_day: "file:data/hours_by_day"}
  writes:
    fines_by_name: {from: fines, a: fines.name, b: fines.amount}
    hours_by_day: {from: shifts, a: shifts.dt, b: shifts.hours}
    fines_copy: {from: fines, id: fines.id, driver_id: fines.driver_id, amount: fines.amount, name: fines.name}

into_paimon:
  only: "1.20"
  sql: |
    SET 'pipeline.name' = 'trips to the lake';
    SET 'execution.checkpointing.interval' = '60s';
    CREATE CATALOG lake WITH ('type'='paimon', 'warehouse'='$data/paimon');
    CREATE DATABASE lake.ods;
    CREATE TABLE lake.ods.rides (ride BIGINT, town STRING, miles DOUBLE, PRIMARY KEY (ride) NOT ENFORCED);
    INSERT INTO lake.ods.rides SELECT id, city, km / 1.6 FROM trips
  datasets: {rides: "paimon:ods.rides"}
  writes:
    rides: {from: trips, ride: trips.id, town: trips.city, miles: trips.km}

paimon_to_iceberg:
  only: "1.20"
  sql: |
    SET 'pipeline.name' = 'lake to warehouse';
    SET 'execution.checkpointing.interval' = '60s';
    CREATE CATALOG ice WITH ('type'='iceberg', 'catalog-type'='hadoop', 'warehouse'='$data/iceberg');
    CREATE DATABASE ice.dw;
    CREATE TABLE ice.dw.towns (town STRING, miles DOUBLE, PRIMARY KEY (town) NOT ENFORCED) WITH ('format-version'='2', 'write.upsert.enabled'='true');
    INSERT INTO ice.dw.towns SELECT town, SUM(miles) FROM lake.ods.rides GROUP BY town
  datasets: {rides: "paimon:ods.rides", towns: "iceberg:dw.towns"}
  writes:
    towns: {from: rides, town: rides.town, miles: rides.miles}

from_iceberg:
  only: "1.20"
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.far_towns (km DOUBLE, name STRING) WITH ($blackhole);
    INSERT INTO mart.far_towns SELECT miles * 1.6, town FROM ice.dw.towns WHERE miles > 100
  datasets: {towns: "iceberg:dw.towns"}
  writes:
    far_towns: {from: towns, km: towns.miles, name: towns.town}

datastream_by_convention:
  topics: 1
  datastream: [[KafkaSource-fleet.trips, fleet.trips], [KafkaSink-trips-copy, trips-copy]]
  datasets: {copy: "kafka:trips-copy"}
  writes:
    copy: {from: trips}

datastream_by_metrics:
  topics: 2
  datastream: [[Read the feeds, "fx-rates,fleet.tips"], [KafkaSink-feeds, feeds]]
  datasets: {feeds: "kafka:feeds"}
  writes:
    feeds: {from: fx tips}
