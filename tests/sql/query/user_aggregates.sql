CREATE TABLE score (team text, turn int, points int);
INSERT INTO score VALUES ('a', 1, NULL), ('a', 2, 3), ('a', 3, 4), ('b', 1, 5);

CREATE FUNCTION keep_first(anyelement, anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS 'SELECT $1';
CREATE AGGREGATE first(anyelement) (SFUNC = keep_first, STYPE = anyelement, PARALLEL = safe);
CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric, INITCOND = 1);
CREATE AGGREGATE joined(anycompatiblearray) (SFUNC = array_cat, STYPE = anycompatiblearray, INITCOND = '{}');
CREATE FUNCTION middle(list int[]) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN list[(cardinality(list) + 1) / 2]; END';
CREATE AGGREGATE middle_of(int) (SFUNC = array_append, STYPE = int[], FINALFUNC = middle);
CREATE AGGREGATE broken(int) (SFUNC = missing, STYPE = int);
CREATE AGGREGATE broken(int) (SFUNC = keep_first);

SELECT team, first(points ORDER BY turn), first(team), product(points), joined(ARRAY[turn] ORDER BY turn DESC), middle_of(DISTINCT turn) FROM score GROUP BY 1 ORDER BY 1;
SELECT first(points), product(points), joined(ARRAY[team]), middle_of(turn) FROM score WHERE false;
SELECT turn, product(points) FILTER (WHERE team = 'a') OVER (ORDER BY turn, team ROWS 1 PRECEDING) FROM score ORDER BY turn, team;
SELECT * FROM score WHERE first(turn) = 1;

CREATE VIEW opening AS SELECT first(points ORDER BY turn DESC) FROM score;
SELECT pg_get_viewdef('opening');
SELECT proname, prokind, aggtransfn, aggfinalfn, aggtranstype::regtype, agginitval FROM pg_aggregate JOIN pg_proc p ON p.oid = aggfnoid WHERE pronamespace = 'public'::regnamespace ORDER BY 1;
DROP FUNCTION keep_first;
DROP FUNCTION first(anyelement);
DROP AGGREGATE first(anyelement);
ALTER AGGREGATE first(anyelement) RENAME TO earliest;
SELECT * FROM opening;
DROP FUNCTION keep_first CASCADE;
SELECT to_regclass('opening');
