# Labelled as in first.yml.
two_windows:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.two_ranks (a BIGINT, b BIGINT) WITH ($blackhole);
    CREATE TABLE mart.two_ranks_turned (a BIGINT, b BIGINT) WITH ($blackhole);
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.two_ranks SELECT RANK() OVER (PARTITION BY dt ORDER BY hours), ROW_NUMBER() OVER (PARTITION BY driver_id ORDER BY id) FROM shifts;
    INSERT INTO mart.two_ranks_turned SELECT RANK() OVER (PARTITION BY id ORDER BY amount), ROW_NUMBER() OVER (PARTITION BY name ORDER BY driver_id) FROM fines; END
  writes:
    two_ranks: {from: shifts, a: shifts.dt shifts.hours, b: shifts.driver_id shifts.id}
    two_ranks_turned: {from: fines, a: fines.id fines.amount, b: fines.name fines.driver_id}

two_frames:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.frames (most DOUBLE, next_name STRING, tile BIGINT) WITH ($blackhole);
    INSERT INTO mart.frames SELECT MAX(hours) OVER (PARTITION BY dt ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING), LEAD(name, 1, 'none') OVER (PARTITION BY dt ORDER BY id), COUNT(driver_id) OVER (PARTITION BY dt ORDER BY id) FROM shifts
  writes:
    frames: {from: shifts, most: shifts.hours shifts.dt shifts.id, next_name: shifts.name shifts.dt shifts.id, tile: shifts.driver_id shifts.dt shifts.id}

view_on_both_sides:
  sql: |
    CREATE TABLE mart.left_first (a STRING, b STRING) WITH ($blackhole);
    CREATE TABLE mart.right_first (a STRING, b STRING) WITH ($blackhole);
    CREATE TEMPORARY VIEW v AS SELECT id, UPPER(note) AS name FROM tips;
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.left_first SELECT v.name, c.name FROM v JOIN cars c ON v.id = c.id;
    INSERT INTO mart.right_first SELECT d.name, v.name FROM drivers d JOIN v ON v.id = d.id; END
  writes:
    left_first: {from: tips cars, a: tips.note, b: cars.name}
    right_first: {from: tips drivers, a: drivers.name, b: tips.note}

wide_table:
  sql: |
    CREATE TABLE mart.trip_facts (trip BIGINT, driver STRING, car STRING, tip DECIMAL(10, 2), euro DOUBLE, verdict STRING) WITH ('connector'='print');
    CREATE TEMPORARY VIEW tipped AS SELECT trip_id, SUM(fare) AS tip, MAX(note) AS note FROM tips GROUP BY trip_id;
    INSERT INTO mart.trip_facts (verdict, trip, driver, car, tip, euro)
    SELECT CASE WHEN d.rating < 3 THEN p.note ELSE 'ok' END, t.id, d.name, c.name, p.tip, t.fare * x.rate
    FROM trips t LEFT JOIN tipped p ON p.trip_id = t.id JOIN drivers d ON d.id = t.driver_id LEFT JOIN cars c ON c.driver_id = d.id JOIN fx x ON x.cur = t.cur
  datasets: {trip_facts: "print:mart.trip_facts"}
  writes:
    trip_facts: {from: trips tips drivers cars fx, trip: trips.id, driver: drivers.name, car: cars.name, tip: tips.fare, euro: trips.fare fx.rate, verdict: drivers.rating tips.note}

multi_join:
  only: "2.3"
  sql: |
    SET 'table.optimizer.multi-join.enabled' = 'true';
    CREATE TABLE mart.joined (city STRING, note STRING, fine STRING, shift STRING) WITH ($blackhole);
    INSERT INTO mart.joined SELECT t.city, p.note, f.name, s.name FROM trips t JOIN tips p ON p.trip_id = t.id LEFT JOIN fines f ON f.id = t.id JOIN shifts s ON s.id = t.id
  writes:
    joined: {from: trips tips fines shifts, city: trips.city, note: tips.note, fine: fines.name, shift: shifts.name}

routing:
  sql: |
    SET 'pipeline.name' = 'route trips';
    SET 'pipeline.operator-chaining.enabled' = 'false';
    CREATE TABLE mart.near (a BIGINT, b STRING) WITH ($kafka, 'topic'='near');
    CREATE TABLE mart.far (a BIGINT, b STRING) WITH ($kafka, 'topic'='far');
    CREATE TABLE mart.dear (id BIGINT, euro DOUBLE) WITH ($jdbc, 'table-name'='Report.Euro_Fares');
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.near SELECT id, city FROM trips WHERE km < 5;
    INSERT INTO mart.far SELECT driver_id, cur FROM trips WHERE km >= 5;
    INSERT INTO mart.near SELECT trip_id, note FROM tips;
    INSERT INTO mart.dear SELECT id, fare FROM trips WHERE fare > 100; END
  datasets: {near: "kafka:near", far: "kafka:far", dear: "postgres:depot.report.euro_fares"}
  writes:
    near: {from: trips tips, a: trips.id tips.trip_id, b: trips.city tips.note}
    far: {from: trips, a: trips.driver_id, b: trips.cur}
    dear: {from: trips, id: trips.id, euro: trips.fare}

