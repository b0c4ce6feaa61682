# One small job for each cause of a missed or wrong link. Labelled as in first.yml.
shared_port:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.shared_port (season STRING, fare INT) WITH ($blackhole);
    INSERT INTO mart.shared_port SELECT season, b_fare FROM bus JOIN cal ON b_day = day_no
    UNION ALL SELECT season, t_fare FROM tram JOIN cal ON t_day = day_no
  writes:
    shared_port: {from: bus tram cal, season: cal.season, fare: bus.b_fare tram.t_fare}
  keys: bus.b_day tram.t_day cal.day_no

union_port:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.union_port (season STRING, paid INT, refund INT) WITH ($blackhole);
    INSERT INTO mart.union_port SELECT season, paid, refund FROM (SELECT b_day AS d, b_fare AS paid, 0 AS refund FROM bus
    UNION ALL SELECT b_day, 0, bb_sum FROM bus_back LEFT JOIN bus ON bb_stop = b_stop) JOIN cal ON d = day_no
    WHERE season NOT IN (SELECT MAX(season) FROM cal GROUP BY day_no)
  writes:
    union_port: {from: bus bus_back cal, season: cal.season, paid: bus.b_fare, refund: bus_back.bb_sum}
  keys: bus.b_day bus.b_stop bus_back.bb_stop cal.day_no

many_wirings:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.many_wirings (stop_ INT, halt_ INT, n INT) WITH ($blackhole);
    INSERT INTO mart.many_wirings SELECT stop_no, CAST(NULL AS INT), b_fare + b_day FROM bus LEFT JOIN (SELECT * FROM stops WHERE stop_no > 0) ON b_stop = stop_no
    UNION ALL SELECT CAST(NULL AS INT), CAST(NULL AS INT), b_fare + b_stop + bb_sum FROM bus JOIN bus_back ON b_day = bb_stop WHERE bb_sum > 0
    UNION ALL SELECT CAST(NULL AS INT), CAST(NULL AS INT), tb_sum FROM tram_back JOIN cal ON tb_halt = day_no WHERE tb_sum > 0 AND season <> 'x'
    UNION ALL SELECT CAST(NULL AS INT), halt_no, t_fare FROM tram JOIN halts ON t_halt = halt_no WHERE halt_no > 0 AND t_fare > 0
  writes:
    many_wirings:
      from: bus stops bus_back tram_back cal tram halts
      stop_: stops.stop_no
      halt_: halts.halt_no
      n: bus.b_day bus.b_fare bus.b_stop bus_back.bb_sum tram.t_fare tram_back.tb_sum
  keys: bus_back.bb_stop tram_back.tb_halt cal.day_no cal.season tram.t_halt

reused_member:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.reused_member (fare INT) WITH ($blackhole);
    INSERT INTO mart.reused_member WITH busy AS (SELECT day_no FROM cal GROUP BY day_no HAVING COUNT(*) > 1)
    SELECT b_fare FROM bus WHERE b_day IN (SELECT day_no FROM busy)
    UNION ALL SELECT t_fare FROM tram WHERE t_day IN (SELECT day_no FROM busy)
  writes:
    reused_member: {from: bus tram cal, fare: bus.b_fare tram.t_fare}
  keys: bus.b_day tram.t_day cal.day_no

equality_filter:
  sql: |
    CREATE TABLE mart.equality_filter (gate INT, fare INT) WITH ($blackhole);
    INSERT INTO mart.equality_filter SELECT gate, fare FROM taps WHERE gate = 7
  writes:
    equality_filter: {from: taps, gate: taps.gate, fare: taps.fare}
  keys: ""

equality_filter_renamed:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.renamed (period_ STRING, stop_ BIGINT, takings INT, tag STRING) WITH ($blackhole);
    INSERT INTO mart.renamed SELECT season AS s, b_stop AS n, SUM(b_fare), 'bus' FROM bus JOIN cal ON b_day = day_no
    WHERE season = 'summer' AND b_stop = 3 GROUP BY season, b_stop
  writes:
    renamed: {from: bus cal, period_: cal.season, stop_: bus.b_stop, takings: bus.b_fare}
  keys: bus.b_day cal.day_no

equality_filter_on_a_partition:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.one_day (day_ STRING, hours DOUBLE) WITH ($blackhole);
    INSERT INTO mart.one_day SELECT dt, hours FROM shifts WHERE dt = '2024-05-01'
  writes:
    one_day: {from: shifts, day_: shifts.dt, hours: shifts.hours}
  keys: ""

