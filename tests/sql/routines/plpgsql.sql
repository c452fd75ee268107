CREATE TABLE item (id int PRIMARY KEY, name varchar(5), price numeric(6, 2));
INSERT INTO item VALUES (1, 'pen', 1.5), (2, 'ink', 4), (3, 'pad', NULL);

-- Blocks, labels and loops.
CREATE FUNCTION loops(n int) RETURNS text LANGUAGE plpgsql AS $$
<<top>>
DECLARE
    trace text := '';
    limit_of ALIAS FOR $1;
    i int DEFAULT 0; /* a /* nested */ comment; */
    row_of int[];
BEGIN
    <<outer_loop>>
    FOR i IN REVERSE limit_of..1 BY 2 LOOP
        FOR j IN 1..3 LOOP
            CONTINUE outer_loop WHEN j > 2;
            EXIT outer_loop WHEN i = 1;
            trace := trace || i || j || top.i || ' ';
        END LOOP;
    END LOOP outer_loop;
    WHILE i < 2 LOOP i = i + 1; END LOOP;
    FOREACH row_of SLICE 1 IN ARRAY ARRAY[[1, 2], [3, 4]] LOOP trace := trace || row_of::text; END LOOP;
    FOREACH i IN ARRAY ARRAY[7, 8] LOOP
        CASE i WHEN 6, 7 THEN trace := trace || 'a'; ELSE trace := trace || 'b'; END CASE;
    END LOOP;
    IF n < 0 THEN RETURN NULL; ELSIF found THEN RETURN trace || loops.n; END IF;
END $$;
SELECT loops(5), loops(-1);

-- Records, row types, and assignment to their parts.
CREATE FUNCTION parts() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    whole item%ROWTYPE;
    price item.price%TYPE := 1.239;
    anything record;
    list int[];
    document jsonb := '{}';
BEGIN
    whole.id := '7';
    list[2] := 2.6;
    list[3:4] := ARRAY[5, 6];
    document['a']['b'] := '1';
    RETURN NEXT concat_ws(' ', whole, price, list, document);
    FOR n IN 1..2 LOOP
        IF n = 1 THEN SELECT 1 AS x INTO anything; ELSE SELECT 2 AS x INTO anything; END IF;
        anything.x := anything.x + 10;
        RETURN NEXT anything.x;
    END LOOP;
    SELECT * INTO whole FROM item WHERE id = 9;
    RETURN NEXT concat_ws(' ', found, whole, whole IS NULL);
    FOR anything IN SELECT * FROM item ORDER BY id LOOP RETURN NEXT anything.name; END LOOP;
    RETURN QUERY EXECUTE 'SELECT $1 || name FROM item WHERE id = $2' USING 'the ', 2;
END $$;
SELECT * FROM parts();

CREATE FUNCTION stats(OUT total numeric, OUT counted int) LANGUAGE plpgsql AS $$
BEGIN
    SELECT sum(price) INTO STRICT total FROM item;
    UPDATE item SET price = price WHERE price > 0;
    GET DIAGNOSTICS counted = ROW_COUNT;
END $$;
SELECT * FROM stats();
CREATE FUNCTION pairs(anyelement) RETURNS TABLE (n int, value anyelement) LANGUAGE plpgsql AS $$
BEGIN
    value := $1;
    FOR i IN 1..2 LOOP n := i; RETURN NEXT; END LOOP;
END $$;
SELECT * FROM pairs('x'::text), pairs(1.5) other ORDER BY 1, 3;

