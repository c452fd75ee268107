CREATE TABLE sale (region text, item text, day int, amount int);
INSERT INTO sale VALUES ('n', 'tea', 1, 10), ('n', 'tea', 2, 20), ('n', 'jam', 2, 5), ('s', 'tea', 4, 7), ('s', 'jam', 7, NULL), (NULL, 'jam', NULL, 1);

SELECT count(*), count(amount), sum(amount), avg(amount), min(item), max(day) FROM sale;
SELECT count(*), sum(amount) FROM sale WHERE false;
SELECT region, count(*) FROM sale WHERE false GROUP BY region;
SELECT region, sum(amount) FILTER (WHERE item = 'tea'), count(DISTINCT item), string_agg(item, ',' ORDER BY day DESC, item) FROM sale GROUP BY 1 HAVING count(*) > 1 ORDER BY 1;
SELECT region, item, grouping(region, item), sum(amount) FROM sale GROUP BY CUBE (region, item) ORDER BY 3, 1, 2;
SELECT * FROM (SELECT region, count(*) FROM sale GROUP BY ROLLUP (region)) r WHERE region IS NULL ORDER BY 2;
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount), mode() WITHIN GROUP (ORDER BY item), rank(7) WITHIN GROUP (ORDER BY amount) FROM sale;
SELECT DISTINCT item FROM sale ORDER BY 1 DESC;
SELECT DISTINCT ON (region) region, amount FROM sale ORDER BY region, amount DESC NULLS LAST;
SELECT day FROM sale ORDER BY day OFFSET 1 FETCH FIRST 1 ROW WITH TIES;
SELECT day FROM sale LIMIT -1;
SELECT generate_series(1, 2), generate_series(1, generate_series(1, 2));

SELECT day, amount, row_number() OVER w, rank() OVER (ORDER BY day), dense_rank() OVER (ORDER BY day), ntile(4) OVER w, lag(amount) OVER w, lead(amount, 2, 0) OVER w FROM sale WINDOW w AS (ORDER BY day, amount) ORDER BY 1, 2;
SELECT region, day, amount, sum(amount) OVER (PARTITION BY region ORDER BY day), sum(amount) OVER () FROM sale ORDER BY 1, 2, 3;
SELECT day, amount, sum(amount) OVER (ORDER BY day, amount ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW), count(*) OVER (ORDER BY day RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING), count(*) OVER (ORDER BY day DESC GROUPS BETWEEN CURRENT ROW AND 1 FOLLOWING EXCLUDE TIES) FROM sale ORDER BY 1, 2;
SELECT * FROM (SELECT region, amount, rank() OVER (PARTITION BY region ORDER BY amount) FROM sale) r WHERE amount = 20;

-- The same answers when nothing fits in memory.
SET work_mem = '64kB';
CREATE TABLE wide AS SELECT n, n * 7919 % 10007 AS scattered, repeat('x', n % 50) AS padding FROM generate_series(1, 30000) n;
SELECT md5(string_agg(n::text, ',')) FROM (SELECT n FROM wide ORDER BY scattered, n DESC) sorted;
SELECT count(*), sum(total), max(members) FROM (SELECT sum(n) AS total, count(*) AS members FROM wide GROUP BY scattered, padding) groups;
SELECT count(*), count(a.n), count(b.n), sum(length(b.padding)) FROM wide a FULL JOIN wide b ON a.n = b.scattered + 25000;
SELECT count(DISTINCT scattered), sum(DISTINCT n) FROM wide;
SELECT sum(moving) FROM (SELECT sum(scattered) OVER (ORDER BY n ROWS 2 PRECEDING) AS moving FROM wide) w;
SELECT count(*) FROM (SELECT n FROM wide EXCEPT SELECT scattered FROM wide) rest;
SELECT n FROM wide ORDER BY scattered DESC, n LIMIT 3 OFFSET 2;

SELECT unnest(ARRAY[3, 1, 2]) ORDER BY 1;
SELECT DISTINCT ON (region) region, generate_series(1, 2) FROM sale WHERE region > '' ORDER BY region;
SELECT rank(sum(day)) WITHIN GROUP (ORDER BY day) FROM sale;
SELECT 'a' COLLATE "C" < 'b' COLLATE "POSIX";
SELECT sum(rest), sum(mean), sum(counted) FROM (SELECT sum(n) OVER w AS rest, avg(nullif(n % 5, 0)) OVER w AS mean, count(*) OVER w AS counted FROM wide WINDOW w AS (ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)) w;
