-- Arrays.
SELECT '[0:1]={a,"b c"}'::text[], ARRAY[1] || 2, 0 || '[5:5]={1}'::int4[], ARRAY[[1, 2]] || ARRAY[3, 4], (ARRAY[[1, 2], [3, 4]])[2:][:1];
SELECT '{{1},{2,3}}'::int4[];
SELECT array_dims(array_fill(0, '{2,3}', '{0,1}')), array_length('{}'::int4[], 1), cardinality(ARRAY[[1], [2]]), trim_array(ARRAY[1, 2, 3], 1);
SELECT array_position(ARRAY[1, NULL], NULL), array_positions(ARRAY[1, 2, 1], 1), array_remove(ARRAY[1, NULL], NULL), array_to_string(ARRAY[1, NULL], ',', '?');
SELECT ARRAY[1, NULL] @> ARRAY[NULL::int4], ARRAY[1, 2] && ARRAY[2], ARRAY[1, 2] < ARRAY[1, 2, 0], array_sort(ARRAY[2, NULL, 3], true, false), array_reverse(ARRAY[[1], [2]]);
SELECT ARRAY['{}'::json] @> ARRAY['{}'::json];

-- Ranges of integers and dates are kept half open.
SELECT '(1,5]'::int4range, numrange(1.0, 2, '[]'), daterange('2020-01-01', NULL, '()'), int4range(3, 3), '["2020-01-01 10:00",)'::tsrange;
SELECT int4range(2, 1);
SELECT int4range(1, 5) * int4range(3, 9), int4range(1, 5) + int4range(5, 9), int4range(1, 5) - int4range(3, 9), range_merge(int4range(1, 2), int4range(8, 9));
SELECT int4range(1, 9) - int4range(3, 4);
SELECT int4range(1, 5) @> 5, numrange(1, 2) -|- numrange(2, 3), int4range(1, 5) &< int4range(0, 5), upper_inf(int8range(1, NULL)), lower(numrange(1.5, 2));
SELECT '{[5,7), empty, [1,3), [3,4)}'::int4multirange, int4multirange(int4range(1, 9)) - '{[3,4)}', '{[1,2),[4,5)}'::int4multirange @> 3;
SELECT unnest(range_agg(int4range(n, n + 1))) FROM unnest(ARRAY[1, 2, 5]) n;

-- Enums order by declaration.
CREATE TYPE size AS ENUM ('small', 'large');
ALTER TYPE size ADD VALUE 'medium' BEFORE 'large';
SELECT 'medium'::size < 'large', enum_first(NULL::size), enum_range('medium'::size, NULL), max(label) FROM unnest(enum_range(NULL::size)) label;
SELECT 'huge'::size;
BEGIN;
ALTER TYPE size ADD VALUE 'huge';
SELECT 'huge'::size;
ROLLBACK;

-- Addresses and identifiers.
SELECT '10.1.2.3/16'::inet << '10/8'::cidr, network('10.1.2.3/16'), broadcast('10.1.2.3/16'), '::1'::inet + 255, '10.0.0.1'::inet::text, abbrev('10.1/16'::cidr);
SELECT '10.1.2.3/16'::cidr;
SELECT '0800.2b01.0203'::macaddr, trunc('08-00-2b-01-02-03'::macaddr), '08002b010203'::macaddr::macaddr8;
SELECT '{A0EEBC999C0B4EF8BB6D6BB9BD380A11}'::uuid, uuid_extract_version(uuidv7()), uuid_extract_timestamp('017f22e2-79b0-7cc3-98c4-dc0c0c07398f');

-- Each of them can be stored and be a key.
CREATE TABLE kept (spans nummultirange PRIMARY KEY, device macaddr UNIQUE, sizes size[], path jsonpath);
INSERT INTO kept VALUES ('{[1.0,2)}', '08002b010203', '{large,NULL}', '$.a'), ('{}', NULL, '{}', NULL);
INSERT INTO kept VALUES ('{[1,1.5),[1.5,2.00)}');
SELECT * FROM kept ORDER BY spans;

-- Rows whose columns differ in type compare only up to that column.
CREATE TYPE whole AS (id int4, amount int4);
CREATE TYPE exact AS (id int4, amount numeric);
SELECT ROW(1, 1)::whole < ROW(2, 1)::exact, ROW(1, NULL)::whole = ROW(1, NULL)::whole;
SELECT ROW(1, 1)::whole = ROW(1, 1)::exact;

-- Large operands take no quadratic time.
SELECT isempty(spans - spans), spans @> spans, numbers @> numbers
FROM (SELECT range_agg(int4range(2 * n, 2 * n + 1)), jsonb_agg(n) FROM generate_series(1, 20000) n) AS large(spans, numbers);
