//! When a job is next due, in pg_cron's spelling. Times are in UTC.

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tarn_types::Result;

const SECOND_US: i64 = 1_000_000;

/// The first time after `after_us`, both in microseconds since 1970.
pub fn next_run(schedule: &str, after_us: i64) -> Result<i64> {
    let next = match schedule.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        [count, "second" | "seconds"] => {
            count.parse::<i64>().ok().filter(|count| (1..60).contains(count)).map(|count| after_us + count * SECOND_US)
        }
        [minute, hour, "$", month, weekday] => {
            on_the_calendar(&[minute, hour, "L", month, weekday].join(" "), after_us)
        }
        ref fields => on_the_calendar(&fields.join(" "), after_us),
    };
    next.ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "invalid schedule: {schedule}")
            .hint("Give five fields that some date fits, such as '30 4 * * 1', or from '1 second' to '59 seconds'.")
    })
}

fn on_the_calendar(pattern: &str, after_us: i64) -> Option<i64> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let after = TimeZone::UTC.to_datetime(Timestamp::from_second(after_us.div_euclid(SECOND_US)).ok()?);
    let next = parser.parse(pattern).ok()?.find_next_occurrence(&after, false).ok()?;
    Some(TimeZone::UTC.to_timestamp(next).ok()?.as_microsecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_read_as_pg_cron_reads_them() {
        let friday: Timestamp = "2028-02-04T10:15:00.5Z".parse().unwrap();
        let next = |schedule| Timestamp::from_microsecond(next_run(schedule, friday.as_microsecond()).ok()?).ok();
        for (schedule, expected) in [
            ("* * * * *", "2028-02-04T10:16:00Z"),
            (" */20  10 * * *", "2028-02-04T10:20:00Z"),
            ("30 4 * * MON", "2028-02-07T04:30:00Z"),
            ("0 0 * * 7", "2028-02-06T00:00:00Z"),
            ("0 0 20 * 6", "2028-02-05T00:00:00Z"),
            ("0 12 $ * *", "2028-02-29T12:00:00Z"),
            ("@monthly", "2028-03-01T00:00:00Z"),
            ("30 Seconds", "2028-02-04T10:15:30.5Z"),
        ] {
            assert_eq!(next(schedule), expected.parse().ok(), "{schedule}");
        }
        for schedule in ["", "* * * *", "* * * * * *", "61 * * * *", "60 seconds", "0 seconds", "0 0 30 2 *", "@reboot"]
        {
            assert_eq!(next(schedule), None, "{schedule}");
        }
    }
}
