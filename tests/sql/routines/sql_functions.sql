CREATE TABLE item (id int PRIMARY KEY, name text, price numeric);
INSERT INTO item VALUES (1, 'pen', 1.5), (2, 'ink', 4), (3, 'pad', NULL);

-- Parameters by name and number; a column wins over a parameter.
CREATE FUNCTION add(a int, b int DEFAULT 10) RETURNS bigint LANGUAGE sql STRICT AS 'SELECT a + $2';
SELECT add(1), add(1, 2), add(b => 5, a => 1), add(NULL), pg_typeof(add(1));
CREATE FUNCTION name_of(id int) RETURNS text LANGUAGE sql STABLE AS 'SELECT name FROM item WHERE id = name_of.id';
SELECT name_of(2), name_of(9) IS NULL;
CREATE FUNCTION twice(n int) RETURNS int IMMUTABLE RETURN n * 2;
SELECT twice(id) FROM item ORDER BY 1;

-- Rows and sets.
CREATE FUNCTION cheapest() RETURNS item LANGUAGE sql AS 'SELECT * FROM item ORDER BY price';
SELECT cheapest(), (cheapest()).name;
CREATE FUNCTION dearer(numeric) RETURNS SETOF item LANGUAGE sql AS 'SELECT item FROM item WHERE price > $1';
SELECT * FROM dearer(1) ORDER BY id;
CREATE FUNCTION split(n int, OUT half int, OUT rest bigint) LANGUAGE sql AS 'SELECT n / 2, n % 2';
SELECT *, split(5) FROM split(7);
CREATE FUNCTION squares(n int) RETURNS TABLE (i int, square int) LANGUAGE sql AS 'SELECT i, i * i FROM generate_series(1, n) i';
SELECT * FROM squares(3);
CREATE FUNCTION anything() RETURNS record LANGUAGE sql AS $$ SELECT 1, 'a'::text $$;
SELECT * FROM anything() AS (n int, t text);
CREATE FUNCTION first_of(VARIADIC anyarray) RETURNS anyelement LANGUAGE sql AS 'SELECT $1[1]';
SELECT first_of(3, 4), first_of('x'::text, 'y');

-- Each statement sees the ones before it.
CREATE FUNCTION restock(int) RETURNS bigint BEGIN ATOMIC
    INSERT INTO item VALUES ($1, 'new', 0);
    SELECT count(*) FROM item;
END;
SELECT restock(4), restock(5);
CREATE FUNCTION forget(int) RETURNS void LANGUAGE sql AS 'DELETE FROM item WHERE id = $1';
SELECT forget(5) IS NULL;

-- A stable function keeps its caller's snapshot, and a volatile one does not.
CREATE FUNCTION stable_count() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM item';
CREATE FUNCTION volatile_count() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM item';
INSERT INTO item SELECT n, stable_count(), volatile_count() FROM generate_series(10, 12) n RETURNING *;

CREATE FUNCTION zoned() RETURNS text LANGUAGE sql SET timezone = 'Asia/Tokyo' AS $$ SELECT current_setting('timezone') $$;
SELECT zoned(), current_setting('timezone');

CREATE PROCEDURE rename(id int, INOUT new_name text) LANGUAGE sql AS 'UPDATE item SET name = new_name WHERE id = $1 RETURNING upper(name)';
CALL rename(1, 'quill');

-- Refusals.
CREATE FUNCTION wrong() RETURNS int LANGUAGE sql AS 'SELECT now()';
CREATE FUNCTION wrong() RETURNS int LANGUAGE sql AS 'SELECT 1, 2';
CREATE FUNCTION wrong() RETURNS item LANGUAGE sql AS 'SELECT 1, 2';
CREATE FUNCTION wrong() RETURNS int LANGUAGE sql AS 'DELETE FROM item';
CREATE FUNCTION wrong() RETURNS int LANGUAGE sql AS 'SELECT absent';
CREATE FUNCTION sneaky() RETURNS int LANGUAGE sql STABLE AS 'DELETE FROM item RETURNING id';
SELECT sneaky();
CREATE FUNCTION endless(int) RETURNS int LANGUAGE sql AS 'SELECT endless($1)';
SELECT endless(1);
