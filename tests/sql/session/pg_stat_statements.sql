CREATE TABLE item (id int PRIMARY KEY, name text, tags int[]);
CREATE ROLE statements_reader;
GRANT SELECT ON item TO statements_reader;
SET ROLE statements_reader;
CREATE EXTENSION pg_stat_statements;
RESET ROLE;
SELECT count(*) FROM pg_stat_statements;
CREATE EXTENSION pg_stat_statements;
SELECT extversion FROM pg_extension WHERE extname = 'pg_stat_statements';
SELECT attname, atttypid::regtype FROM pg_attribute WHERE attrelid = 'pg_stat_statements'::regclass AND attnum > 0 ORDER BY attnum;
CREATE VIEW seen AS SELECT query, calls, rows FROM pg_stat_statements WHERE query !~ 'seen' ORDER BY query COLLATE "C", calls;

-- Constants, lists, case and spacing.
SELECT pg_stat_statements_reset() <= clock_timestamp() AS done;
INSERT INTO item VALUES (1, 'one', ARRAY[1, 2]), (2, 'two', NULL);
INSERT INTO item (id) SELECT generate_series(3, 10);
SELECT name FROM item WHERE id = 1;
SELECT name FROM item WHERE id = -2;
select  NAME from item /* which */ where id=2;
SELECT name FROM item WHERE id = 3;
SELECT name FROM item WHERE id = 4;
SELECT name FROM item WHERE id = 5;
SELECT id FROM item WHERE id IN (1, 2) ORDER BY 1 LIMIT 5;
SELECT id FROM item WHERE id IN (3, 4, 5, 6) ORDER BY 1 LIMIT 3;
SELECT true, 1.5e3, E'a\'b', $x$c$x$, 'd'::varchar(5), date '2030-01-01' - date '2029-01-01' AS days;
UPDATE item SET name = 'many' WHERE id > 7;
SELECT 1 / (id - 1) FROM item WHERE id = 1;
BEGIN \; DELETE FROM item WHERE id = 10 \; ROLLBACK;
COPY item (id) TO STDOUT;
CREATE TABLE copied AS SELECT id FROM item WHERE id > 0;
SET work_mem = '8MB';
SET work_mem = '9MB';
PREPARE named (int) AS SELECT id FROM item WHERE id < $1 AND id > 0 ORDER BY id;
EXECUTE named (2);
EXECUTE named (3);
TABLE seen;
SELECT bool_and(min_exec_time <= mean_exec_time + 1e-9 AND mean_exec_time <= max_exec_time + 1e-9
    AND abs(mean_exec_time * calls - total_exec_time) < 1e-6 AND stddev_exec_time >= 0 AND toplevel AND plans = 0
    AND total_plan_time = 0 AND stats_since <= now()) AS sound FROM pg_stat_statements;

-- Each role has its own entries, and sees the text of no other's.
SELECT pg_stat_statements_reset() IS NOT NULL AS done;
SELECT max(id) FROM item;
SET ROLE statements_reader;
SELECT max(id) FROM item;
SELECT DISTINCT query, queryid FROM pg_stat_statements WHERE userid <> current_user::regrole;
SELECT query, calls FROM pg_stat_statements WHERE query ~ '^SELECT max';
SELECT pg_stat_statements_reset();
RESET ROLE;
SELECT count(*), count(DISTINCT queryid) AS ids FROM pg_stat_statements WHERE query ~ '^SELECT max';
SELECT DISTINCT query FROM pg_stat_statements(false);
SELECT pg_stat_statements_reset('statements_reader'::regrole) IS NOT NULL AS done;
SELECT userid::regrole FROM pg_stat_statements WHERE query ~ '^SELECT max';
SELECT pg_stat_statements_reset(minmax_only => true) IS NOT NULL AS done;
SELECT calls, max_exec_time, minmax_stats_since > stats_since AS later FROM pg_stat_statements WHERE query ~ '^SELECT max';
SELECT dealloc, stats_reset <= now() AS past FROM pg_stat_statements_info;

-- The views belong to the extension.
DROP VIEW pg_stat_statements_info;
DROP EXTENSION pg_stat_statements;
DROP VIEW seen;
CREATE SCHEMA "Watch";
ALTER EXTENSION pg_stat_statements SET SCHEMA "Watch";
SELECT dealloc FROM "Watch".pg_stat_statements_info;
DROP EXTENSION pg_stat_statements;
SELECT count(*) FROM pg_class WHERE relname ~ '^pg_stat_statements';
CREATE EXTENSION pg_stat_statements SCHEMA "Watch";
SELECT dealloc FROM "Watch".pg_stat_statements_info;
DROP SCHEMA "Watch" CASCADE;
DROP OWNED BY statements_reader;
DROP ROLE statements_reader;
