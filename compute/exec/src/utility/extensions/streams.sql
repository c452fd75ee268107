-- The consumers and webhooks of change streams. Each row is for the members of its owner.

CREATE FUNCTION tarn.is_mine(owner name) RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((SELECT pg_has_role(oid, 'USAGE') FROM pg_roles WHERE rolname = $1), false)
$$;

-- Work in the background runs as a row's owner, and a policy would not hold a role that bypasses policies.
CREATE FUNCTION tarn.check_owner() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) AND NOT pg_has_role(NEW.owner, 'SET') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to act as %I', NEW.owner);
    END IF;
    RETURN NEW;
END $$;

-- Its argument is the most rows that the table may have.
CREATE FUNCTION tarn.admit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    total bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM tarn.%I', TG_TABLE_NAME) INTO total;
    IF total > TG_ARGV[0]::bigint THEN
        RAISE program_limit_exceeded USING MESSAGE = format('a database has at most %s %ss', TG_ARGV[0], TG_TABLE_NAME);
    END IF;
    PERFORM tarn_start_background();
    RETURN NULL;
END $$;

CREATE FUNCTION tarn.start_stream(source regclass) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = source AND relkind IN ('r', 'p') AND relpersistence <> 't') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a permanent table', source);
    ELSIF NOT has_table_privilege(source, 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', source);
    ELSIF (SELECT relreplident <> 'f' FROM pg_catalog.pg_class WHERE oid = source) THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', source);
    END IF;
END $$;

CREATE DOMAIN tarn.place AS text CHECK (VALUE ~ '^[0-9a-f]{16}-[0-9a-f]{8}-[0-9a-f]{1,16}$');

CREATE TABLE tarn.consumer (
    source regclass,
    name text,
    owner name NOT NULL DEFAULT current_user,
    position tarn.place NOT NULL DEFAULT tarn_position(),
    acknowledged timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (source, name)
);

CREATE TABLE tarn.webhook (
    name text PRIMARY KEY,
    source regclass NOT NULL,
    url text NOT NULL CHECK (url ~ '^https?://[^/]' AND length(url) <= 2048),
    secret text NOT NULL CHECK (secret ~ '^whsec_([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$')
        DEFAULT 'whsec_' || encode(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), 'base64'),
    owner name NOT NULL DEFAULT current_user,
    max_attempts integer NOT NULL DEFAULT 16 CHECK (max_attempts BETWEEN 1 AND 1000),
    paused boolean NOT NULL DEFAULT false,
    position tarn.place NOT NULL DEFAULT tarn_position(),
    delivered bigint NOT NULL DEFAULT 0,
    error text,
    replays bigint NOT NULL DEFAULT 0
);
CREATE TRIGGER check_owner BEFORE INSERT OR UPDATE ON tarn.webhook FOR EACH ROW EXECUTE FUNCTION tarn.check_owner();
CREATE TRIGGER admit AFTER INSERT ON tarn.webhook FOR EACH ROW EXECUTE FUNCTION tarn.admit('100');

CREATE TABLE tarn.dead_letter (
    id bigserial PRIMARY KEY,
    webhook text NOT NULL REFERENCES tarn.webhook ON UPDATE CASCADE ON DELETE CASCADE,
    message_id text NOT NULL,
    body json NOT NULL,
    error text NOT NULL,
    failed timestamptz NOT NULL DEFAULT now(),
    replaying boolean NOT NULL DEFAULT false
);
CREATE INDEX ON tarn.dead_letter (webhook, id);

-- Gives the secret that signs its requests.
CREATE FUNCTION tarn.create_webhook(name text, source regclass, url text, max_attempts integer DEFAULT 16) RETURNS text
LANGUAGE sql AS $$
    SELECT tarn.start_stream($2);
    INSERT INTO tarn.webhook (name, source, url, max_attempts) VALUES ($1, $2, $3, $4) RETURNING secret
$$;

-- Has a webhook's dead letters, or one of them, sent again. Gives how many.
CREATE FUNCTION tarn.replay(webhook text, id bigint DEFAULT NULL) RETURNS bigint LANGUAGE sql AS $$
    UPDATE tarn.webhook SET replays = replays + 1 WHERE name = $1;
    WITH marked AS (
        UPDATE tarn.dead_letter AS letter SET replaying = true
        WHERE letter.webhook = $1 AND ($2 IS NULL OR letter.id = $2) RETURNING 1
    )
    SELECT count(*) FROM marked
$$;
