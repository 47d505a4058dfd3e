//! The text formats of libpq: connection strings, the password file and the service file.
//!
//! A mistyped password can spill into any other part of a string, so no error quotes its input.

use std::collections::BTreeMap;

use datapump_model::{Error, Result, names::did_you_mean};
use percent_encoding::percent_decode_str;

pub type Settings = BTreeMap<&'static str, String>;

/// Each keyword with its environment variable.
pub const KEYWORDS: [(&str, &str); 17] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// These tune what Data Pump decides for itself, and none of them protects anything.
const IGNORED: [&str; 11] = [
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
    "tcp_user_timeout",
];

pub fn parse(text: &str) -> Result<Settings> {
    let text = text.trim();
    match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
        Some(rest) => url(rest),
        None => pairs(text),
    }
}

pub fn malformed(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("the PostgreSQL connection string {what}")).advise(
        "Write postgresql://user@host:5432/database, with special characters percent-encoded, \
         or host=... dbname=... user=...",
    )
}

fn keyword(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().map(|(keyword, _)| *keyword).find(|keyword| *keyword == name)
}

fn set(settings: &mut Settings, name: &str, value: String) -> Result<()> {
    match (keyword(name), name, value.as_str()) {
        (Some(_), _, "") | (_, "gssencmode", "disable" | "prefer") => {}
        (Some(keyword), ..) => drop(settings.insert(keyword, value)),
        (_, "ssl", "true") => drop(settings.insert("sslmode", "require".to_owned())),
        _ if IGNORED.contains(&name) => {}
        _ => {
            let known = KEYWORDS.map(|(keyword, _)| keyword);
            return Err(Error::usage(format!(
                "the PostgreSQL connection string has a setting other than {}.{}",
                known.join(", "),
                did_you_mean(name, known)
            )));
        }
    }
    Ok(())
}

fn url(text: &str) -> Result<Settings> {
    let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(malformed("has an escape that is not UTF-8")),
    };
    // As in libpq, a password may hold a bare question mark.
    let starts_query = |at: &usize| {
        let rest = &text[at + 1..];
        !rest.contains('@') || text[..*at].contains('/') || rest.split('=').next().and_then(keyword).is_some()
    };
    let (text, query) = match text.match_indices('?').map(|(at, _)| at).find(starts_query) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    };
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    if database.contains('@') {
        return Err(malformed("has an @ after a /"));
    }
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();

    let mut settings = Settings::new();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    for (name, value) in
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)]
    {
        set(&mut settings, name, decode(value)?)?;
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(|| malformed("has a parameter with no value"))?;
        set(&mut settings, &decode(name)?, decode(value)?)?;
    }
    Ok(settings)
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn pairs(mut text: &str) -> Result<Settings> {
    let mut settings = Settings::new();
    while !text.is_empty() {
        let pair = text.split_once('=').filter(|(name, _)| !name.contains("://"));
        let (name, rest) =
            pair.ok_or_else(|| malformed("is neither a postgresql:// URL nor key=value pairs"))?;
        let rest = rest.trim_start();
        let (value, rest) = match rest.strip_prefix('\'') {
            Some(quoted) => match unescape(quoted, |c| c == '\'') {
                (value, Some(rest)) => (value, Some(rest)),
                (_, None) => return Err(malformed("has a quote that is not closed")),
            },
            None => unescape(rest, char::is_whitespace),
        };
        set(&mut settings, name.trim(), value)?;
        text = rest.unwrap_or("").trim_start();
    }
    Ok(settings)
}

/// The text up to the first `end` that has no backslash before it, and what follows if there is one.
fn unescape(text: &str, end: impl Fn(char) -> bool) -> (String, Option<&str>) {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => value.extend(chars.next()),
            c if end(c) => return (value, Some(chars.as_str())),
            c => value.push(c),
        }
    }
    (value, None)
}

/// The password on the first line that matches host, port, database and user.
pub fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let rest = wanted.iter().try_fold(line, |rest, wanted| {
            let (field, after) = unescape(rest, |c| c == ':');
            after.filter(|_| rest.starts_with("*:") || field == *wanted)
        })?;
        Some(unescape(rest, |c| c == ':').0)
    })
}

/// The settings of one section of a service file.
pub fn find_service(file: &str, service: &str) -> Result<Settings> {
    let heading = format!("[{service}]");
    let mut lines = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|line| line == heading) {
        return Err(Error::usage("the PostgreSQL service is not in PGSERVICEFILE or ~/.pg_service.conf"));
    }
    let mut settings = Settings::new();
    for line in lines.take_while(|line| !line.starts_with('[')) {
        let (name, value) = line.split_once('=').unwrap_or((line, ""));
        set(&mut settings, name.trim(), value.trim().to_owned())?;
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_pairs_say_the_same() {
        for (url, pairs) in [
            (
                "postgres://u:p%20'w@h:1/d?sslmode=require",
                r"user=u password='p \'w' host=h port = 1 dbname=d sslmode=require",
            ),
            ("postgresql://[::1]:7,b/", "host=::1,b port=7,"),
            ("postgresql://%2Frun%2Fpg/d", "host=/run/pg dbname=d"),
            ("postgresql://u:a?b@c@h", "user=u password=a?b@c host=h"),
            ("postgresql://h?user=me@corp&keepalives=1", "host=h user=me@corp"),
            ("postgresql://", ""),
        ] {
            assert_eq!(parse(url).unwrap(), parse(pairs).unwrap(), "{url}");
        }
    }

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = "#h:1:d:u:no\nh:1:other:u:no\n\\*:1:d:u:no\nh:*:d:u:a\\:b\\\\\n*:*:*:*:any\n";
        assert_eq!(find_password(file, ["h", "1", "d", "u"]).unwrap(), "a:b\\");
        assert_eq!(find_password(file, ["x", "1", "d", "u"]).unwrap(), "any");
        assert_eq!(find_password("h:1:d:u", ["h", "1", "d", "u"]), None);
    }

    #[test]
    fn a_service_is_one_section() {
        let file = "[a]\nhost=x\n[b]\n# note\nhost=y\n[c]\nport=1";
        assert_eq!(find_service(file, "b").unwrap(), parse("host=y").unwrap());
        assert!(find_service(file, "d").is_err());
    }
}