equality_filter_in_the_source:
  sql: |
    CREATE TABLE mart.one_city (town STRING, name STRING) WITH ($blackhole);
    INSERT INTO mart.one_city SELECT city, name FROM drivers WHERE city = 'Oslo' AND rating > 3
  writes:
    one_city: {from: drivers, town: drivers.city, name: drivers.name}
  keys: drivers.rating

equality_filter_in_an_expression:
  sql: |
    CREATE TABLE mart.folded (total INT, twice INT, card INT) WITH ($blackhole);
    INSERT INTO mart.folded SELECT gate + fare, gate * 2, card FROM taps WHERE gate = 7
  writes:
    folded: {from: taps, total: taps.gate taps.fare, twice: taps.gate, card: taps.card}

literal_beside_an_equality_filter:
  sql: |
    CREATE TABLE mart.tagged (level_ INT, tag STRING, fare INT) WITH ($blackhole);
    INSERT INTO mart.tagged SELECT 8, 'seven', fare FROM taps WHERE gate = 7 AND agent IS NULL
  writes:
    tagged: {from: taps, fare: taps.fare}
  keys: taps.gate taps.agent

first_row_number:
  sql: |
    CREATE TABLE mart.first_tap (fare INT, place BIGINT) WITH ($blackhole);
    INSERT INTO mart.first_tap SELECT fare, rn FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY card ORDER BY ts) AS rn FROM taps) WHERE rn = 1
  writes:
    first_tap: {from: taps, fare: taps.fare, place: taps.card taps.ts}

two_over_windows:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.two_over (by_fare BIGINT, by_day BIGINT) WITH ($blackhole);
    INSERT INTO mart.two_over SELECT RANK() OVER (ORDER BY b_fare), RANK() OVER (ORDER BY b_day) FROM bus
  writes:
    two_over: {from: bus, by_fare: bus.b_fare, by_day: bus.b_day}

grouping:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.grouped (stop_ INT, is_total BIGINT, takings INT) WITH ($blackhole);
    INSERT INTO mart.grouped SELECT b_stop, GROUPING(b_stop), SUM(b_fare) FROM bus GROUP BY ROLLUP (b_stop)
  writes:
    grouped: {from: bus, stop_: bus.b_stop, is_total: bus.b_stop, takings: bus.b_fare}

grouping_levels:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.levels (depth BIGINT, all_days BIGINT, label STRING, place BIGINT) WITH ($blackhole);
    INSERT INTO mart.levels SELECT GROUPING(b_stop) + GROUPING(b_day), GROUPING(b_day),
    CASE WHEN GROUPING(b_stop) = 1 THEN 'all' ELSE 'one' END,
    RANK() OVER (PARTITION BY GROUPING(b_stop) + GROUPING(b_day), CASE WHEN GROUPING(b_day) = 0 THEN b_stop END ORDER BY SUM(b_fare))
    FROM bus GROUP BY ROLLUP (b_stop, b_day)
  writes:
    levels: {from: bus, depth: bus.b_stop bus.b_day, all_days: bus.b_day, label: bus.b_stop, place: bus.b_stop bus.b_day bus.b_fare}

regexp_extract:
  sql: |
    CREATE TABLE mart.apps (app STRING) WITH ($blackhole);
    INSERT INTO mart.apps SELECT REGEXP_EXTRACT(agent, '^[a-z]+') FROM taps
  writes:
    apps: {from: taps, app: taps.agent}

