-- A partitioned table has an access method only if it was given one.
CREATE TABLE plain (a int) USING heap;
CREATE TABLE silent (a int) PARTITION BY LIST (a);
CREATE TABLE told (a int) PARTITION BY LIST (a) USING heap;
CREATE TABLE silent_leaf PARTITION OF silent DEFAULT;
CREATE TABLE silent_middle PARTITION OF silent FOR VALUES IN (1) PARTITION BY LIST (a);
CREATE TABLE told_middle PARTITION OF told FOR VALUES IN (1) PARTITION BY LIST (a);
CREATE MATERIALIZED VIEW kept USING heap AS SELECT 1 AS a;
CREATE TEMPORARY TABLE scratch (a int);
CREATE VIEW methods AS SELECT relname, amname FROM pg_class LEFT JOIN pg_am ON pg_am.oid = relam
    WHERE relnamespace IN ('public'::regnamespace, pg_my_temp_schema()) ORDER BY 1;
TABLE methods;
ALTER TABLE silent SET ACCESS METHOD heap;
ALTER TABLE told SET ACCESS METHOD DEFAULT;
TABLE methods;
-- Naming the method that a table has already moves nothing.
CREATE TABLE files AS SELECT relfilenode FROM pg_class WHERE relname = 'plain';
ALTER TABLE plain SET ACCESS METHOD heap;
ALTER TABLE plain SET ACCESS METHOD DEFAULT;
SELECT count(*) FROM pg_class JOIN files USING (relfilenode);
CREATE TABLE wrong (a int) USING btree;
CREATE TABLE wrong (a int) USING absent;
ALTER TABLE plain SET ACCESS METHOD gin;
ALTER VIEW methods SET ACCESS METHOD heap;
SET default_table_access_method = absent;
CREATE TABLE wrong (at date) WITH (time_key = 'at');
ALTER TABLE plain SET (retention = '1 day');
