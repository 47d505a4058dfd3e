use super::*;
use crate::compile::Compiled;
use crate::purpose::Purpose;

fn value(expr: &str, zone: Tz) -> String {
    let (columns, batch) = table(&[
        ("tz", "timestamptz", &["2025-01-01T01:30:00.5Z", "NULL"]),
        ("ts", "timestamp", &["2025-01-01T01:30:00", "NULL"]),
        ("d", "date", &["2025-01-01", "NULL"]),
        ("last", "timestamp", &["9999-12-31T23:59:59.999", "NULL"]),
        ("first", "date", &["0001-01-01", "NULL"]),
    ]);
    let compiled =
        Compiled::new(&format!("CAST(({expr}) AS TEXT)"), &columns, zone, Purpose::Condition(now()));
    match compiled.and_then(|compiled| compiled.evaluate(&batch)) {
        Ok(values) => texts(&values).remove(0),
        Err(error) => format!("{error:?}"),
    }
}

/// Each line of the file has PostgreSQL's answer for the row above, with this `TimeZone`.
#[test]
fn times_mean_what_they_mean_in_postgres() {
    let cases = include_str!("times.txt").lines().map(|line| line.split_once(" => ").unwrap());
    let answers = cases.map(|(expr, expected)| (expr, expected, value(expr, SAO_PAULO)));
    let wrong: Vec<_> = answers.filter(|(_, expected, got)| expected != got).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_clock_is_the_given_moment_in_the_given_zone() {
    assert_eq!(value("current_date", SAO_PAULO), "2025-02-28");
    assert_eq!(value("current_date - 7", Tz::UTC), "2025-02-22");
    assert_eq!(value("current_timestamp - INTERVAL '2 years'", SAO_PAULO), "2023-02-28 22:30:00-03");
}

#[test]
fn the_ends_of_time_work_in_utc_too() {
    assert_eq!(value("last > now() AND first < tz AND tz < '9999-12-31'", Tz::UTC), "true");
    assert_eq!(value("last AT TIME ZONE 'UTC'", Tz::UTC), "9999-12-31 23:59:59.999+00");
}

#[test]
fn unreadable_times_zones_and_patterns_are_refused() {
    for (expr, said) in [
        ("ts > '31/12/2024'", "is not a date or time"),
        ("ts AT TIME ZONE 'Mars/Olympus'", "is not a time zone"),
        ("to_char(ts, 'Month')", "to_char does not know"),
        ("date_trunc('fortnight', ts)", "date_trunc takes"),
        ("year(5)", "takes a date or a timestamp"),
    ] {
        let answer = value(expr, SAO_PAULO);
        assert!(answer.contains("Usage") && answer.contains(said), "{expr}: {answer}");
    }
    assert_eq!(value("TRY_CAST('soon' AS TIMESTAMP)", SAO_PAULO), "NULL");
    assert_eq!(value("to_char(tz, '%Y/%m')", SAO_PAULO), "2024/12");
}