-- A handler undoes its block's changes, and keeps its variables.
CREATE FUNCTION attempt(command text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    step int := 0;
    culprit text;
BEGIN
    INSERT INTO item VALUES (50);
    step := 1;
    EXECUTE command;
    RAISE EXCEPTION 'done %, 100%%', NULL USING ERRCODE = 'AB123', HINT = 'none';
EXCEPTION
    WHEN integrity_constraint_violation THEN
        GET STACKED DIAGNOSTICS culprit = CONSTRAINT_NAME;
        RETURN concat_ws(' ', step, SQLSTATE, culprit);
    WHEN division_by_zero THEN RAISE;
    WHEN SQLSTATE 'AB123' OR OTHERS THEN RETURN concat_ws(' ', SQLSTATE, CASE SQLSTATE WHEN 'AB123' THEN SQLERRM END);
END $$;
SELECT attempt('INSERT INTO item VALUES (1)'), attempt('SELECT 1'), attempt('nonsense'), count(*) FROM item;
SELECT attempt('SELECT 1 / 0');

-- Cursors.
CREATE FUNCTION walk() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    above CURSOR (least_id int) FOR SELECT id FROM item WHERE id >= least_id ORDER BY id;
    free refcursor;
    trace text := '';
    n int;
BEGIN
    FOR found_row IN above(least_id := 2) LOOP trace := trace || found_row.id; END LOOP;
    OPEN free SCROLL FOR SELECT id FROM item ORDER BY id;
    FETCH LAST FROM free INTO n;
    MOVE BACKWARD 1 IN free;
    FETCH PRIOR FROM free INTO n;
    CLOSE free;
    OPEN free FOR SELECT id FROM item WHERE id = 3 FOR UPDATE;
    MOVE free;
    UPDATE item SET name = 'moved' WHERE CURRENT OF free;
    RETURN trace || n;
END $$;
SELECT walk();
SELECT name FROM item WHERE id = 3;

-- A query inside a command can use variables.
DO $$
DECLARE
    wanted record;
    factor int := 3;
BEGIN
    SELECT 2 AS id INTO wanted;
    CREATE TEMP TABLE picked AS SELECT name, factor FROM item WHERE id = wanted.id;
END $$;
TABLE picked;

-- Only a procedure or block that is alone in its transaction may end it.
CREATE PROCEDURE load(INOUT kept int) LANGUAGE plpgsql AS $$
DECLARE
    n int;
BEGIN
    FOR n IN SELECT generate_series(100, 103) LOOP
        INSERT INTO item VALUES (n);
        IF n % 2 = 0 THEN COMMIT; kept := kept + 1; ELSE ROLLBACK; END IF;
    END LOOP;
END $$;
DO $$ DECLARE kept int := 0; BEGIN CALL load(kept); INSERT INTO item VALUES (200 + kept); END $$;
DELETE FROM item WHERE id >= 100 RETURNING id;
BEGIN;
CALL load(0);
ROLLBACK;
CREATE FUNCTION committer() RETURNS void LANGUAGE plpgsql AS 'BEGIN COMMIT; END';
DO 'BEGIN PERFORM committer(); END';

-- Triggers.
CREATE TABLE audit (entry text);
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (concat_ws(' ', TG_WHEN, TG_OP, TG_TABLE_NAME, TG_ARGV[0], OLD.id, NEW.id, pg_trigger_depth()));
    IF TG_OP = 'DELETE' THEN RETURN NULL; END IF;
    NEW.name := upper(NEW.name);
    RETURN NEW;
END $$;
CREATE TRIGGER watch BEFORE INSERT OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION watch('rows');
INSERT INTO item VALUES (4, 'nib') RETURNING name;
DELETE FROM item WHERE id = 4 RETURNING id;
SELECT * FROM audit ORDER BY 1;
SELECT watch();

-- Refusals.
DO 'BEGIN SELECT 1; END';
DO 'DECLARE id int; BEGIN PERFORM id FROM item; END';
DO 'DECLARE n int; BEGIN SELECT id INTO STRICT n FROM item; END';
DO 'DECLARE n int; BEGIN SELECT id INTO STRICT n FROM item WHERE false; END';
DO 'DECLARE n CONSTANT int := 1; BEGIN n := 2; END';
DO 'DECLARE n int NOT NULL := 1; BEGIN n := NULL; END';
DO 'DECLARE r record; BEGIN PERFORM r.x; END';
DO 'DECLARE s varchar(2); BEGIN s := 1234; END';
DO 'BEGIN CASE 1 WHEN 2 THEN NULL; END CASE; END';
DO 'BEGIN ASSERT 1 = 2; EXCEPTION WHEN OTHERS THEN NULL; END';
DO 'BEGIN EXIT; END';
DO 'BEGIN IF true THEN END';
DO $$ BEGIN RAISE '% %', 1; END $$;
CREATE FUNCTION silent() RETURNS int LANGUAGE plpgsql AS 'BEGIN END';
SELECT silent();
CREATE FUNCTION misshapen() RETURNS SETOF item LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT 1; END';
SELECT * FROM misshapen();
SET statement_timeout = 100;
DO 'BEGIN LOOP BEGIN NULL; EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END';
RESET statement_timeout;

-- What a held cursor does during the commit is checked like the rest of its transaction.
CREATE TABLE note (item int REFERENCES item DEFERRABLE INITIALLY DEFERRED);
CREATE FUNCTION annotate(id int) RETURNS int LANGUAGE plpgsql AS 'BEGIN INSERT INTO note VALUES (id); RETURN id; END';
DECLARE orphans CURSOR WITH HOLD FOR SELECT annotate(999);
TABLE note;

-- Appending to an array leaves its earlier copies alone.
CREATE FUNCTION lists(OUT list int[], OUT earlier int[]) LANGUAGE plpgsql AS $$
BEGIN
    list := '[0:0]={5}';
    FOR n IN 1..3 LOOP
        earlier := list;
        list := list || n;
        list := array_append(list, nullif(cardinality(list), 4));
    END LOOP;
    list := list || earlier;
END $$;
SELECT * FROM lists();
