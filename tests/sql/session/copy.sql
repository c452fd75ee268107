CREATE DOMAIN code AS text NOT NULL CHECK (VALUE <> 'bad');
CREATE TABLE t (id serial PRIMARY KEY, note text DEFAULT 'none', tags int[], double int GENERATED ALWAYS AS (id * 2) STORED);

COPY t FROM STDIN;
101	tab\there\nand \\ \101\x42	{1,NULL}
102	\N	\N
\.
COPY t (note, tags) FROM STDIN (FORMAT csv, HEADER, DELIMITER ';', DEFAULT '?', FORCE_NULL (tags));
ignored;line
"a ""quoted""
line; more";""
?;{3}
"";
\.
COPY t (note) FROM STDIN WHERE id % 2 = 0;
kept
dropped
\.
COPY (SELECT * FROM t ORDER BY id) TO STDOUT;
COPY (SELECT note, tags FROM t ORDER BY id) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE (tags), NULL '-');
COPY (DELETE FROM t WHERE id = 102 RETURNING double) TO STDOUT;

-- Constraints, domains and partitions apply, and a failure keeps nothing.
CREATE TABLE coded (id int REFERENCES t, name code) PARTITION BY LIST (id);
CREATE TABLE coded_low PARTITION OF coded FOR VALUES IN (1, 9);
COPY coded FROM STDIN;
1	fine
9	orphan
\.
COPY coded FROM STDIN;
2	homeless
\.
COPY coded FROM STDIN;
1	\N
\.
COPY coded FROM STDIN (ON_ERROR ignore, LOG_VERBOSITY silent);
1	bad
x	fine
1	good
\.
COPY coded FROM STDIN (ON_ERROR ignore, REJECT_LIMIT 1);
x	a
y	b
\.
COPY coded_low TO STDOUT;

-- Refusals.
COPY coded TO STDOUT;
COPY t (double) TO STDOUT;
COPY t (id, id) TO STDOUT;
COPY t TO STDOUT (FORMAT binary, DELIMITER ',');
COPY t TO STDOUT (QUOTE '"');
COPY (DELETE FROM coded) TO STDOUT;
