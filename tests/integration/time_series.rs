//! The functions for time series, against what PostgreSQL's own functions and exact aggregates give.

use postgres::Client;

use crate::harness::{Tarn, ask};

fn with_readings(tarn: &Tarn) -> Client {
    let mut client = tarn.connect();
    let readings = "SELECT setseed(0.5);
        CREATE TABLE readings AS SELECT n, n % 9 AS sensor, exp(random() * 20 - 10) * sign(random() - 0.3) AS value,
            timestamptz '1995-01-01' + random() * interval '12000 days' AS at
        FROM generate_series(1, 5000) n";
    client.batch_execute(readings).unwrap();
    client
}

#[test]
fn buckets_agree_with_date_bin_and_date_trunc() {
    let tarn = Tarn::start();
    let client = &mut with_readings(&tarn);
    client.batch_execute("SET TimeZone = 'Asia/Kathmandu'").unwrap();
    for (bucket, expected) in [
        ("'7 minutes', at", "date_bin('7 minutes', at, '2000-01-03 00:00+00')"),
        ("'1 week', at", "date_trunc('week', at, 'UTC')"),
        ("'1 week', at::timestamp", "date_trunc('week', at::timestamp)"),
        ("'3 months', at", "date_trunc('quarter', at, 'UTC')"),
        ("'1 year', at::date", "date_trunc('year', at)::date"),
        ("'5 days', at::date", "date_bin('5 days', at::timestamp, '2000-01-03')::date"),
        ("'1 week', at::date, date '2017-12-31'", "at::date - extract(dow FROM at)::int"),
        ("'5 hours', at, origin => '2011-02-03 04:05'", "date_bin('5 hours', at, '2011-02-03 04:05')"),
        ("'1 hour', at, interval '-10 minutes'", "date_bin('1 hour', at, '2000-01-01 00:50+00')"),
        (
            "'1 year', at::timestamp, \"offset\" => '3 months'",
            "date_trunc('year', at::timestamp - '3 mon'::interval) + '3 mon'",
        ),
        ("'1 year', at::date, date '1990-07-01'", "(date_trunc('year', at::date - '6 mon'::interval) + '6 mon')::date"),
        ("'1 day', at, 'Europe/Berlin'", "date_trunc('day', at, 'Europe/Berlin')"),
        ("'1 month', at, timezone => 'America/New_York'", "date_trunc('month', at, 'America/New_York')"),
        ("'1 day', at, 'Asia/Tokyo', \"offset\" => '9 hours'", "date_trunc('day', at, 'UTC')"),
        ("'1 day', at, 'Asia/Tokyo', '2020-01-01 00:00+00'", "date_trunc('day', at, 'UTC')"),
        ("10, n - 2500", "floor((n - 2500) / 10.0) * 10"),
        ("10, n::bigint - 2500, 13", "floor((n - 2503) / 10.0) * 10 + 3"),
    ] {
        let wrong = format!("SELECT count(*) FROM readings WHERE time_bucket({bucket}) IS DISTINCT FROM {expected}");
        assert_eq!(ask(client, &wrong), "0", "{bucket}");
    }
}

#[test]
fn buckets_at_the_edges() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    for (bucket, expected) in [
        // New York's clocks showed 01:30 twice that night.
        ("'1 hour', timestamptz '2024-11-03 05:30+00', 'America/New_York'", "2024-11-03 05:00:00+00"),
        ("'1 hour', timestamptz '2024-11-03 06:30+00', 'America/New_York'", "2024-11-03 06:00:00+00"),
        ("'1 month', timestamp '0044-03-15 BC'", "0044-03-01 00:00:00 BC"),
        ("'1 day', timestamptz 'infinity', 'Asia/Tokyo'", "infinity"),
        ("'1 day', date '-infinity'", "-infinity"),
        ("'1 day', now(), NULL::text", "NULL"),
        ("'0', now()", "22023"),
        ("'-1 month', now()", "22023"),
        ("'infinity', now()", "22023"),
        ("'36 hours', current_date", "22023"),
        ("'1 month 1 day', now()", "0A000"),
        ("'1 day', now(), 'Nowhere'", "22023"),
        ("'100000 years', timestamp '1999-01-01'", "22008"),
        ("0, 1", "22023"),
        ("10, -2147483648", "22003"),
    ] {
        assert_eq!(ask(client, &format!("SELECT time_bucket({bucket})")), expected, "{bucket}");
    }
}

