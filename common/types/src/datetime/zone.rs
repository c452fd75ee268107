//! Time zones: named ones from the bundled database, POSIX rules, fixed offsets and abbreviations.

use std::sync::LazyLock;

use arcstr::ArcStr;
use jiff::tz::{self, AmbiguousOffset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::abbreviations::{BY_ZONE, DAYLIGHT, STANDARD};
use super::{DAYS_PER_ERA, Interval, SECOND, UNIX_EPOCH_DAYS, checked_timestamp, is_finite};
use crate::{IntervalStyle, Result};

const MAX_FIXED_OFFSET_SECONDS: i32 = 168 * 3600 - 1;

#[derive(Clone, Debug)]
pub struct TimeZone {
    name: ArcStr,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Rules {
    Fixed {
        offset_seconds: i32,
        abbreviation: ArcStr,
    },
    Changing(tz::TimeZone),
    /// What the zone's own name, an abbreviation, meant there at the time.
    Abbreviated(tz::TimeZone),
}

/// As the setting that chose it.
impl Serialize for TimeZone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TimeZone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_setting(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("unknown time zone"))
    }
}

/// What a zone's clocks show at some instant.
pub struct ZoneState {
    pub offset_seconds: i32,
    pub abbreviation: String,
    pub is_dst: bool,
}

static UTC: TimeZone = TimeZone {
    name: arcstr::literal!("UTC"),
    rules: Rules::Fixed { offset_seconds: 0, abbreviation: arcstr::literal!("UTC") },
};

impl TimeZone {
    pub fn utc() -> TimeZone {
        UTC.clone()
    }

    /// The zone in which a timestamp without time zone is reckoned.
    pub(crate) fn none() -> &'static TimeZone {
        &UTC
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn fixed(offset_seconds: i32) -> TimeZone {
        TimeZone { name: ArcStr::new(), rules: Rules::Fixed { offset_seconds, abbreviation: ArcStr::new() } }
    }

    /// The value of the `TimeZone` setting: a zone, hours east of Greenwich, or `INTERVAL '…'`.
    pub fn from_setting(text: &str) -> Option<TimeZone> {
        let seconds = if let Some(quoted) = text.to_ascii_lowercase().strip_prefix("interval") {
            let interval = Interval::parse(quoted.trim().trim_matches('\''), -1, IntervalStyle::Postgres).ok()?;
            (interval.months == 0 && interval.days == 0).then_some((interval.micros / SECOND) as f64)?
        } else if let Ok(hours) = text.parse::<f64>() {
            hours * 3600.0
        } else {
            return TimeZone::named(text);
        };
        let offset_seconds = (seconds.abs() <= MAX_FIXED_OFFSET_SECONDS.into()).then_some(seconds as i32)?;
        let mut abbreviation = String::new();
        super::print::offset(offset_seconds, false, &mut abbreviation);
        let name = format!("<{abbreviation}>{}{}", if offset_seconds < 0 { '+' } else { '-' }, &abbreviation[1..]);
        Some(TimeZone { name: name.into(), rules: Rules::Fixed { offset_seconds, abbreviation: abbreviation.into() } })
    }

    /// A zone of the database, or a POSIX rule such as `UTC+3`, whose offset counts west.
    pub(crate) fn named(name: &str) -> Option<TimeZone> {
        if name.eq_ignore_ascii_case("utc") {
            return Some(TimeZone::utc());
        }
        if let Ok(zone) = tz::TimeZone::get(name) {
            return Some(TimeZone { name: zone.iana_name()?.into(), rules: Rules::Changing(zone) });
        }
        let name = name.to_ascii_uppercase();
        let (abbreviation, rest) = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?,
            None => name.split_at(name.find(|c: char| c.is_ascii_digit() || "+-,".contains(c))?),
        };
        let (west, clock) = crate::io::number::split_sign(rest);
        let rules = if clock.contains(|c: char| !c.is_ascii_digit() && c != ':') {
            let rule = if name.contains(',') { name.clone() } else { format!("{name},M3.2.0,M11.1.0") };
            Rules::Changing(tz::TimeZone::posix(&rule).ok()?)
        } else {
            let mut seconds = 0;
            for (index, part) in clock.split(':').enumerate() {
                let (unit, limit) = *[(3600, 167), (60, 59), (1, 60)].get(index)?;
                seconds += unit * part.parse::<i32>().ok().filter(|&count| count <= limit)?;
            }
            Rules::Fixed { offset_seconds: if west { seconds } else { -seconds }, abbreviation: abbreviation.into() }
        };
        Some(TimeZone { name: name.into(), rules })
    }

    /// An abbreviation such as `PST`. Those of this zone take precedence over the well-known ones.
    pub(crate) fn abbreviation(&self, word: &str) -> Option<TimeZone> {
        let name = ArcStr::from(word.to_ascii_uppercase());
        if let Rules::Changing(zone) = &self.rules
            && !matches!(&*name, "Z" | "UTC" | "GMT")
            && abbreviated_offset(zone, &name, jiff::Timestamp::UNIX_EPOCH).is_some()
        {
            return Some(TimeZone { name, rules: Rules::Abbreviated(zone.clone()) });
        }
        WELL_KNOWN.get(name.as_str()).map(|(zone, _)| zone.clone())
    }

    /// The zone argument of a function such as `timezone`: an abbreviation, or else a name.
    pub(crate) fn resolve(&self, name: &str) -> Result<TimeZone> {
        let zone = self.abbreviation(name).or_else(|| TimeZone::named(name));
        zone.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    /// Whether the offset is known without a date.
    pub(crate) fn needs_date(&self) -> bool {
        matches!(&self.rules, Rules::Changing(zone) if zone.following(jiff::Timestamp::MIN).next().is_some())
    }

    /// Seconds east of Greenwich at an instant.
    pub fn offset_at(&self, timestamp: i64) -> i32 {
        match &self.rules {
            Rules::Fixed { offset_seconds, .. } => *offset_seconds,
            Rules::Changing(zone) => zone.to_offset(equivalent(timestamp.into())).seconds(),
            Rules::Abbreviated(zone) => {
                let instant = equivalent(timestamp.into());
                abbreviated_offset(zone, &self.name, instant).unwrap_or_else(|| zone.to_offset(instant).seconds())
            }
        }
    }

    pub fn state_at(&self, timestamp: i64) -> ZoneState {
        let (abbreviation, is_dst) = match &self.rules {
            Rules::Fixed { abbreviation, .. } => (abbreviation.to_string(), false),
            Rules::Abbreviated(_) => (self.name.to_string(), false),
            Rules::Changing(zone) => {
                let info = zone.to_offset_info(equivalent(timestamp.into()));
                (info.abbreviation().to_owned(), info.dst().is_dst())
            }
        };
        ZoneState { offset_seconds: self.offset_at(timestamp), abbreviation, is_dst }
    }

    /// The offset when clocks show `local`. A skipped time takes the offset before the change, and a repeated
    /// time the offset after it.
    pub(crate) fn offset_for_local(&self, local: i128) -> i32 {
        let zone = match &self.rules {
            Rules::Fixed { offset_seconds, .. } => return *offset_seconds,
            Rules::Changing(zone) | Rules::Abbreviated(zone) => zone,
        };
        let offset = match zone.to_ambiguous_timestamp(tz::Offset::UTC.to_datetime(equivalent(local))).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        }
        .seconds();
        match self.rules {
            Rules::Abbreviated(_) => {
                abbreviated_offset(zone, &self.name, equivalent(local - i128::from(offset) * i128::from(SECOND)))
                    .unwrap_or(offset)
            }
            _ => offset,
        }
    }

    /// The instant at which clocks show `local`.
    pub(crate) fn instant(&self, local: i128) -> Result<i64> {
        checked_timestamp(local - i128::from(self.offset_for_local(local)) * i128::from(SECOND))
    }

    /// What clocks show at an instant. Infinities pass through.
    pub(crate) fn local(&self, timestamp: i64) -> i64 {
        if is_finite(timestamp) { timestamp + i64::from(self.offset_at(timestamp)) * SECOND } else { timestamp }
    }
}

