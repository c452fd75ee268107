-- A transaction undoes SET, and ends SET LOCAL.
SET work_mem = '2048kB';
BEGIN;
SET work_mem = '3MB';
ROLLBACK;
SHOW work_mem;
BEGIN;
SET work_mem = '3MB';
SET LOCAL work_mem = '5MB';
SELECT set_config('app.user', 'ann', true), current_setting('work_mem');
COMMIT;
SELECT current_setting('work_mem'), current_setting('app.user'), current_setting('app.absent', true);
SELECT name, setting, unit, source FROM pg_settings WHERE name = 'work_mem';
SET TIME ZONE INTERVAL '-03:30' HOUR TO MINUTE;
SET datestyle = German;
SELECT timestamptz '2024-02-29 12:00Z', current_setting('DateStyle');
RESET ALL;

-- A kept plan follows the search path, and reads custom settings anew.
CREATE SCHEMA "One";
CREATE SCHEMA two;
CREATE TABLE "One".t AS SELECT 1 AS n;
CREATE TABLE two.t AS SELECT 2 AS n;
SET search_path = "One", two;
PREPARE q (int) AS SELECT n + $1, current_setting('app.user') FROM t;
EXECUTE q(10);
BEGIN;
SET LOCAL search_path = two;
SET LOCAL app.user = 'bob';
EXECUTE q(10);
COMMIT;
EXECUTE q('20');
SHOW search_path;
SELECT name, parameter_types, result_types, from_sql FROM pg_prepared_statements;
DISCARD ALL;
EXECUTE q(1);

-- Refusals.
SET absent = 1;
SET work_mem = 'much';
SET work_mem = 1, 2;
SET server_version = '1';
SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY;
CREATE TABLE t ();
