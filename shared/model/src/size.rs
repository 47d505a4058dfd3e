//! Sizes and lengths of time as people type them.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// `512MB` or `2GB`. Units are powers of 1,024, as Lambda and PostgreSQL count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ByteSize(pub u64);

const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(0));
        let unit = unit.to_uppercase().replace("IB", "B");
        let power = UNITS.iter().position(|known| unit == *known || unit == known[..1]);
        match (number.trim().parse::<f64>(), power) {
            (Ok(number), Some(power)) if number >= 0.0 => {
                Ok(Self((number * (1u64 << (10 * power)) as f64) as u64))
            }
            _ => Err(Error::usage(format!(
                "{text:?} is not a size. Give a number and a unit, such as 512MB or 2GB"
            ))),
        }
    }
}

impl Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let decimals = usize::from(power > 0 && number < 10.0);
        write!(f, "{number:.decimals$} {}", UNITS[power])
    }
}

/// `30s`, `10m` or `26h`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const TEN_YEARS: Duration = Duration::from_hours(10 * 366 * 24);
        let duration = humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= TEN_YEARS);
        duration.map(Self).ok_or_else(|| {
            Error::usage(format!(
                "{text:?} is not a length of time. Give a number and a unit, such as 30s, 10m or 26h"
            ))
        })
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl TryFrom<String> for Span {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        for typed in ["512MB", "512 mb", "512MiB", "512M", "0.5GB"] {
            assert_eq!(typed.parse(), Ok(ByteSize(512 << 20)), "{typed}");
        }
        for typed in ["512", "", "MB", "-1GB", "1XB"] {
            assert!(typed.parse::<ByteSize>().is_err(), "{typed}");
        }
        assert_eq!(ByteSize(1536).to_string(), "1.5 KB");
    }
}
