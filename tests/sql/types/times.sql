SELECT date '2024-01-31' + interval '1 month', date '2024-03-01' - date '2024-02-01', date '2024-01-01' + time '10:30';
SELECT time '23:00' + interval '2 hours', timestamp '2024-03-01' - timestamp '2024-01-01 12:00', date '2024-01-01' < timestamp '2024-01-01 00:01';
SELECT age(timestamp '2024-03-01', timestamp '2023-01-31 12:00'), interval '1 month' / 7, justify_interval('1 month -1 hour');
SELECT date '2023-02-29';
SELECT timestamp '294276-12-31' + interval '1 day';
SELECT 'infinity'::timestamp - timestamp '2000-01-01', isfinite(date '-infinity'), interval '1 day' * 'inf';
SELECT interval '1-2' YEAR TO MONTH, interval '1.5 weeks ago', interval 'P1Y2M3DT4H', interval '1:2:3.456' MINUTE TO SECOND(1);

SELECT extract(epoch FROM timestamp '2001-02-03 04:05:06.5'), extract(week FROM date '2021-01-03'), date_part('second', time '1:2:3.25');
SELECT extract(century FROM date '0001-12-31 BC'), extract(epoch FROM interval '1 year'), extract(month FROM timestamp 'infinity');
SELECT extract(hour FROM date '2020-01-01');
SELECT date_trunc('week', timestamp '2024-01-07 10:00'), date_trunc('hour', interval '1 day 2:30'), date_bin('15 min', timestamp '1999-01-01 10:44', '2001-01-01');
SELECT make_date(-44, 3, 15), make_interval(days => 2, secs => 1.5), make_timestamptz(2020, 1, 1, 0, 0, 0, 'Asia/Tokyo'), to_timestamp(1.5);
SELECT (date '2020-01-01', date '2020-02-01') OVERLAPS (date '2020-02-01', interval '1 day');

-- A day is not always 24 hours. A skipped time moves on, and a repeated one is the later.
SET TimeZone = 'America/New_York';
SELECT timestamptz '2024-03-09 12:00' + interval '1 day', timestamptz '2024-03-09 12:00' + interval '24 hours';
SELECT timestamptz '2024-03-10 02:30', timestamptz '2024-11-03 01:30', timestamptz '1800-01-01 UTC';
SELECT timestamptz '2024-07-01 00:00Z' AT TIME ZONE 'Europe/Paris', timestamp '2024-07-01' AT TIME ZONE 'PST', timestamptz '2024-07-01 02:00Z'::date;
SELECT date_trunc('day', timestamptz '2024-07-01 00:00Z', 'Asia/Kolkata');
SELECT * FROM generate_series(timestamptz '2024-11-02', '2024-11-04', '1 day');
SELECT timestamp '2024-01-01' AT TIME ZONE 'Nowhere/Land';

SELECT to_char(timestamptz '2024-07-04 15:06:07.089', 'FMDay, FMMonth FMDDth YYYY "at" HH12:MI:SS.MS am TZ OF'), to_char(interval '26:03', 'HH24:MI');
SELECT to_char(date '2021-01-03', 'IYYY-IW-ID DDD Q RM Mon');
SELECT to_timestamp('05 dec 2000 3:04 PM +02', 'DD Mon YYYY HH:MI AM TZH'), to_date('20240229', 'YYYYMMDD'), to_date('2020-53-7', 'IYYY-IW-ID');
SELECT to_date('2023-02-29', 'YYYY-MM-DD');
SELECT to_date('2023-xx', 'YYYY-MM');

SET DateStyle = 'SQL, DMY';
SET IntervalStyle = 'iso_8601';
SELECT timestamptz '01/02/2024 10:00', interval '1 year -2 days 3.5 seconds';
