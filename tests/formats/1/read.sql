SET tarn.executor = 'row';
SELECT * FROM kinds ORDER BY id;
SET enable_seqscan = off;
SELECT format('SELECT count(*) AS %1$I FROM kinds WHERE %1$I = (SELECT %1$I FROM kinds WHERE id = 1)', attname)
FROM pg_attribute WHERE attrelid = 'kinds'::regclass AND attnum > 2 AND attname NOT IN ('written', 'shape')
ORDER BY attnum \gexec
SELECT id FROM place ORDER BY embedding <-> '[300, 6, 1]' LIMIT 1;
SELECT id, parent FROM place WHERE words @@ 'tarn' ORDER BY bm25(words, 'tarn', 'place_words') DESC LIMIT 5;
SELECT count(*) FROM place WHERE words @@ 'lake';
SELECT id FROM place WHERE about LIKE '%ber654%';
SELECT count(*) FROM place WHERE tags @> '{t7}';
SELECT id FROM place WHERE ST_DWithin(position, ST_Point(41, 1), 0.5);
SELECT id FROM place WHERE upper(about) = 'TARNS' AND id < 100;
RESET enable_seqscan;
SELECT count(*), sum(value), max(at) FROM reading;
SELECT tableoid::regclass, * FROM note ORDER BY id;
SELECT body FROM note WHERE id = 3;
TABLE ranked;
SET tarn.executor = 'columnar';
SELECT * FROM kinds ORDER BY id;
SELECT count(*), sum(value), max(at) FROM reading;
SELECT count(*), sum(length(filler)) FROM large;
RESET tarn.executor;
SELECT jobname, schedule FROM cron.job;
SELECT obj_description('place'::regclass), rolconfig FROM pg_roles WHERE rolname = 'reader';

-- What is stored also takes changes.
BEGIN;
SELECT payload FROM tarn.receive('mail', 'senders');
DELETE FROM reading WHERE value = 199;
SELECT * FROM by_sensor ORDER BY sensor;
INSERT INTO note VALUES (6, 'new') RETURNING body;
INSERT INTO place (about) VALUES ('new') RETURNING id > 700, words;
SET LOCAL ROLE reader;
SELECT count(*) FROM place;
ROLLBACK;
INSERT INTO place (id, parent) VALUES (0, -1);
INSERT INTO kinds (natural_number) VALUES (0);
