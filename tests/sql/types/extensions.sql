-- Nothing of an extension is visible before it is created.
SELECT uuid_nil();
SELECT digest('a', 'md5');
SELECT 'a'::citext;

CREATE EXTENSION "uuid-ossp";
SELECT uuid_generate_v5(uuid_ns_dns(), 'example.com'), uuid_generate_v3(uuid_ns_url(), 'a'), uuid_extract_version(uuid_generate_v1mc());

CREATE EXTENSION pgcrypto;
SELECT digest('abc', 'sha1'), hmac('abc', 'key', 'sha256'), length(gen_random_bytes(16));
SELECT digest('abc', 'unknown');

CREATE EXTENSION citext;
CREATE TABLE account (email citext PRIMARY KEY);
INSERT INTO account VALUES ('Ann@Example.com'), ('bob@example.com');
INSERT INTO account VALUES ('ann@example.COM');
SELECT email::text, email LIKE 'ann%', email ~ 'EXAMPLE', email = 'ann@example.com'::text FROM account WHERE email = 'ANN@example.com';
SELECT max(email)::text, replace(min(email), 'EXAMPLE', 'x'), strpos(min(email), 'eX') FROM account;
SELECT 'a'::citext ~<~ 'B'::citext, 'citext'::regtype::oid >= 16384, '{A}'::citext[] = '{a}';