window_join:
  sql: |
    CREATE TABLE mart.window_join (gate INT, opens TIMESTAMP(3)) WITH ($blackhole);
    INSERT INTO mart.window_join SELECT l.gate, l.ws
    FROM (SELECT gate, window_start AS ws, window_end AS we FROM TABLE(TUMBLE(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY gate, window_start, window_end) l
    JOIN (SELECT door, window_start AS ws, window_end AS we FROM TABLE(TUMBLE(TABLE alarms, DESCRIPTOR(at_), INTERVAL '1' MINUTE)) GROUP BY door, window_start, window_end) r
    ON l.gate = r.door AND l.ws = r.ws AND l.we = r.we
  writes:
    window_join: {from: taps alarms, gate: taps.gate, opens: taps.ts}
  keys: alarms.door alarms.at_

hop:
  sql: |
    CREATE TABLE mart.hops (opens TIMESTAMP(3), closes TIMESTAMP(3), takings INT) WITH ($blackhole);
    INSERT INTO mart.hops SELECT window_start, window_end, SUM(fare)
    FROM TABLE(HOP(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)) GROUP BY window_start, window_end
  writes:
    hops: {from: taps, opens: taps.ts, closes: taps.ts, takings: taps.fare}

two_phase_distinct:
  sql: |
    CREATE TABLE mart.cards (opens TIMESTAMP(3), cards BIGINT) WITH ($blackhole);
    INSERT INTO mart.cards SELECT window_start, COUNT(DISTINCT card)
    FROM TABLE(TUMBLE(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end
  writes:
    cards: {from: taps, opens: taps.ts, cards: taps.card}

legacy_lookup:
  only: "1.20"
  sql: |
    CREATE TABLE zones (zone_no INT, label STRING) WITH ('connector.type'='filesystem', 'connector.path'='$data/zones', 'format.type'='csv');
    CREATE TABLE mart.zoned (card INT, label STRING) WITH ($blackhole);
    INSERT INTO mart.zoned SELECT card, label FROM (SELECT *, PROCTIME() AS pt FROM taps) t JOIN zones FOR SYSTEM_TIME AS OF t.pt ON gate = zone_no
  writes:
    zoned: {from: taps zones, card: taps.card, label: zones.label}
  keys: taps.gate zones.zone_no

legacy_scan:
  only: "1.20"
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.zone_copy (zone_no INT, label STRING) WITH ($blackhole);
    INSERT INTO mart.zone_copy SELECT zone_no, label FROM zones
  writes:
    zone_copy: {from: zones, zone_no: zones.zone_no, label: zones.label}

legacy_stream_and_sink:
  only: "1.20"
  datasets: {old_copy: "file:data/old_copy"}
  sql: |
    CREATE TABLE mart.old_copy (name STRING, n INT) WITH ('connector.type'='filesystem', 'connector.path'='$data/old_copy', 'format.type'='csv');
    INSERT INTO mart.old_copy SELECT label, zone_no + 1 FROM zones
  writes:
    old_copy: {from: zones, name: zones.label, n: zones.zone_no}

name_with_a_prefix:
  sql: |
    CREATE TABLE mart.first_pass (a INT) WITH ($blackhole);
    CREATE TABLE mart.prefixes (a INT, b INT) WITH ($blackhole);
    CREATE TEMPORARY VIEW hashed AS SELECT card + 1 AS id_hash FROM taps;
    CREATE TEMPORARY VIEW plain AS SELECT door + 1 AS id FROM alarms;
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.first_pass SELECT id FROM plain JOIN hashed ON id < id_hash;
    INSERT INTO mart.prefixes SELECT id_hash, id FROM hashed JOIN plain ON id = id_hash; END
  writes:
    first_pass: {from: taps alarms, a: alarms.door}
    prefixes: {from: taps alarms, a: taps.card, b: alarms.door}

kafka_columns_reordered:
  sql: |
    CREATE TABLE pairs (a BIGINT, b BIGINT) WITH ($kafka, 'topic'='pairs');
    CREATE TABLE mart.turned (a BIGINT, b BIGINT) WITH ($blackhole);
    INSERT INTO mart.turned SELECT b, a FROM pairs
  datasets: {pairs: "kafka:pairs"}
  writes:
    turned: {from: pairs, a: pairs.b, b: pairs.a}

kafka_metadata_order:
  sql: |
    CREATE TABLE marks (off BIGINT METADATA FROM 'offset' VIRTUAL, a BIGINT, part INT METADATA FROM 'partition' VIRTUAL) WITH ($kafka, 'topic'='marks');
    CREATE TABLE mart.marked (a BIGINT, second_ INT, third_ BIGINT) WITH ($blackhole);
    INSERT INTO mart.marked SELECT a, part, off FROM marks
  datasets: {marks: "kafka:marks"}
  writes:
    marked: {from: marks, a: marks.a}

jdbc_columns_reordered:
  sql: |
    CREATE TABLE mart.cars_turned (id BIGINT, driver_id BIGINT, name STRING, seats INT) WITH ($blackhole);
    INSERT INTO mart.cars_turned SELECT driver_id, id, name, seats FROM cars
  writes:
    cars_turned: {from: cars, id: cars.driver_id, driver_id: cars.id, name: cars.name, seats: cars.seats}

operators_without_a_description:
  sql: |
    CREATE TABLE mart.never_met (card INT, door INT) WITH ($blackhole);
    INSERT INTO mart.never_met SELECT card, door FROM taps FULL JOIN alarms
    ON gate = door AND ts BETWEEN at_ + INTERVAL '2' MINUTE AND at_ + INTERVAL '1' MINUTE
  writes:
    never_met: {from: taps alarms, card: taps.card, door: alarms.door}

columns_named_like_keywords:
  sql: |
    CREATE TABLE words (ts TIMESTAMP(3), `DAY` INT, `BOTH` STRING, `NULL` STRING, body STRING) WITH ('connector'='datagen', 'number-of-rows'='1');
    CREATE TABLE mart.keywords (a TIMESTAMP(3), b BIGINT, c STRING, d STRING, e INT, f INT, g STRING) WITH ($blackhole);
    INSERT INTO mart.keywords SELECT FLOOR(ts TO DAY), EXTRACT(DAY FROM ts), TRIM(body), JSON_VALUE(body, '$$.a'), FLOOR(`DAY` / 2),
    TIMESTAMPDIFF(DAY, ts, LOCALTIMESTAMP), `BOTH` || `NULL` FROM words
  datasets: {words: "datagen:fleet.words"}
  writes:
    keywords: {from: words, a: words.ts, b: words.ts, c: words.body, d: words.body, e: words.DAY, f: words.ts, g: words.BOTH words.NULL}

apostrophes:
  sql: |
    CREATE TABLE mart.quoted (a STRING, b STRING, c STRING) WITH ($blackhole);
    INSERT INTO mart.quoted SELECT CONCAT(agent, 'the drivers'', fare'), CONCAT('it''s (', agent, ''''), CONCAT('a'' AND gate', agent)
    FROM taps WHERE agent NOT IN ('o''clock', 'x'', card')
  writes:
    quoted: {from: taps, a: taps.agent, b: taps.agent, c: taps.agent}
  keys: ""

busiest_in_window:
  sql: |
    CREATE TABLE mart.busiest (gate INT, takings INT) WITH ($blackhole);
    CREATE TEMPORARY VIEW sums AS SELECT gate, SUM(fare) AS total, window_start AS opens, window_end AS closes
    FROM TABLE(HOP(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)) GROUP BY gate, window_start, window_end;
    INSERT INTO mart.busiest SELECT s.gate, s.total FROM sums s JOIN (SELECT MAX(total) AS most, opens, closes FROM sums GROUP BY opens, closes) m
    ON s.opens = m.opens AND s.closes = m.closes AND s.total >= m.most
  writes:
    busiest: {from: taps, gate: taps.gate, takings: taps.fare}
  keys: taps.ts

window_ranks:
  sql: |
    CREATE TABLE mart.window_top (ends TIMESTAMP(3), gate INT, takings INT, place BIGINT) WITH ($blackhole);
    CREATE TABLE mart.window_last (opens TIMESTAMP(3), lvl INT) WITH ($blackhole);
    CREATE TABLE mart.visits (card INT, opens TIMESTAMP(3), taps_ BIGINT) WITH ($blackhole);
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.window_top SELECT we, gate, total, rn FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY ws, we ORDER BY total DESC) AS rn FROM (SELECT window_start AS ws, window_end AS we, gate, SUM(fare) AS total FROM TABLE(TUMBLE(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, gate)) WHERE rn <= 3;
    INSERT INTO mart.window_last SELECT window_start, lvl FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, door ORDER BY at_ DESC) AS rn FROM TABLE(TUMBLE(TABLE alarms, DESCRIPTOR(at_), INTERVAL '1' MINUTE))) WHERE rn <= 1;
    INSERT INTO mart.visits SELECT card, window_start, COUNT(gate) FROM TABLE(SESSION(TABLE taps PARTITION BY card, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY card, window_start, window_end; END
  writes:
    window_top: {from: taps, ends: taps.ts, gate: taps.gate, takings: taps.fare, place: taps.ts taps.fare}
    window_last: {from: alarms, opens: alarms.at_, lvl: alarms.lvl}
    visits: {from: taps, card: taps.card, opens: taps.ts, taps_: taps.gate}
  keys: alarms.door

renamed_before_a_batch_join:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.swapped (a INT, b INT, c INT) WITH ($blackhole);
    INSERT INTO mart.swapped SELECT x.b_day, x.b_fare + 1, y.b_stop FROM (SELECT b_day AS b_fare, b_stop, b_fare AS b_day FROM bus) x
    JOIN (SELECT t_day AS b_stop, t_halt AS b_day FROM tram) y ON x.b_stop = y.b_day
  writes:
    swapped: {from: bus tram, a: bus.b_fare, b: bus.b_day, c: tram.t_day}
  keys: bus.b_stop tram.t_halt
