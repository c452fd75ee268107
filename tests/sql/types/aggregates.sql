CREATE TABLE sample (whole int4, exact numeric, rough float8, span interval, word text);
INSERT INTO sample VALUES (1, 1.5, 1, '1 day', 'b'), (2, 2.25, 4, '1 month', 'a'), (2, 10, 7, '1 hour', NULL), (NULL, NULL, NULL, NULL, 'c');

SELECT count(*), count(whole), sum(whole), sum(whole::int8), avg(whole), sum(exact), avg(exact), avg(rough), avg(span) FROM sample;
SELECT count(*), sum(whole), avg(exact), min(word), array_agg(word), string_agg(word, ','), var_pop(rough), regr_count(1, 1) FROM sample WHERE false;
SELECT sum(n) FROM unnest(ARRAY[9223372036854775807, 9223372036854775807]) n;
SELECT min(word), max(span), max(ARRAY[whole]), bool_and(whole > 1), bool_or(whole > 1), bit_or(whole), bit_xor(whole) FROM sample;
SELECT array_agg(word ORDER BY word DESC), array_agg(ARRAY[whole, 0] ORDER BY whole), string_agg(DISTINCT word, '-') FROM sample;
SELECT array_agg(list) FROM (VALUES (ARRAY[1]), (ARRAY[1, 2])) AS lists(list);

SELECT variance(whole), stddev(exact), var_pop(rough), stddev_samp(rough) FILTER (WHERE whole = 1) FROM sample;
SELECT regr_slope(rough, whole), regr_intercept(rough, whole), regr_r2(rough, whole), covar_samp(rough, whole), corr(rough, 1) FROM sample;
-- A large mean must not swallow a small spread.
SELECT var_samp(1e9::float8 + n) FROM generate_series(1, 3) n;

SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY rough), percentile_cont(0.75) WITHIN GROUP (ORDER BY span) FROM sample;
SELECT percentile_disc(ARRAY[0, NULL, 1]) WITHIN GROUP (ORDER BY word), mode() WITHIN GROUP (ORDER BY whole) FROM sample;
SELECT percentile_disc(2) WITHIN GROUP (ORDER BY whole) FROM sample;
SELECT rank(3) WITHIN GROUP (ORDER BY whole), dense_rank(3) WITHIN GROUP (ORDER BY whole), cume_dist(2) WITHIN GROUP (ORDER BY whole DESC) FROM sample;
SELECT rank(sum(whole)) WITHIN GROUP (ORDER BY whole) FROM sample;
SELECT rank('a' COLLATE "C") WITHIN GROUP (ORDER BY word COLLATE "POSIX") FROM sample;
SELECT string_agg(DISTINCT word::varchar, ',' ORDER BY word) FROM sample;

-- The squares may exceed what a numeric holds.
SELECT variance(9e70000 + n) FROM generate_series(1, 5) n;

-- DISTINCT ON chooses its rows before they are multiplied.
SELECT DISTINCT ON (whole) whole, generate_series(1, 2) FROM sample WHERE whole > 0 ORDER BY whole;
-- Without ORDER BY, it chooses among the multiplied rows.
SELECT count(*) FROM (SELECT DISTINCT ON (whole) whole, generate_series(1, 2) FROM sample) chosen;
