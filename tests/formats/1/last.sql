-- The server is killed after these, so they are in the log alone. The second spills runs.
INSERT INTO note VALUES (5, 'unfolded');
CREATE TABLE large AS SELECT n, repeat('x', 1000000) AS filler FROM generate_series(1, 36) n;
