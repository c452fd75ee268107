SELECT similarity('a', 'b');
CREATE EXTENSION pg_trgm;
SELECT show_trgm('Two cats'), show_trgm('été'), show_trgm('--');
SELECT similarity('harbour', 'harbor'), word_similarity('boat', 'small boats'), strict_word_similarity('boat', 'small boats'), similarity('', '');
SELECT 'harbour' <-> 'harbor'::text, 'boat' <<-> 'small boats', 'small boats' <->>> 'boat', 'harbour' % 'harbor'::text, 'boat' <% 'small boats';

CREATE TABLE place (name text);
INSERT INTO place VALUES ('Old Harbour'), ('Harbor View'), ('Arbour Lane'), ('Épée Street'), ('100% Quay'), ('a_b'), (''), (NULL);
CREATE INDEX place_name ON place USING gin (name gin_trgm_ops);
SET enable_seqscan = off;
SELECT pattern, (SELECT array_agg(name ORDER BY name) FROM place WHERE name LIKE pattern), (SELECT count(*) FROM place WHERE name ILIKE pattern)
    FROM unnest(ARRAY['%arbour%', 'harb%', '%our', '%r%', '%pée%', '100\%%', 'a\_b', 'Old_Harb_ur', '', '%']) pattern;
SELECT name FROM place WHERE name % 'harbor' ORDER BY name <-> 'harbor', name;
SELECT name FROM place WHERE 'harbour' <% name ORDER BY name;
SET pg_trgm.similarity_threshold = 0.1;
SELECT count(*), show_limit() FROM place WHERE name % 'harbor';
RESET enable_seqscan;
SET pg_trgm.similarity_threshold = 0;
SELECT count(*) FROM place WHERE name % 'harbor';
CREATE INDEX place_signatures ON place USING gist (name gist_trgm_ops (siglen = 32));
SELECT indexdef FROM pg_indexes WHERE tablename = 'place' ORDER BY 1;
DROP EXTENSION pg_trgm;
