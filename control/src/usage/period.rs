//! The hours, days and months that usage is kept in. All are in UTC.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const HOUR_US: i64 = 3_600_000_000;
const DAY_US: i64 = 24 * HOUR_US;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Period {
    Hour,
    #[default]
    Day,
    Month,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    /// The number of the one that holds a time, counted from 1970.
    pub fn number_at(self, time_us: i64) -> u32 {
        let time = Timestamp::from_microsecond(time_us.max(0)).unwrap_or(Timestamp::MAX);
        let date = Offset::UTC.to_datetime(time);
        match self {
            Self::Hour => (time.as_microsecond() / HOUR_US) as u32,
            Self::Day => (time.as_microsecond() / DAY_US) as u32,
            Self::Month => (date.year() - 1970) as u32 * 12 + date.month() as u32 - 1,
        }
    }

    pub fn start_us(self, number: u32) -> i64 {
        match self {
            Self::Hour => i64::from(number) * HOUR_US,
            Self::Day => i64::from(number) * DAY_US,
            Self::Month => Date::new((1970 + number / 12) as i16, (number % 12 + 1) as i8, 1)
                .and_then(|first| Offset::UTC.to_timestamp(first.into()))
                .map_or(i64::MAX, Timestamp::as_microsecond),
        }
    }
}
