-- Vectors and queries as they are typed.
SELECT 'b:2 a:1,3A ''it''''s'':4B c'::tsvector, ''::tsvector, E'a\\ b:16384,2C'::tsvector;
SELECT 'a & !(b | c:*) <-> d:AB <3> ''e f'''::tsquery, '!!a'::tsquery, '(a <-> b) <0> (c & d)'::tsquery;
SELECT 'a:0'::tsvector;
SELECT 'a & & b'::tsquery;
SELECT 'a <20000> b'::tsquery;
SELECT ''::tsquery;
SELECT 'a:1 b:2'::tsvector || 'b:1A c:2'::tsvector, strip('a:1 b:2'), length('a:1 b:2'::tsvector), setweight('a:1 b:2', 'B', '{b}');
SELECT ts_delete('a:1 b:2', 'a'), ts_filter('a:1A,2 b:3', '{a}'), tsvector_to_array('b a'), array_to_tsvector('{z,y}');
SELECT * FROM unnest('a:1A,2 b'::tsvector);
SELECT 'a'::tsquery && 'b|c', 'a'::tsquery || 'b', !! 'a&b'::tsquery, 'a'::tsquery <-> 'b', tsquery_phrase('a', 'b', 4), numnode('a&!b'), querytree('a&!b');
SELECT 'a&b'::tsquery @> 'a', ts_rewrite('a & b'::tsquery, 'a', 'x | y');

-- The parser's kinds of token.
SELECT alias, token FROM ts_debug('simple', 'Mail ann@example.com or see https://example.com/a/b?c=1, /usr/lib/x.so and v1.2.3: -1.5e3 well-known café <b>x</b> &amp; r2d2 42');
SELECT to_tsvector('english', 'The harbours were quietly filling; the skippers'' boats had been running since dawn.');
SELECT to_tsvector('simple', 'The Harbours, ÉCOLES and naïve co-operation'), to_tsvector('Dogs and generously dying skies');
SELECT language, to_tsvector(language::regconfig, words) FROM (VALUES
    ('german', 'Die Häuser stehen an den schönsten Straßen'), ('french', 'Les chevaux couraient rapidement dans les prairies'),
    ('spanish', 'Los niños estaban corriendo por las calles'), ('italian', 'I ragazzi mangiavano le mele velocemente'),
    ('portuguese', 'As crianças brincavam nos jardins'), ('dutch', 'De kinderen speelden in de tuinen'),
    ('swedish', 'Flickorna sprang genom skogarna'), ('norwegian', 'Guttene løp gjennom skogene'),
    ('danish', 'Drengene løber gennem skovene'), ('finnish', 'Lapset juoksivat metsissä'),
    ('russian', 'Дети бегали по широким улицам'), ('turkish', 'Çocuklar bahçelerde oynuyorlar'),
    ('hungarian', 'A gyerekek a kertekben játszanak'), ('romanian', 'Copiii alergau prin grădinile'),
    ('greek', 'Τα παιδιά έτρεχαν στους δρόμους'), ('arabic', 'الأطفال يلعبون في الحدائق'),
    ('catalan', 'Els nens jugaven als jardins'), ('indonesian', 'Anak-anak bermain di perkebunan')) sample (language, words);
SELECT to_tsvector('klingon', 'a');
SELECT to_tsvector('english', '{"title": "Rising tides", "pages": 3, "tags": ["old boats"]}'::jsonb), jsonb_to_tsvector('english', '{"tides": 3}', '["key", "numeric"]');
SELECT to_tsquery('english', 'The & Boats:* & !sinking:AB'), plainto_tsquery('english', 'the rising tides!'), phraseto_tsquery('english', 'ship of the line');
SELECT websearch_to_tsquery('english', words) FROM (VALUES ('"rising tides" or storms -calm'), ('or - "unclosed quote'), ('well-known (boats) & !'), ('a')) sample (words);
SET default_text_search_config = simple;
SELECT to_tsvector('The boats'), get_current_ts_config();
RESET default_text_search_config;

-- Matching and ranking, without an index and with one.
CREATE TABLE note (id int PRIMARY KEY, title text, body text,
    words tsvector GENERATED ALWAYS AS (setweight(to_tsvector('english', title), 'A') || to_tsvector('english', body)) STORED);
INSERT INTO note VALUES
    (1, 'Tides', 'The tide rises twice a day, and a spring tide rises highest.'),
    (2, 'Storms', 'A storm at high tide floods the harbour and sinks small boats.'),
    (3, 'Boats', 'Small boats stay in the harbour. Large boats ride out the storm at sea, far from any harbour.'),
    (4, 'Calm', 'Nothing moves.'),
    (5, 'Unwritten', NULL);
CREATE VIEW found AS SELECT query, (SELECT array_agg(id ORDER BY id) FROM note WHERE words @@ query) AS ids
    FROM unnest('{tide, tide:A, storm & harbour, storm | calm, small <-> boat, boat <-> small, !boat, harb:*, boat & !tide, rise <2> day, !(small <-> boat) & storm}'::tsquery[]) query;
SELECT * FROM found;
CREATE INDEX note_words ON note USING gin (words);
SET enable_seqscan = off;
SELECT * FROM found;
SELECT id, ts_rank(words, query), ts_rank(words, query, 1 | 32), ts_rank('{1, 1, 1, 0.5}', words, query), ts_rank_cd(words, query), ts_rank_cd(words, query, 4 | 8)
    FROM note, to_tsquery('english', 'boat & harbour | tide') query WHERE words @@ query ORDER BY ts_rank(words, query) DESC LIMIT 3;
SELECT id, ts_rank(words, 'storm & harbour') AS rank FROM note WHERE words @@ 'storm & harbour' ORDER BY rank DESC LIMIT 1;
SELECT id FROM note WHERE words @@ '!boat' ORDER BY ts_rank(words, 'tide') DESC LIMIT 1;
BEGIN;
UPDATE note SET body = 'A tide of boats.' WHERE id = 4;
DELETE FROM note WHERE id = 1;
SELECT * FROM found;
ROLLBACK;
VACUUM note;
SELECT * FROM found;
RESET enable_seqscan;
SELECT 'small boats' @@ to_tsquery('boat'), 'small boats' @@ 'boating';

SELECT ts_headline('english', body, to_tsquery('english', 'boat & storm')) FROM note ORDER BY id;
SELECT ts_headline('english', body, 'harbour', 'StartSel=[, StopSel=], MaxWords=5, MinWords=2, MaxFragments=2, FragmentDelimiter=" | "') FROM note WHERE id = 3;
SELECT ts_headline('english', '<p>Small <i>boats</i></p>', 'boat', 'HighlightAll=true'), ts_headline('english', '{"a": "small boats"}'::jsonb, 'boat');
SELECT ts_headline('english', 'a', 'a'::tsquery, 'MaxWords=1, MinWords=2');
SELECT * FROM ts_stat('SELECT words FROM note') ORDER BY nentry DESC, word LIMIT 4;
SELECT ts_lexize('english_stem', 'running'), ts_lexize('english_stem', 'the');

CREATE TABLE page (body text, words tsvector);
CREATE TRIGGER page_words BEFORE INSERT OR UPDATE ON page FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.english', body);
CREATE INDEX page_body ON page USING gist (to_tsvector('english', body));
INSERT INTO page VALUES ('Sailing ships');
SELECT words FROM page WHERE to_tsvector('english', body) @@ 'sail';
SELECT pg_get_indexdef('page_body'::regclass), pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname = 'page_words';
CREATE INDEX ON page USING gin (to_tsvector(body));
