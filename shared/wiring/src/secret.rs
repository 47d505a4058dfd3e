//! A database secret: the classic shape with host and port, or the one that RDS manages, without.

use datapump_model::config::Sensitive;
use datapump_model::{Error, Result};
use datapump_source::postgres::Address;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub(crate) struct Secret {
    username: String,
    password: Sensitive,
    host: Option<String>,
    /// A number or a string.
    port: Option<Value>,
}

impl Secret {
    pub fn parse(text: &str) -> Result<Self> {
        // The parser's own message may quote the secret.
        serde_json::from_str(text).map_err(|_| {
            Error::failed("it is not a database secret").advise(
                r#"Store it as {"username": "…", "password": "…"}, with "host" and "port" if you like"#,
            )
        })
    }

    pub fn complete(&self, address: &Address, names_host: bool) -> Result<Address> {
        let port = self.port.as_ref().map(|port| port.to_string().trim_matches('"').parse());
        let port = port.transpose().map_err(|_| Error::failed("its port is not a number up to 65535"))?;
        let address = address.with_login(Some(&self.username), self.password.expose());
        match &self.host {
            Some(host) => Ok(address.with_host(host, port)),
            None if names_host => Ok(address),
            None => Err(Error::failed("it names no host")
                .advise(r#"Add postgres = "postgresql://HOST/DATABASE" to the cluster"#)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completed(text: &str, names_host: bool) -> Result<String> {
        let address = Address::parse("postgresql://nobody@given:1/shop")?;
        let address = Secret::parse(text)?.complete(&address, names_host)?;
        Ok(format!("{}@{}:{}", address.user(), address.host(), address.port()))
    }

    #[test]
    fn both_shapes_are_read() {
        let managed = r#"{"username": "pump", "password": "p@ss/?"}"#;
        assert_eq!(completed(managed, true).unwrap(), "pump@given:1");
        assert!(completed(managed, false).unwrap_err().message.contains("names no host"));
        for port in ["6000", "\"6000\""] {
            let classic = format!(
                r#"{{"engine": "postgres", "username": "u", "password": "p", "host": "db", "port": {port}}}"#
            );
            assert_eq!(completed(&classic, false).unwrap(), "u@db:6000");
        }
    }

    #[test]
    fn a_malformed_secret_is_refused_without_being_repeated() {
        for text in ["hunter2", "\"hunter2\"", r#"{"username": "u", "password": "p", "port": "hunter2"}"#] {
            assert!(!completed(text, true).unwrap_err().message.contains("hunter2"));
        }
    }
}
