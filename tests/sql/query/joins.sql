CREATE TABLE city (id int PRIMARY KEY, name text NOT NULL, country text);
CREATE TABLE shop (id int PRIMARY KEY, city int, takings numeric);
CREATE INDEX ON shop (city);
INSERT INTO city VALUES (1, 'Oslo', 'NO'), (2, 'Bergen', 'NO'), (3, 'Turku', 'FI'), (4, 'Atlantis', NULL);
INSERT INTO shop VALUES (10, 1, 5.5), (11, 1, 7), (12, 3, NULL), (13, NULL, 1), (14, 9, 2);

SELECT c.name, s.id FROM city c JOIN shop s ON s.city = c.id ORDER BY 2;
SELECT c.name, s.id FROM city c LEFT JOIN shop s ON s.city = c.id ORDER BY 1, 2;
SELECT c.name, s.id FROM city c RIGHT JOIN shop s ON s.city = c.id ORDER BY 2;
SELECT c.name, s.id FROM city c FULL JOIN shop s ON s.city = c.id ORDER BY 1, 2;
SELECT id, name, takings FROM city FULL JOIN shop USING (id) WHERE id IN (1, 10) ORDER BY 1;
-- A condition in ON keeps the left row, and the same one in WHERE does not.
SELECT c.name, s.id FROM city c LEFT JOIN shop s ON s.city = c.id AND s.takings > 6 ORDER BY 1;
SELECT c.name, s.id FROM city c LEFT JOIN shop s ON s.city = c.id WHERE s.takings > 6 ORDER BY 1;
SELECT c.name, s.id FROM city c LEFT JOIN shop s ON s.city = c.id AND c.country = 'FI' ORDER BY 1;
SELECT c.name FROM city c LEFT JOIN shop s ON s.city = c.id WHERE s.id IS NULL ORDER BY 1;
SELECT c.name, s.id FROM city c LEFT JOIN shop s ON false ORDER BY 1;
-- A constant in a nullable subquery is NULL where the join pads.
SELECT c.name, s.mark, s FROM city c LEFT JOIN (SELECT city, 'yes' AS mark FROM shop) s ON s.city = c.id ORDER BY 1;
SELECT c.name, s.id, o.name FROM city c LEFT JOIN (shop s JOIN city o ON o.id = s.city + 1) ON s.city = c.id ORDER BY 1, 2;
SELECT * FROM (SELECT 1 AS one) a LEFT JOIN (SELECT 2 AS two WHERE false) b ON true;
SELECT c.name, best.id FROM city c LEFT JOIN LATERAL (SELECT id FROM shop WHERE city = c.id ORDER BY takings DESC LIMIT 1) best ON true ORDER BY 1;
SELECT c.id, n FROM city c, generate_series(1, c.id) n WHERE c.id < 3 ORDER BY 1, 2;
SELECT * FROM ROWS FROM (generate_series(1, 3), unnest(ARRAY['a', 'b'])) WITH ORDINALITY;

SELECT name FROM city WHERE id IN (SELECT city FROM shop) ORDER BY 1;
SELECT name FROM city WHERE id NOT IN (SELECT city FROM shop) ORDER BY 1;
SELECT name FROM city c WHERE NOT EXISTS (SELECT FROM shop WHERE city = c.id) ORDER BY 1;
SELECT name, (SELECT sum(takings) FROM shop WHERE city = c.id), ARRAY(SELECT id FROM shop WHERE takings > c.id ORDER BY 1) FROM city c ORDER BY 1;
SELECT name FROM city c WHERE EXISTS (SELECT FROM shop WHERE takings = c.id) ORDER BY 1;
SELECT (1, NULL::int) IN (SELECT 1, 2), (1, NULL::int) IN (SELECT 2, 2), 3 > ALL (SELECT id FROM city WHERE id < 3);
SELECT (SELECT id FROM shop);

SELECT city FROM shop UNION SELECT id FROM city ORDER BY 1;
SELECT city FROM shop INTERSECT ALL SELECT id FROM city ORDER BY 1;
SELECT city FROM shop EXCEPT ALL SELECT id FROM city ORDER BY 1;
WITH RECURSIVE walk(n, path) AS (SELECT 1, ARRAY[1] UNION ALL SELECT c.id, path || c.id FROM walk JOIN city c ON c.id = n + 1) SELECT * FROM walk;
WITH RECURSIVE endless(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM endless) SELECT * FROM endless LIMIT 3;
WITH RECURSIVE ring(n) AS (SELECT 0 UNION SELECT (n + 1) % 3 FROM ring) SELECT count(*) FROM ring;
WITH twice AS (SELECT id FROM city WHERE id < 3) SELECT * FROM twice a, twice b ORDER BY 1, 2;
WITH RECURSIVE ring(n) AS (SELECT 0 UNION ALL SELECT (n + 1) % 3 FROM ring) SEARCH BREADTH FIRST BY n SET place CYCLE n SET again USING trail SELECT * FROM ring ORDER BY place;
CREATE VIEW descent AS WITH RECURSIVE tree(n) AS (SELECT 1 UNION ALL SELECT 2 * n + side FROM tree, generate_series(0, 1) side WHERE n < 4) SEARCH DEPTH FIRST BY n SET place CYCLE n SET again TO 'y' DEFAULT 'n' USING trail SELECT n, again FROM tree ORDER BY place;
SELECT * FROM descent;
SELECT pg_get_viewdef('descent');
SELECT count(*) FILTER (WHERE n = ANY (list)), count(*) FILTER (WHERE n <> ALL (list)), count(n = ANY (list || NULL::int)) FROM generate_series(1, 60) n, (SELECT array_agg(3 * m) AS list FROM generate_series(1, 30) m) l;