latest_per_key:
  sql: |
    CREATE TABLE mart.last_trip (driver BIGINT, city STRING, ts TIMESTAMP(3), PRIMARY KEY (driver) NOT ENFORCED) WITH ($upsert, 'topic'='last-trip', 'sink.buffer-flush.max-rows'='10', 'sink.buffer-flush.interval'='1s');
    INSERT INTO mart.last_trip SELECT driver_id, city, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY driver_id ORDER BY ts DESC) AS n FROM trips) WHERE n = 1
  datasets: {last_trip: "kafka:last-trip"}
  writes:
    last_trip: {from: trips, driver: trips.driver_id, city: trips.city, ts: trips.ts}

event_time_over:
  sql: |
    CREATE TABLE mart.rolling (id BIGINT, mean_km DOUBLE, cities BIGINT) WITH ($blackhole);
    INSERT INTO mart.rolling SELECT id, AVG(km) OVER w, COUNT(DISTINCT city) OVER w FROM trips WINDOW w AS (PARTITION BY cur ORDER BY ts RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND CURRENT ROW)
  writes:
    rolling: {from: trips, id: trips.id, mean_km: trips.km trips.cur trips.ts, cities: trips.city trips.cur trips.ts}

processing_time_window:
  sql: |
    CREATE TABLE mart.per_minute (m TIMESTAMP(3), cur STRING, total DECIMAL(38, 2), seen TIMESTAMP_LTZ(3)) WITH ($blackhole);
    INSERT INTO mart.per_minute SELECT window_start, cur, SUM(fare) FILTER (WHERE city <> ''), CURRENT_TIMESTAMP
    FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(pt), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, GROUPING SETS ((cur), ())
  writes:
    per_minute: {from: trips, cur: trips.cur, total: trips.fare trips.city}

computed_and_pattern:
  topics: 2
  sql: |
    CREATE TABLE everything (raw_ts BIGINT, note STRING, city STRING, t AS TO_TIMESTAMP_LTZ(raw_ts, 3), label AS CONCAT(city, note), WATERMARK FOR t AS t) WITH ($kafka, 'topic-pattern'='fleet\..*');
    CREATE TABLE mart.labels (w TIMESTAMP(3), label STRING) WITH ($blackhole);
    INSERT INTO mart.labels SELECT window_end, MAX(label) FROM TABLE(TUMBLE(TABLE everything, DESCRIPTOR(t), INTERVAL '1' HOUR)) GROUP BY window_start, window_end
  writes:
    labels: {from: trips tips, w: trips.raw_ts tips.raw_ts, label: trips.city trips.note tips.city tips.note}

batch_partition_pruning:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    SET 'table.exec.disabled-operators' = 'HashJoin,NestedLoopJoin';
    SET 'table.optimizer.runtime-filter.enabled' = 'true';
    CREATE TABLE mart.holiday_hours (label STRING, hours DOUBLE, dt STRING) PARTITIONED BY (dt) WITH ($files, 'path'='$data/holiday_hours');
    INSERT OVERWRITE mart.holiday_hours SELECT y.label, SUM(s.hours), s.dt FROM shifts s FULL JOIN days y ON s.dt = y.dt GROUP BY y.label, s.dt ORDER BY 2 DESC LIMIT 3
  datasets: {holiday_hours: "file:data/holiday_hours"}
  writes:
    holiday_hours: {from: shifts days, label: days.label, hours: shifts.hours, dt: shifts.dt}

batch_union_joined_twice:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.events (who STRING, what STRING, day_label STRING) WITH ($blackhole);
    INSERT INTO mart.events SELECT /*+ BROADCAST(d, y) */ d.name, u.name, y.label FROM (SELECT driver_id, name FROM fines UNION ALL SELECT id, name FROM shifts) u
    JOIN drivers d ON d.id = u.driver_id LEFT JOIN days y ON y.dt = d.city
  writes:
    events: {from: fines shifts drivers days, who: drivers.name, what: fines.name shifts.name, day_label: days.label}

batch_create_as:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.fined WITH ($kafka, 'topic'='fined') AS SELECT d.city AS town, f.amount / t.total AS part_of_all, v.word
    FROM fines f JOIN drivers d ON d.id = f.driver_id, (SELECT SUM(amount) AS total FROM fines) t, (VALUES ('a'), ('b')) v(word)
  datasets: {fined: "kafka:fined"}
  writes:
    fined: {from: fines drivers, town: drivers.city, part_of_all: fines.amount}
