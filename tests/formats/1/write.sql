-- Stores something in every form that the catalog, a row and an index can take.
CREATE EXTENSION vector;
CREATE EXTENSION postgis;
CREATE EXTENSION pg_trgm;
CREATE EXTENSION citext;
CREATE EXTENSION pg_cron;
CREATE EXTENSION tarn;
CREATE ROLE reader LOGIN PASSWORD 'test-password';
ALTER ROLE reader SET work_mem = '8MB';
ALTER DATABASE postgres SET QUOTA (max_connections = 77);

-- This fills a file of the log, so that raft takes a snapshot.
CREATE TABLE padding (filler text);
SELECT 'INSERT INTO padding SELECT repeat(''x'', 500000)' FROM generate_series(1, 20) \gexec
DROP TABLE padding;

CREATE TYPE mood AS ENUM ('low', 'high');
ALTER TYPE mood ADD VALUE 'level' BEFORE 'high';
CREATE TYPE pair AS (amount numeric, feeling mood);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE kinds (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone text,
    flag bool, small int2, big int8, single float4, double float8, exact numeric, price numeric(10, 2), cash money,
    word text, padded char(4), folded citext, raw bytea, bits varbit, ident uuid, net inet,
    day date, hour time, zoned timetz, moment timestamp, instant timestamptz, span interval,
    document jsonb, written json, grid int[], stretch int4range, stretches int4multirange,
    feeling mood, couple pair, natural_number positive, lexemes tsvector, question tsquery,
    embedding vector(2), half halfvec(2), shape geometry);
INSERT INTO kinds VALUES
    (DEFAULT, 'x', true, -2, 1e18, 1.5, -0.1, 12345678901234567890.000123, 9.5, 3.25, 'é', 'ab', 'MiXed', '\x00ff', '101',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '10.1.0.0/16', '2001-02-03', '04:05:06.7', '04:05+02', '2001-02-03 04:05',
     '2001-02-03 04:05+01', '1 mon 2 days 3 s', '{"a": [1.0, null]}', '{"a":  1}', '[0:1][1:1]={{1},{NULL}}', '[1,5)',
     '{[1,2),[4,9)}', 'level', '(1.5,low)', 7, 'lake:1A', 'a & !b', '[1,2]', '[0.5,3]', 'SRID=4326;LINESTRING(0 0,1 1)');
INSERT INTO kinds (double, exact, price, day, instant, word) VALUES ('NaN', '-Infinity', 'NaN', 'infinity', '-infinity', '');
ALTER TABLE kinds DROP COLUMN gone, ADD COLUMN added text DEFAULT 'later';
-- A stored key must stay the one that a probe computes.
SELECT format('CREATE INDEX ON kinds (%I DESC)', attname) FROM pg_attribute
WHERE attrelid = 'kinds'::regclass AND attnum > 2 AND attname NOT IN ('written', 'shape') \gexec

CREATE TABLE place (
    id serial PRIMARY KEY, owner name, about text, tags text[], embedding vector(3), position geometry,
    parent int REFERENCES place ON DELETE SET NULL DEFERRABLE,
    words tsvector GENERATED ALWAYS AS (to_tsvector('english', about)) STORED);
INSERT INTO place (owner, about, tags, embedding, position)
SELECT CASE WHEN n <= 3 THEN 'reader' END, 'lakes number' || n, ARRAY['t' || n % 50], ARRAY[n, n % 7, 1], ST_Point(n, n % 10)
FROM generate_series(1, 700) n;
CREATE INDEX ON place USING hnsw (embedding vector_l2_ops);
CREATE INDEX place_words ON place USING gin (words);
CREATE INDEX ON place USING gin (about gin_trgm_ops);
CREATE INDEX ON place USING gin (tags);
CREATE INDEX ON place USING gist (position);
CREATE UNIQUE INDEX ON place (upper(about)) WHERE id < 100;
ALTER TABLE place ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON place USING (owner = current_user);
GRANT SELECT ON place TO reader;
COMMENT ON TABLE place IS 'Somewhere';

CREATE TABLE reading (at timestamp, sensor int, value numeric(6, 1)) USING columnar WITH (time_key = 'at');
CREATE MATERIALIZED VIEW by_sensor WITH (incremental) AS
    SELECT sensor, count(*), sum(value), max(value) FROM reading GROUP BY sensor;
INSERT INTO reading SELECT '2001-01-01'::timestamp + n * interval '1 hour', n % 2, n FROM generate_series(1, 200) n;

CREATE TABLE note (id int CHECK (id > 0), body text) PARTITION BY HASH (id);
CREATE TABLE note_0 PARTITION OF note FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE note_1 PARTITION OF note FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE note REPLICA IDENTITY FULL;
CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.body := upper(NEW.body); RETURN NEW; END';
CREATE TRIGGER shout BEFORE INSERT ON note FOR EACH ROW WHEN (NEW.id < 99) EXECUTE FUNCTION shout();
INSERT INTO note SELECT n, 'note' FROM generate_series(1, 4) n;
CREATE VIEW ranked AS
    WITH RECURSIVE step (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM step WHERE n < 3)
    SELECT n, body, sum(n) OVER (ORDER BY n), CASE WHEN n = ANY ('{1,3}') THEN 'odd' END AS parity
    FROM step LEFT JOIN note ON id = n WHERE EXISTS (SELECT FROM kinds);

SELECT cron.schedule('yearly', '0 0 29 2 *', 'SELECT 1');
SELECT tarn.create_kv_bucket('settings'), tarn.create_blob_bucket('files');
INSERT INTO tarn.topic (name) VALUES ('mail');
SELECT tarn.subscribe('mail', 'senders'), tarn.publish('mail', '"hello"');
CHECKPOINT;

-- Stale positions in Parquet, and marks in the search indexes.
DELETE FROM reading WHERE value IN (1, 200);
UPDATE place SET about = 'tarns', parent = 1 WHERE id = 2;
CHECKPOINT;
CREATE BRANCH sprig FROM postgres;
\c sprig
DELETE FROM note WHERE id = 1;
CHECKPOINT;
