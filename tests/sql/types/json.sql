-- json keeps its text; jsonb sorts keys and keeps the last of each.
SELECT '{"b": 1,  "a": [1 , 2], "b": 2}'::json, '{"b": 1,  "a": [1 , 2], "b": 2}'::jsonb, '{"a": [1 , 2]}'::json -> 'a';
SELECT '{"a": 1,}'::jsonb;
SELECT '"\u0000"'::jsonb;
SELECT '[1, "x", null]'::jsonb ->> 1, '[1, "x", null]'::jsonb ->> -1, '{"a": [{"b": 2}]}'::jsonb #> '{a,0,b}', ('{"a": [5]}'::jsonb)['a'][0];
SELECT '{"a": [1, 2]}'::jsonb @> '{"a": [2]}', '["a"]'::jsonb ? 'a', '{"a": 1}'::jsonb ?& '{a,b}', '1.5'::jsonb::int4, 'null'::jsonb::int4;
SELECT '"1"'::jsonb::int4;
SELECT '{"a": 1}'::jsonb || '{"b": 2}', '[1]'::jsonb || '2', '{"a": 1, "b": 2}'::jsonb - 'a', '[1, [2, 3]]'::jsonb #- '{1,-1}';
SELECT jsonb_set('{"a": [1]}', '{a,5}', '2'), jsonb_insert('[1, 3]', '{1}', '2'), jsonb_set_lax('{"a": 1}', '{a}', NULL, true, 'delete_key');
SELECT json_strip_nulls('{"a": null, "b": [null, {"c": null}]}'), jsonb_pretty('{"a": [1, {}]}'), json_typeof(' 1');
SELECT * FROM json_each_text('{"a": "x", "b": [1, 2], "c": null}');
SELECT * FROM jsonb_array_elements('{}');

CREATE TYPE pair AS (id int4, tags text[]);
SELECT to_json(ROW(1, ARRAY['a"b'])::pair), to_jsonb(ARRAY[[1.50, 'NaN'], [NULL, 2]]), to_json(timestamptz '2020-01-02 03:04Z');
SELECT json_build_object('a', 1, 2, ARRAY[true]), jsonb_build_array(1, 'x', NULL), json_object('{a,1,b,NULL}'), json_build_array(VARIADIC ARRAY[1, 2]);
SELECT json_build_array(VARIADIC NULL::int4[]);
SELECT json_build_object(NULL, 1);
SELECT json_agg(n), json_agg(ROW(n)), jsonb_object_agg(n, -n), json_object_agg(n, n) FROM generate_series(1, 2) n;
SELECT * FROM jsonb_populate_record(ROW(7, NULL)::pair, '{"tags": ["a", null], "other": 1}');
SELECT * FROM json_to_recordset('[{"n": "1", "p": {"id": 2}}, {"d": [1]}]') AS item(n int2, p pair, d jsonb);
SELECT * FROM jsonb_populate_record(NULL::pair, '{"tags": [["a"], "b"]}');

-- Paths.
SELECT 'lax $.a[*] ? (@.b>1&&!(@.c like_regex "x" flag "i")).size()+-1'::jsonpath;
SELECT jsonb_path_query('{"a": [{"b": 1}, {"b": 5}, 3]}', '$.a ? (@.b > $least).b * 2', '{"least": 2}');
SELECT jsonb_path_query_array('[1, [2, {"a": 3}]]', 'strict $.**{2 to last}'), '{"a": 1}'::jsonb @? '$.b', '{"a": 1}'::jsonb @@ '$.a == "x"';
SELECT jsonb_path_query('{}', 'strict $.a');
SELECT jsonb_path_query_array('["2020-01-02", "2020-01-02 03:04:05+03"]', '$[*].datetime().type()');
SELECT '$.'::jsonpath;

-- The standard's syntax.
SELECT JSON_OBJECT('a': 1, 'b': NULL ABSENT ON NULL), JSON_ARRAY(1, NULL, '[2]' FORMAT JSON RETURNING jsonb), JSON_ARRAY(SELECT generate_series(1, 2));
SELECT JSON_OBJECT('a': 1, 'a': 2 WITH UNIQUE KEYS);
SELECT JSON_ARRAYAGG(n ORDER BY n DESC), JSON_OBJECTAGG(n: n RETURNING jsonb) FILTER (WHERE n > 1) FROM generate_series(1, 2) n;
SELECT '[1' IS JSON, '1' IS JSON SCALAR, '[{"a": 1, "a": 2}]' IS NOT JSON WITH UNIQUE KEYS, JSON_SCALAR('x'), JSON_SERIALIZE('[1]' RETURNING bytea);
SELECT JSON_VALUE('{"a": "12"}', '$.a' RETURNING int4), JSON_VALUE('{"a": "x"}', '$.a' RETURNING int4 DEFAULT -1 ON ERROR), JSON_VALUE('{}', '$.a' DEFAULT 'none' ON EMPTY);
SELECT JSON_QUERY('[1, 2, 3]', '$[*] ? (@ > $n)' PASSING 1 AS n WITH WRAPPER), JSON_QUERY('"a"', '$' RETURNING text OMIT QUOTES), JSON_EXISTS('{}', 'strict $.a');
SELECT JSON_VALUE('[1, 2]', '$[*]' ERROR ON ERROR);

-- Sibling paths give rows of their own, and a parent without children still gives one.
CREATE VIEW lines AS
SELECT * FROM JSON_TABLE('[{"id": "7", "a": [1, 2], "b": [{"c": true}]}, {"id": "x"}]', '$[*]' COLUMNS (
    NESTED '$.a[*] ? (@ > 0)' COLUMNS (a int2 PATH '$', place FOR ORDINALITY),
    number FOR ORDINALITY, id int4 DEFAULT -1 ON ERROR, list int4[] PATH '$.a', has_b bool EXISTS PATH '$.b',
    NESTED '$.b[*]' COLUMNS (c bool)));
SELECT * FROM lines ORDER BY number, a;
SELECT n, item.* FROM generate_series(1, 2) n, JSON_TABLE('[1, 2]', '$[*] ? (@ <= $n)' PASSING n AS n COLUMNS (v text PATH '$')) item ORDER BY 1, 2;
SELECT * FROM JSON_TABLE('{}', 'strict $.a' COLUMNS (a int4) ERROR ON ERROR);
SELECT * FROM JSON_TABLE('{}', '$' COLUMNS (a int4, a text));
SELECT JSON_QUERY('null', '$' RETURNING text), JSON_VALUE('null', '$') IS NULL;
SELECT JSON_VALUE('"abcd"', '$' RETURNING varchar(3) DEFAULT 'no' ON ERROR);
