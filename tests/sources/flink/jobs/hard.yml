# Jobs whose plans are large or misleading. Labelled as in first.yml.
functions:
  sql: |
    CREATE TABLE mart.computed (a STRING, b STRING, c BOOLEAN, d DATE, e DOUBLE, f STRING, g BOOLEAN, h TIMESTAMP(3), i STRING, j ROW<x INT, y STRING>, k INT, l BOOLEAN) WITH ($blackhole);
    INSERT INTO mart.computed SELECT JSON_OBJECT('n' VALUE card), JSON_QUERY(agent, '$$.a' WITH CONDITIONAL ARRAY WRAPPER EMPTY OBJECT ON ERROR),
    agent IS JSON AND JSON_EXISTS(agent, '$$.b' TRUE ON ERROR), CURRENT_DATE, PI() * fare * 1.5E2, JSON_ARRAY(gate, fare),
    gate IS DISTINCT FROM fare OR agent NOT SIMILAR TO 'a+' OR card BETWEEN 1 AND 5, TIMESTAMPADD(WEEK, gate, ts),
    TRIM(LEADING '0' FROM OVERLAY(agent PLACING 'x' FROM card)), CASE WHEN gate > 1 THEN CAST(ROW(card, agent) AS ROW<x INT, y STRING>) END,
    COALESCE(TRY_CAST(agent AS INT), MAP['a', fare]['a'], -1), (gate > 1) IS NOT TRUE FROM taps
  writes:
    computed: {from: taps, a: taps.card, b: taps.agent, c: taps.agent, e: taps.fare, f: taps.gate taps.fare, g: taps.gate taps.fare taps.agent taps.card,
      h: taps.gate taps.ts, i: taps.agent taps.card, j: taps.gate taps.card taps.agent, k: taps.agent taps.fare, l: taps.gate}

