//! Points in time and lengths of time, as they are stored and as people write them.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// Milliseconds since 1970, written as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// The last second that RFC 3339 libraries agree on.
    pub const NEVER: Self = Self(253_402_207_200_000);

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    pub fn seconds(self) -> i64 {
        self.0 / 1000
    }

    /// Like `2027-01-02 17:04:05 UTC`.
    pub fn readable(self) -> String {
        self.stamp().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
    }

    /// Appends it as a JSON string.
    pub fn write_quoted(self, out: &mut String) {
        out.push('"');
        let _ =
            jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3)).print_timestamp(&self.stamp(), &mut *out);
        out.push('"');
    }

    fn stamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or_default()
    }
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, millis))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration))).min(Self::NEVER)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)).max(-1))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.stamp())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let stamp = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse());
        let stamp = stamp.map_err(|_| format!("{text:?} is not a time like 2027-01-02 or 2027-01-02T15:04:05Z"))?;
        Ok(Self(stamp.as_millisecond()))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return i64::deserialize(deserializer).map(Self);
        }
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Reads a duration such as `500ms`, `30s` or `24h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit = UNITS.iter().find(|(name, _)| *name == unit.trim());
    match (count.parse::<u32>(), unit) {
        (Ok(count @ 1..), Some((_, unit))) => Ok(Duration::from_millis(u64::from(count) * unit)),
        _ => Err(format!(
            "{text:?} is not a duration: write a whole number above 0 and a unit, like 500ms, 30s, 15m, 24h or 7d"
        )),
    }
}

/// Writes a duration in the largest unit that divides it.
pub fn show_duration(duration: Duration) -> String {
    let millis = duration.as_millis() as u64;
    let fits = |(name, unit): &&(&str, u64)| millis.is_multiple_of(*unit) && (*name != "d" || millis > *unit);
    let (name, unit) = UNITS.iter().find(fits).unwrap_or(&("ms", 1));
    format!("{}{name}", millis / unit)
}
