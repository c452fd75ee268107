-- Jobs, with the tables and functions that pg_cron has. A role sees and changes its own.

CREATE TABLE cron.job (
    jobid bigserial PRIMARY KEY,
    schedule text NOT NULL,
    command text NOT NULL,
    nodename text NOT NULL DEFAULT 'localhost',
    nodeport integer NOT NULL DEFAULT 0,
    database text NOT NULL DEFAULT current_database(),
    username text NOT NULL DEFAULT current_user,
    active boolean NOT NULL DEFAULT true,
    jobname text,
    CONSTRAINT jobname_username_uniq UNIQUE (jobname, username)
);

CREATE TABLE cron.job_run_details (
    jobid bigint,
    runid bigserial PRIMARY KEY,
    job_pid integer,
    database text,
    username text,
    command text,
    status text,
    return_message text,
    start_time timestamptz,
    end_time timestamptz
);
CREATE INDEX ON cron.job_run_details (jobid, runid);
CREATE INDEX ON cron.job_run_details (jobid) WHERE status = 'running';

ALTER TABLE cron.job ENABLE ROW LEVEL SECURITY;
ALTER TABLE cron.job_run_details ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON cron.job USING (username = current_user);
CREATE POLICY own ON cron.job_run_details USING (username = current_user);
GRANT SELECT, INSERT, UPDATE, DELETE ON cron.job TO PUBLIC;
GRANT SELECT, DELETE ON cron.job_run_details TO PUBLIC;
GRANT USAGE ON SEQUENCE cron.job_jobid_seq TO PUBLIC;

-- A policy would not hold a role that bypasses policies.
CREATE FUNCTION cron.check_job() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(NEW.username, 'SET') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to run jobs as %I', NEW.username);
    END IF;
    PERFORM tarn_next_run(NEW.schedule);
    RETURN NEW;
END $$;
CREATE TRIGGER check_job BEFORE INSERT OR UPDATE ON cron.job FOR EACH ROW EXECUTE FUNCTION cron.check_job();

CREATE FUNCTION cron.admit_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT count(*) FROM cron.job) > 1000 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a database has at most 1000 jobs';
    END IF;
    PERFORM tarn_start_background();
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION cron.admit_jobs FROM PUBLIC;
CREATE TRIGGER admit_jobs AFTER INSERT ON cron.job FOR EACH ROW EXECUTE FUNCTION cron.admit_jobs();

CREATE FUNCTION cron.require_this_database(name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF name <> current_database() THEN
        RAISE feature_not_supported USING MESSAGE = 'a job runs in the database that holds it',
            HINT = 'Create the extension in that database, and schedule the job there.';
    END IF;
END $$;

CREATE FUNCTION cron.schedule_in_database(
    job_name text, schedule text, command text, database text, username text DEFAULT NULL, active boolean DEFAULT true
) RETURNS bigint LANGUAGE sql AS $$
    SELECT cron.require_this_database($4);
    INSERT INTO cron.job (jobname, schedule, command, username, active)
    VALUES ($1, $2, $3, coalesce($5, current_user::text), $6)
    ON CONFLICT ON CONSTRAINT jobname_username_uniq
    DO UPDATE SET schedule = excluded.schedule, command = excluded.command, active = excluded.active
    RETURNING jobid
$$;

CREATE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint LANGUAGE sql AS $$
    SELECT cron.schedule_in_database($1, $2, $3, current_database()::text)
$$;

CREATE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint LANGUAGE sql AS $$
    SELECT cron.schedule(NULL, $1, $2)
$$;

CREATE FUNCTION cron.require_job(is_found boolean, job text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT is_found THEN
        RAISE undefined_object USING MESSAGE = format('could not find valid entry for job %s', job);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM cron.job WHERE jobid = job_id;
    RETURN cron.require_job(FOUND, job_id::text);
END $$;

CREATE FUNCTION cron.unschedule(job_name text) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM cron.job WHERE jobname = job_name AND username = current_user;
    RETURN cron.require_job(FOUND, quote_literal(job_name));
END $$;

CREATE FUNCTION cron.alter_job(
    job_id bigint, schedule text DEFAULT NULL, command text DEFAULT NULL, database text DEFAULT NULL,
    username text DEFAULT NULL, active boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM cron.require_this_database($4);
    UPDATE cron.job AS job
    SET schedule = coalesce($2, job.schedule), command = coalesce($3, job.command),
        username = coalesce($5, job.username), active = coalesce($6, job.active)
    WHERE job.jobid = $1;
    PERFORM cron.require_job(FOUND, $1::text);
END $$;
