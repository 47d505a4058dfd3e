//! One test's database, and connections to it.

use std::sync::Arc;

use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::postgres::escape;
use crate::{Postgres, background};

/// Values as text. `None` is NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// Each call has a connection of its own, so it sees neither a restart nor an earlier `SET`.
#[derive(Clone)]
pub struct Database {
    server: Postgres,
    name: String,
}

impl Database {
    /// A new, empty database on the shared server.
    pub fn fresh() -> Self {
        Postgres::shared().database()
    }

    /// Likewise, under a name that no other test of this binary uses.
    pub fn named(name: &str) -> Self {
        Postgres::shared().database_named(name)
    }

    pub(crate) fn on(server: Postgres, name: &str) -> Self {
        Self { server, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &Postgres {
        &self.server
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        format!("{}/{}", self.server.url(), escape(&self.name))
    }

    pub fn url_as(&self, role: &str, password: Option<&str>) -> String {
        format!("{}/{}", self.server.url_as(role, password), escape(&self.name))
    }

    pub fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// Runs one or more statements as one transaction, so `VACUUM` needs a call to itself.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Rows {
        self.session().rows(sql)
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.session().value(sql)
    }
}

/// A connection that stays open, with its settings, locks and transaction, until it is dropped.
pub struct Session(Arc<Client>);

impl Session {
    pub(crate) fn open(config: Config) -> Self {
        let connected = background::wait(async move {
            let (client, connection) = config.connect(NoTls).await?;
            tokio::spawn(connection);
            Ok(client)
        });
        Self(Arc::new(connected.unwrap_or_else(|error| panic!("cannot connect: {}", describe(&error)))))
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Rows {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.2000}"),
        }
    }

    /// The one value that the query gives, which is not NULL.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let rows = self.rows(sql);
        match rows.concat().as_slice() {
            [Some(value)] => value.clone(),
            _ => panic!("expected one value, got {rows:?}\nfrom: {sql}"),
        }
    }

    /// The rows, or the server's message.
    pub fn try_rows(&self, sql: &str) -> Result<Rows, String> {
        let (client, sql) = (self.0.clone(), sql.to_owned());
        let messages = background::wait(async move { client.simple_query(&sql).await });
        let rows = messages.map_err(|error| describe(&error))?.into_iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|column| row.get(column).map(str::to_owned)).collect())
        });
        Ok(rows.collect())
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| format!("{error:?}"), ToString::to_string)
}
