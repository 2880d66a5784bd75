//! Sizes, money and durations, with their text forms.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Text that could not be parsed. The message describes the accepted format.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// An amount of memory or disk, in whole MiB.
///
/// Vendors write "GB" for GiB, so both are read as GiB, and so is a bare number.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Size(u64);

impl Size {
    /// Zero.
    pub const ZERO: Self = Self(0);

    /// Converts from MiB.
    pub const fn mib(mib: u64) -> Self {
        Self(mib)
    }

    /// Converts from GiB.
    pub const fn gib(gib: u64) -> Self {
        Self(gib.saturating_mul(1024))
    }

    /// Converts from bytes, rounded down to whole MiB.
    pub const fn bytes(bytes: u64) -> Self {
        Self(bytes >> 20)
    }

    /// The size in MiB.
    pub const fn as_mib(self) -> u64 {
        self.0
    }

    /// The sum, which stops at the largest size.
    #[must_use]
    pub const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, which stops at zero.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid(format!("`{text}` is not a size; write it as 24, 24GB or 512MB"));
        let lower = text.trim().to_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let mib_per_unit = match &lower[number.len()..] {
            "m" | "mb" | "mi" | "mib" => 1.0,
            "" | "g" | "gb" | "gi" | "gib" => 1024.0,
            "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
            _ => return Err(invalid()),
        };
        let mib = decimal(number).ok_or_else(invalid)? * mib_per_unit;
        Ok(Self(mib.ceil() as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib % 1024 == 0 => write!(f, "{} GB", mib / 1024),
            mib if mib < 1024 => write!(f, "{mib} MB"),
            mib => write!(f, "{:.1} GB", mib as f64 / 1024.0),
        }
    }
}

/// US dollars, in whole millionths.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Money(u64);

impl Money {
    /// Zero.
    pub const ZERO: Self = Self(0);

    /// Converts from millionths of a dollar.
    pub const fn micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Converts from cents.
    pub const fn cents(cents: u64) -> Self {
        Self(cents.saturating_mul(10_000))
    }

    /// Converts from dollars. Returns `None` for a negative or absurdly large amount.
    pub fn dollars(dollars: f64) -> Option<Self> {
        (0.0..=1e9).contains(&dollars).then(|| Self((dollars * 1e6).round() as u64))
    }

    /// The amount in millionths of a dollar.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The amount in dollars, for display.
    pub fn as_dollars(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// The sum, which stops at the largest amount.
    #[must_use]
    pub const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, which stops at zero.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// The cost of `time` at this hourly price, rounded up.
    #[must_use]
    pub fn over(self, time: Duration) -> Self {
        let micros = u128::from(self.0).saturating_mul(time.as_millis()).div_ceil(3_600_000);
        Self(u64::try_from(micros).unwrap_or(u64::MAX))
    }
}

impl std::iter::Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.fold(0, |sum, amount| sum.saturating_add(amount.0)))
    }
}

impl FromStr for Money {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decimal(text.trim().trim_start_matches('$')).and_then(Self::dollars).ok_or_else(|| {
            Invalid(format!("`{text}` is not an amount of dollars; write it as 5 or $1.29"))
        })
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = if (1..10_000).contains(&self.0) { 4 } else { 2 };
        write!(f, "${:.decimals$}", self.as_dollars())
    }
}

fn decimal(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number| (0.0..=1e9).contains(number))
}

/// Reads `90s`, `2h`, `1h30m`, `7d` or a bare number of seconds, up to ten years.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    const MAX_DURATION: Duration = Duration::from_hours(24 * 3660);
    let span = || {
        let span: jiff::Span = text.trim().to_lowercase().parse().ok()?;
        let length = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(length).ok()
    };
    decimal(text)
        .map(Duration::from_secs_f64)
        .or_else(span)
        .filter(|d| *d <= MAX_DURATION)
        .ok_or_else(|| {
            Invalid(format!("`{text}` is not a duration; write it as 90s, 15m, 2h or 7d"))
        })
}

/// Writes a duration in its two largest units, in a form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    const UNITS: [(u128, &str); 5] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let millis = duration.as_millis();
    let mut units = UNITS.iter().skip_while(|(length, _)| millis < *length);
    let Some((length, name)) = units.next() else { return "0s".to_owned() };
    let mut text = format!("{}{name}", millis / length);
    if let Some((smaller, name)) = units.next()
        && millis % length >= *smaller
    {
        text += &format!("{}{name}", millis % length / smaller);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["24", "24GB", "24gib", " 24 G ", "24576MB"] {
            assert_eq!(text.parse(), Ok(Size::gib(24)), "{text}");
        }
        assert_eq!("1.5".parse(), Ok(Size::mib(1536)));
        for text in ["", "GB", "-1", "24x", "nan", "inf", "1e30", "1,5", "２４"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_read_as_people_type_them() {
        let cases = [("90s", 90), ("90", 90), ("2H", 7200), ("1h30m", 5400), ("7d", 604_800)];
        for (text, seconds) in cases {
            let duration = Duration::from_secs(seconds);
            assert_eq!(parse_duration(text), Ok(duration), "{text}");
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        assert_eq!(parse_duration("1.5h"), Ok(Duration::from_mins(90)));
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        for text in ["", "-5s", "5s ago", "soon", "1mo", "999999d", "999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn money_is_exact_and_a_part_of_a_micro_dollar_rounds_up() {
        assert_eq!("$1.29".parse(), Ok(Money::cents(129)));
        assert_eq!(Money::cents(129).over(Duration::from_mins(20)), Money::cents(43));
        assert_eq!(Money::micros(1).over(Duration::from_secs(1)), Money::micros(1));
        assert_eq!(Money::micros(700).to_string(), "$0.0007");
    }
}