window_join_with_a_renamed_key:
  sql: |
    CREATE TABLE mart.door_windows (door INT, opens TIMESTAMP(3)) WITH ($blackhole);
    INSERT INTO mart.door_windows SELECT r.d, l.ws
    FROM (SELECT gate, window_start AS ws, window_end AS we FROM TABLE(TUMBLE(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY gate, window_start, window_end) l
    JOIN (SELECT door AS d, window_start AS ws, window_end AS we FROM (SELECT door, window_start, window_end FROM TABLE(TUMBLE(TABLE alarms, DESCRIPTOR(at_), INTERVAL '1' MINUTE)) GROUP BY door, window_start, window_end)) r
    ON l.gate = r.d AND l.ws = r.ws AND l.we = r.we
  writes:
    door_windows: {from: taps alarms, door: alarms.door, opens: taps.ts}

# Its plan is that of `window_join` in causes.yml.
window_join_with_other_aliases:
  sql: |
    CREATE TABLE mart.right_bound (gate INT, opens TIMESTAMP(3)) WITH ($blackhole);
    INSERT INTO mart.right_bound SELECT l.gate, r.ws
    FROM (SELECT gate, window_start AS a, window_end AS b FROM TABLE(TUMBLE(TABLE taps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY gate, window_start, window_end) l
    JOIN (SELECT door, window_start AS ws, window_end AS we FROM TABLE(TUMBLE(TABLE alarms, DESCRIPTOR(at_), INTERVAL '1' MINUTE)) GROUP BY door, window_start, window_end) r
    ON l.gate = r.door AND l.a = r.ws AND l.b = r.we
  writes:
    right_bound: {from: taps alarms, gate: taps.gate, opens: alarms.at_}

literal_that_a_filter_also_has:
  sql: |
    CREATE TABLE mart.echo (kind BIGINT, tag STRING, fare INT) WITH ($blackhole);
    CREATE TABLE mart.echo_union (kind INT, fare INT) WITH ($blackhole);
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.echo SELECT 7, 'x', fare FROM taps WHERE gate = 7 AND agent = 'x';
    INSERT INTO mart.echo_union SELECT 7, fare FROM taps WHERE gate = 7 UNION ALL SELECT door, lvl FROM alarms; END
  writes:
    echo: {from: taps, fare: taps.fare}
    echo_union: {from: taps alarms, kind: alarms.door, fare: taps.fare alarms.lvl}

full_outer_hash_join:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.sides (stop_ INT, halt_ INT) WITH ($blackhole);
    INSERT INTO mart.sides SELECT l.n, r.n FROM (SELECT stop_no + 1 AS n FROM stops) l FULL JOIN (SELECT MAX(t_halt) AS n FROM tram GROUP BY t_day) r ON l.n = r.n
  writes:
    sides: {from: stops tram, stop_: stops.stop_no, halt_: tram.t_halt}

union_on_one_side:
  sql: |
    CREATE TABLE mart.one_side (a INT, b INT) WITH ($blackhole);
    INSERT INTO mart.one_side SELECT l.n, r.n FROM (SELECT card + 1 AS n FROM taps) l
    JOIN (SELECT door + 1 AS n FROM alarms UNION ALL SELECT stop_no + 1 FROM stops) r ON l.n = r.n
  writes:
    one_side: {from: taps alarms stops, a: taps.card, b: alarms.door stops.stop_no}

fused_input_of_a_fused_operator:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    SET 'table.optimizer.join.broadcast-threshold' = '100000000000';
    SET 'table.exec.disabled-operators' = 'ShuffleHashJoin,SortMergeJoin';
    CREATE TABLE mart.nested (season STRING, n INT) WITH ($blackhole);
    INSERT INTO mart.nested WITH days AS (SELECT season, b_stop, b_fare FROM bus JOIN cal ON b_day = day_no JOIN stops ON b_stop = stop_no)
    SELECT season, b_fare + bb_sum FROM days JOIN bus_back ON b_stop = bb_stop JOIN halts ON b_fare = halt_no
    UNION ALL SELECT season, b_fare + tb_sum FROM days JOIN tram_back ON b_stop = tb_halt JOIN tram ON b_fare = t_fare
  writes:
    nested: {from: bus cal stops bus_back halts tram_back tram, season: cal.season, n: bus.b_fare bus_back.bb_sum tram_back.tb_sum}

values:
  sql: |
    CREATE TABLE mart.labelled (label STRING, fare INT) WITH ($blackhole);
    INSERT INTO mart.labelled SELECT label, fare FROM taps JOIN (VALUES (1, 'it''s north'), (2, 'south')) AS v (gate, label) ON taps.gate = v.gate
  writes:
    labelled: {from: taps, fare: taps.fare}
  keys: taps.gate

literal_in_a_converted_row:
  sql: |
    CREATE TABLE mart.widened (kind INT, fare BIGINT) WITH ($blackhole);
    CREATE TABLE mart.widened_literal (kind BIGINT, fare INT) WITH ($blackhole);
    EXECUTE STATEMENT SET BEGIN
    INSERT INTO mart.widened SELECT 7 AS kind, fare FROM taps WHERE gate = 7;
    INSERT INTO mart.widened_literal SELECT 7 AS kind, lvl FROM alarms WHERE door = 7; END
  writes:
    widened: {from: taps, fare: taps.fare}
    widened_literal: {from: alarms, fare: alarms.lvl}

setting_that_a_filter_also_has:
  sql: |
    CREATE TABLE mart.initials (letter STRING) WITH ($blackhole);
    INSERT INTO mart.initials SELECT SUBSTR(agent, 1, 1) FROM taps WHERE gate = 1
  writes:
    initials: {from: taps, letter: taps.agent}

one_filter_on_two_scans:
  sql: |
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE mart.same_day (day_ INT, more INT) WITH ($blackhole);
    INSERT INTO mart.same_day SELECT a.b_day, a.b_fare - b.b_fare FROM bus a JOIN bus b ON a.b_fare > b.b_fare
    WHERE a.b_day = 5 AND b.b_day = 5 AND a.b_stop = 1 AND b.b_stop = 2
  writes:
    same_day: {from: bus, day_: bus.b_day, more: bus.b_fare}

window_in_processing_time:
  sql: |
    CREATE TABLE visits (card INT, pt AS PROCTIME()) WITH ('connector'='datagen', 'rows-per-second'='1');
    CREATE TABLE mart.by_the_clock (cards BIGINT, at_ TIMESTAMP_LTZ(3)) WITH ($blackhole);
    INSERT INTO mart.by_the_clock SELECT COUNT(DISTINCT card), TUMBLE_PROCTIME(pt, INTERVAL '1' MINUTE) FROM visits GROUP BY TUMBLE(pt, INTERVAL '1' MINUTE)
  datasets: {visits: "datagen:fleet.visits"}
  writes:
    by_the_clock: {from: visits, cards: visits.card}
