//! Timestamps to and from text, in PostgreSQL's forms.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

use super::SECOND;
use super::zone::{Zone, signed_offset};

/// The wall clock time of `2024-03-01[ 10:00[:00[.5]]][ zone]`, and its zone if it has one.
pub(super) fn parse(text: &str) -> Option<(i64, Option<Zone>)> {
    let (date, rest) = NaiveDate::parse_and_remainder(text.trim(), "%Y-%m-%d").ok()?;
    let rest = rest.strip_prefix(['T', 't']).unwrap_or(rest).trim_start();
    let (time, zone) = ["%H:%M:%S%.f", "%H:%M"]
        .into_iter()
        .find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())
        .unwrap_or((NaiveTime::MIN, rest));
    let zone = match zone.trim() {
        "" => None,
        offset if offset.starts_with(['+', '-']) => Some(Zone::Fixed(match offset.split_at_checked(3) {
            Some((hours, minutes)) if minutes.len() == 2 && !offset.contains(':') => {
                signed_offset(&format!("{hours}:{minutes}"))?
            }
            _ => signed_offset(offset)?,
        })),
        name if name.starts_with(char::is_alphabetic) => Some(Zone::named(name)?),
        _ => return None,
    };
    Some((date.and_time(time).and_utc().timestamp_micros(), zone))
}

/// `2024-03-01 10:00:00.5`, and `-03` after it if there is an offset.
pub(super) fn show(wall: i64, offset: Option<i64>) -> Option<String> {
    let time = DateTime::from_timestamp_micros(wall)?;
    let (common_era, year) = time.year_ce();
    let fraction = format!(".{:06}", time.timestamp_subsec_micros());
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let offset = offset.map_or_else(String::new, |offset| {
        let (sign, seconds) = (if offset < 0 { '-' } else { '+' }, offset.abs() / SECOND);
        let full = format!("{sign}{:02}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
        full.trim_end_matches(":00").to_owned()
    });
    let era = if common_era { "" } else { " BC" };
    Some(format!("{year:04}-{}{fraction}{offset}{era}", time.format("%m-%d %H:%M:%S")))
}

/// Longer patterns come before those that they start with.
const PATTERNS: [(&str, &str); 16] = [
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("DDD", "%j"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
];

/// Translates a `to_char` pattern of PostgreSQL's, which DataFusion would print as it stands.
pub(super) fn strftime(pattern: &str) -> Option<String> {
    if pattern.contains('%') {
        return Some(pattern.to_owned());
    }
    let (mut format, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        let starts = |name: &str| rest.get(..name.len()).is_some_and(|head| head.eq_ignore_ascii_case(name));
        let (piece, after) = match PATTERNS.iter().find(|(name, _)| starts(name)) {
            _ if starts("SSSS") => return None,
            Some((name, piece)) => (*piece, rest.get(name.len()..)?),
            None if next == '"' => rest.get(1..)?.split_once('"')?,
            None if next.is_ascii_alphabetic() => return None,
            None => rest.split_at_checked(next.len_utf8())?,
        };
        format.push_str(piece);
        rest = after;
    }
    Some(format)
}