#[test]
fn first_and_last_are_the_ends_of_an_ordering_by_time_and_value() {
    let tarn = Tarn::start();
    let client = &mut with_readings(&tarn);
    let rows = "SELECT sensor, nullif(n % 50, 7) AS value, nullif(extract(year FROM at), 1995) AS at FROM readings";
    let ours = format!("SELECT first(value, at), last(value, at) FROM ({rows}) GROUP BY sensor ORDER BY sensor");
    let ordered = format!(
        "SELECT (array_agg(value ORDER BY at, value))[1], (array_agg(value ORDER BY at DESC, value DESC))[1]
        FROM ({rows}) WHERE at IS NOT NULL GROUP BY sensor ORDER BY sensor"
    );
    assert_eq!(ask(client, &ours), ask(client, &ordered));
    assert_eq!(ask(client, "SELECT first(1, NULL::date), last(n, at) FILTER (WHERE false) FROM readings"), "NULL|NULL");
    for order in ["ASC", "DESC"] {
        let tie = format!("SELECT first(x, 1 ORDER BY n {order}) FROM (VALUES (1, 1.0), (2, 1.00)) v (n, x)");
        assert_eq!(ask(client, &tie), "1.0");
    }
}

#[test]
fn estimates_are_close_and_ignore_the_order_of_rows() {
    let tarn = Tarn::start();
    let client = &mut with_readings(&tarn);
    let small =
        "SELECT approx_count_distinct(sensor), approx_count_distinct(NULL::int), approx_count_distinct(n % 100 || 'x'),
        approx_count_distinct(round(1, sensor)) FROM readings";
    assert_eq!(ask(client, small), "9|0|100|1");
    for count in [129, 3000, 300_000] {
        let estimates = format!(
            "SELECT abs(up::float8 / {count} - 1) < 0.05, up = down FROM (SELECT approx_count_distinct(n) AS up,
                approx_count_distinct({count} + 1 - n) AS down FROM generate_series(1, {count}) n)"
        );
        assert_eq!(ask(client, &estimates), "t|t", "{count}");
    }
    let fractions = "ARRAY[0, 0.001, 0.1, 0.3, 0.5, 0.9, 0.999, 1]::float8[]";
    let percentiles = format!(
        "SELECT count(*), bool_and(abs(estimate - exact) <= abs(exact) * 0.01001), bool_and(up = down)
        FROM (SELECT approx_percentile(value, {fractions} ORDER BY value) AS up,
                approx_percentile(value, {fractions} ORDER BY value DESC) AS down,
                percentile_disc({fractions}) WITHIN GROUP (ORDER BY value) AS exacts FROM readings GROUP BY sensor),
            unnest(up, exacts) AS pair (estimate, exact)"
    );
    assert_eq!(ask(client, &percentiles), "72|t|t");
    let extremes = "SELECT approx_percentile(x, ARRAY[0, 0.3, NULL, 0.5, 0.7, 1]::float8[])
        FROM unnest('{NaN, 1e300, Infinity, -Infinity, -1e-300, NULL}'::float8[]) x";
    assert_eq!(ask(client, extremes), "{-Infinity,-1e-300,NULL,1e+300,Infinity,NaN}");
    for (call, expected) in [("n, 1", "5000"), ("NULL, 0.5", "NULL"), ("n, 1.5", "22003"), ("n, 1.0 / n", "22023")] {
        assert_eq!(ask(client, &format!("SELECT approx_percentile({call}) FROM readings")), expected, "{call}");
    }
}

#[test]
fn a_view_keeps_the_built_in_function_when_a_schema_defines_its_own() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    let setup = "CREATE VIEW v AS SELECT time_bucket(10, 25);
        CREATE FUNCTION time_bucket(bigint, bigint) RETURNS bigint RETURN -1";
    client.batch_execute(setup).unwrap();
    let calls = "SELECT v.*, time_bucket(10, 25), pg_catalog.time_bucket(10, 25), time_bucket(10, 25, 1) FROM v";
    assert_eq!(ask(client, calls), "20|-1|20|21");
    assert_eq!(ask(client, "SELECT pg_get_viewdef('v')"), " SELECT pg_catalog.time_bucket(10, 25) AS time_bucket;");
}
