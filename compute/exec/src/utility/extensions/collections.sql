-- The tables that have been declared as collections.

CREATE TABLE tarn.collection (
    relation regclass PRIMARY KEY,
    schemaless boolean NOT NULL,
    embed text[] NOT NULL,
    -- The model that its embeddings are of, once it has a column for them.
    model text,
    owner name NOT NULL DEFAULT current_user
);
CREATE TRIGGER check_owner BEFORE INSERT OR UPDATE ON tarn.collection FOR EACH ROW EXECUTE FUNCTION tarn.check_owner();
CREATE TRIGGER admit AFTER INSERT OR UPDATE OF embed ON tarn.collection
FOR EACH ROW WHEN (cardinality(NEW.embed) > 0) EXECUTE FUNCTION tarn.admit('10000');
