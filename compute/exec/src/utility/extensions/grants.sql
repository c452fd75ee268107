-- Any role may use the extension, and reaches only the rows of the roles that it is a member of.

GRANT USAGE ON SCHEMA tarn TO PUBLIC;
GRANT SELECT, INSERT, UPDATE, DELETE
ON tarn.consumer, tarn.webhook, tarn.topic, tarn.message, tarn.consumer_group, tarn.delivery, tarn.collection TO PUBLIC;
GRANT SELECT, UPDATE (replaying), DELETE ON tarn.dead_letter TO PUBLIC;
GRANT USAGE ON SEQUENCE tarn.message_id_seq TO PUBLIC;
REVOKE ALL ON FUNCTION tarn.admit, tarn.review_chunks FROM PUBLIC;

ALTER TABLE tarn.consumer ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.webhook ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.dead_letter ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.topic ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.message ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.consumer_group ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.delivery ENABLE ROW LEVEL SECURITY;
ALTER TABLE tarn.collection ENABLE ROW LEVEL SECURITY;

CREATE POLICY own ON tarn.consumer USING (tarn.is_mine(owner));
CREATE POLICY own ON tarn.webhook USING (tarn.is_mine(owner));
CREATE POLICY own ON tarn.topic USING (tarn.is_mine(owner));
CREATE POLICY own ON tarn.dead_letter USING (EXISTS (SELECT FROM tarn.webhook w WHERE w.name = webhook));
CREATE POLICY own ON tarn.message USING (EXISTS (SELECT FROM tarn.topic t WHERE t.name = topic));
CREATE POLICY own ON tarn.consumer_group USING (EXISTS (SELECT FROM tarn.topic t WHERE t.name = topic));
CREATE POLICY own ON tarn.delivery USING (EXISTS (SELECT FROM tarn.topic t WHERE t.name = topic));
CREATE POLICY reading ON tarn.collection FOR SELECT USING (true);
CREATE POLICY own ON tarn.collection
USING (coalesce((SELECT pg_has_role(c.relowner, 'USAGE') FROM pg_class c WHERE c.oid = relation), true));
