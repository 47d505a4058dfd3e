//! A private PostgreSQL server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::script::Script;
use crate::{Database, Session};

#[derive(Debug, Clone, Default)]
pub struct PostgresOptions {
    settings: BTreeMap<String, String>,
    tls: bool,
    password: Option<String>,
}

impl PostgresOptions {
    /// A line of `postgresql.conf`.
    #[must_use]
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Accepts only TLS, with a certificate for `127.0.0.1` (not `localhost`) that
    /// [`Postgres::ca_certificate`] signed.
    #[must_use]
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Asks every role for its password by SCRAM. This one is `postgres`'s.
    #[must_use]
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self
    }
}

/// The server stops when the last clone and the last of its databases are dropped, or the process ends.
#[derive(Clone)]
pub struct Postgres(Arc<Server>);

struct Server {
    supervisor: Mutex<Script>,
    address: Address,
    password: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Address {
    folder: PathBuf,
    port: u16,
}

impl Postgres {
    /// The test binary's common server. Roles are shared across it; restart only a server of your own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Postgres, String>> =
            LazyLock::new(|| Postgres::try_start(PostgresOptions::default()));
        SHARED.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn start(options: PostgresOptions) -> Self {
        Self::try_start(options).unwrap_or_else(|error| panic!("{error}"))
    }

    fn try_start(PostgresOptions { settings, tls, password }: PostgresOptions) -> Result<Self, String> {
        let request =
            json!({ "server": "postgres", "settings": settings, "tls": tls, "password": password.is_some() });
        let server = Self::launch(&request, password)?;
        if let Some(password) = &server.0.password {
            let password = password.replace('\'', "''");
            server.session("postgres").execute(&format!("ALTER ROLE postgres PASSWORD '{password}'"));
        }
        Ok(server)
    }

    fn launch(request: &Value, password: Option<String>) -> Result<Self, String> {
        let mut supervisor = Script::start("tools.serve");
        let address = supervisor.ask(request)?;
        Ok(Self(Arc::new(Server { supervisor: Mutex::new(supervisor), address, password })))
    }

    /// A hot standby that streams from this server.
    pub fn standby(&self) -> Self {
        Self::launch(&json!({ "server": "postgres", "primary": self.0.address }), self.0.password.clone())
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Waits until this standby has replayed all that `primary` has committed.
    pub fn catch_up_with(&self, primary: &Self) {
        let position = primary.session("postgres").value("SELECT pg_current_wal_lsn()");
        let (standby, started) = (self.session("postgres"), Instant::now());
        while standby.value(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) != "t" {
            assert!(started.elapsed() < Duration::from_secs(60), "the standby did not catch up");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A new, empty database.
    pub fn database(&self) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        self.database_named(&format!("db{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    /// A new, empty database. No other test on this server may use the name.
    pub fn database_named(&self, name: &str) -> Database {
        self.session("postgres").execute(&format!("CREATE DATABASE \"{}\"", name.replace('"', "\"\"")));
        self.existing_database(name)
    }

    /// A database that is already there, such as a standby's copy of one.
    pub fn existing_database(&self, name: &str) -> Database {
        Database::on(self.clone(), name)
    }

    /// The superuser's URL, naming no database.
    pub fn url(&self) -> String {
        self.url_as("postgres", self.0.password.as_deref())
    }

    pub(crate) fn url_as(&self, role: &str, password: Option<&str>) -> String {
        let password = password.map(|password| format!(":{}", escape(password))).unwrap_or_default();
        format!("postgresql://{}{password}@127.0.0.1:{}", escape(role), self.port())
    }

    pub fn port(&self) -> u16 {
        self.0.address.port
    }

    /// The folder of the Unix socket, which needs neither password nor TLS.
    pub fn socket_folder(&self) -> PathBuf {
        self.0.address.folder.clone()
    }

    pub fn ca_certificate(&self) -> PathBuf {
        self.0.address.folder.join("ca.crt")
    }

    /// The major version, such as 17.
    pub fn version(&self) -> u32 {
        self.session("postgres").value("SHOW server_version_num").parse::<u32>().unwrap() / 10_000
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.0.address.folder.join("log")).unwrap()).into_owned()
    }

    /// Shuts down cleanly, if running, and starts again on the same port.
    pub fn restart(&self) {
        self.control(&json!({ "crash": false, "start": true }));
    }

    /// Dies without a checkpoint, and starts again through recovery.
    pub fn crash(&self) {
        self.control(&json!({ "crash": true, "start": true }));
    }

    /// Stays down until [`Self::restart`].
    pub fn stop(&self) {
        self.control(&json!({ "crash": false, "start": false }));
    }

    fn control(&self, request: &Value) {
        self.0.supervisor.lock().unwrap().ask::<()>(request).unwrap_or_else(|error| panic!("{error}"));
    }

    pub(crate) fn session(&self, database: &str) -> Session {
        let mut config = tokio_postgres::Config::new();
        config.host_path(&self.0.address.folder).port(self.port()).user("postgres").dbname(database);
        Session::open(config)
    }
}

pub(crate) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}