/// An instant within the years that the zone database covers, at which every zone is in the same state. The
/// calendar repeats every 400 years, and so do a zone's last rules.
fn equivalent(timestamp: i128) -> jiff::Timestamp {
    const ERA_SECONDS: i128 = DAYS_PER_ERA as i128 * 86_400;
    let seconds = timestamp.div_euclid(SECOND.into()) - i128::from(UNIX_EPOCH_DAYS) * 86_400;
    let seconds =
        if seconds > 2 * ERA_SECONDS { ERA_SECONDS + seconds % ERA_SECONDS } else { seconds.max(-2 * ERA_SECONDS) };
    jiff::Timestamp::from_second(seconds as i64).expect("within 800 years of 1970")
}

/// The offset that an abbreviation had in a zone: at the instant, else last before it, else first after it.
fn abbreviated_offset(zone: &tz::TimeZone, abbreviation: &str, instant: jiff::Timestamp) -> Option<i32> {
    const MAX_TRANSITIONS: usize = 400;
    let at = |instant| {
        let info = zone.to_offset_info(instant);
        (info.abbreviation() == abbreviation).then(|| info.offset().seconds())
    };
    let mut nearby = zone.preceding(instant).take(MAX_TRANSITIONS).chain(zone.following(instant).take(MAX_TRANSITIONS));
    at(instant)
        .or_else(|| nearby.find_map(|transition| at(transition.timestamp())))
        .or_else(|| at(equivalent(i64::MIN.into())))
}

/// Each abbreviation's zone, and whether it is a daylight-saving time.
static WELL_KNOWN: LazyLock<foldhash::HashMap<&str, (TimeZone, bool)>> = LazyLock::new(|| {
    let mut known = foldhash::HashMap::default();
    for (table, is_dst) in [(STANDARD, false), (DAYLIGHT, true)] {
        for &(minutes, names) in table {
            known.extend(names.split(' ').map(|name| (name, (TimeZone::fixed(minutes * 60), is_dst))));
        }
    }
    for &(zone, names) in BY_ZONE {
        let rules = Rules::Abbreviated(tz::TimeZone::get(zone).expect("the zone database is bundled"));
        known
            .extend(names.split(' ').map(|name| (name, (TimeZone { name: name.into(), rules: rules.clone() }, false))));
    }
    known
});

/// The rows of `pg_timezone_names` at an instant.
pub fn zone_names(timestamp: i64) -> Vec<(String, ZoneState)> {
    let zones = tz::db().available().filter_map(|name| TimeZone::named(name.as_str()));
    zones.map(|zone| (zone.name.to_string(), zone.state_at(timestamp))).collect()
}

/// The rows of `pg_timezone_abbrevs` at an instant.
pub fn abbreviations(timestamp: i64) -> Vec<ZoneState> {
    let state = |(name, (zone, is_dst)): (&&str, &(TimeZone, bool))| ZoneState {
        offset_seconds: zone.offset_at(timestamp),
        abbreviation: name.to_string(),
        is_dst: *is_dst,
    };
    let mut states: Vec<_> = WELL_KNOWN.iter().map(state).collect();
    states.sort_by(|a, b| a.abbreviation.cmp(&b.abbreviation));
    states
}
