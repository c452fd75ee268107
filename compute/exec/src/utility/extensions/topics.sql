-- Topics. Publishing adds a delivery for each group, which stays until a member of that group acknowledges it.

CREATE TABLE tarn.topic (
    name text PRIMARY KEY,
    owner name NOT NULL DEFAULT current_user,
    retention interval NOT NULL DEFAULT '7 days' CHECK (retention >= '0')
);

CREATE TABLE tarn.message (
    topic text REFERENCES tarn.topic ON DELETE CASCADE,
    id bigserial,
    payload jsonb NOT NULL,
    published timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (topic, id)
);

CREATE TABLE tarn.consumer_group (
    topic text REFERENCES tarn.topic ON DELETE CASCADE,
    name text,
    PRIMARY KEY (topic, name)
);

CREATE TABLE tarn.delivery (
    topic text,
    consumer_group text,
    message bigint,
    attempts integer NOT NULL DEFAULT 0,
    hidden_until timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (topic, consumer_group, message),
    FOREIGN KEY (topic, consumer_group) REFERENCES tarn.consumer_group ON DELETE CASCADE
);

-- The key-share lock keeps a new group from missing the message. Each call also removes some that have expired.
CREATE FUNCTION tarn.publish(topic text, payload jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    kept interval;
    new_id bigint;
BEGIN
    SELECT t.retention INTO kept FROM tarn.topic t WHERE t.name = $1 FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('topic "%s" does not exist', $1);
    END IF;
    DELETE FROM tarn.message m WHERE m.topic = $1 AND m.id = ANY (ARRAY(
        SELECT e.id FROM tarn.message e
        WHERE e.topic = $1 AND e.published < now() - kept
          AND e.id = ANY (ARRAY(SELECT o.id FROM tarn.message o WHERE o.topic = $1 ORDER BY o.id LIMIT 4))
          AND NOT EXISTS (
              SELECT FROM tarn.consumer_group g, tarn.delivery d
              WHERE g.topic = $1 AND d.topic = $1 AND d.consumer_group = g.name AND d.message = e.id)
        FOR UPDATE SKIP LOCKED));
    INSERT INTO tarn.message AS m (topic, payload) VALUES ($1, $2) RETURNING m.id INTO new_id;
    INSERT INTO tarn.delivery (topic, consumer_group, message)
    SELECT $1, g.name, new_id FROM tarn.consumer_group g WHERE g.topic = $1;
    RETURN new_id;
END $$;

-- False if the group exists already.
CREATE FUNCTION tarn.subscribe(topic text, consumer_group text, from_start boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM tarn.consumer_group g WHERE g.topic = $1 AND g.name = $2) THEN
        RETURN false;
    END IF;
    PERFORM FROM tarn.topic t WHERE t.name = $1 FOR UPDATE;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('topic "%s" does not exist', $1);
    END IF;
    INSERT INTO tarn.consumer_group VALUES ($1, $2) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO tarn.delivery (topic, consumer_group, message)
    SELECT $1, $2, m.id FROM tarn.message m WHERE $3 AND m.topic = $1;
    RETURN true;
END $$;

CREATE FUNCTION tarn.require_group(topic text, consumer_group text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM tarn.consumer_group g WHERE g.topic = $1 AND g.name = $2) THEN
        RAISE undefined_object USING MESSAGE = format('topic "%s" has no group "%s"', $1, $2);
    END IF;
END $$;

-- The oldest messages that no other member holds. They come again if they are not acknowledged in time.
CREATE FUNCTION tarn.receive(
    topic text, consumer_group text, max_messages integer DEFAULT 10, hidden_for interval DEFAULT '30 seconds'
) RETURNS TABLE (id bigint, payload jsonb, published timestamptz, attempts integer) LANGUAGE sql AS $$
    SELECT tarn.require_group($1, $2);
    WITH taken AS (
        UPDATE tarn.delivery d SET attempts = d.attempts + 1, hidden_until = clock_timestamp() + $4
        WHERE d.topic = $1 AND d.consumer_group = $2 AND d.message = ANY (ARRAY(
            SELECT f.message FROM tarn.delivery f
            WHERE f.topic = $1 AND f.consumer_group = $2 AND f.hidden_until <= clock_timestamp()
            ORDER BY f.message LIMIT $3 FOR UPDATE SKIP LOCKED))
        RETURNING d.message, d.attempts
    )
    SELECT m.id, m.payload, m.published, taken.attempts
    FROM taken JOIN tarn.message m ON m.topic = $1 AND m.id = taken.message ORDER BY m.id
$$;

-- Gives how many were still waiting for it.
CREATE FUNCTION tarn.acknowledge(topic text, consumer_group text, ids bigint[]) RETURNS bigint LANGUAGE sql AS $$
    SELECT tarn.require_group($1, $2);
    WITH done AS (
        DELETE FROM tarn.delivery d WHERE d.topic = $1 AND d.consumer_group = $2 AND d.message = ANY ($3) RETURNING 1
    )
    SELECT count(*) FROM done
$$;
