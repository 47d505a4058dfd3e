//! How a run reaches the sources that the configuration names.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datapump_model::config::Config;
use datapump_model::{Error, Result};
use datapump_source::Source;
use datapump_source::postgres::{self, Address, Postgres, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

/// One run's reading of one database, at one moment. Databases are read one after another, so a
/// snapshot is held no longer than its own tables take.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pass {
    pub run: String,
    pub cluster: String,
    pub database: String,
    pub export: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Databases {
    pub names: Vec<String>,
    /// These are all that the cluster has, so any other has been dropped.
    pub all: bool,
}

#[async_trait]
pub trait Sources: Send + Sync {
    async fn databases(&self, cluster: &str) -> Result<Databases>;

    /// Fixes the pass's moment. False means not yet: ask again shortly.
    async fn hold(&self, pass: &Pass) -> Result<bool>;

    /// The database at the moment being held.
    async fn open(&self, pass: &Pass) -> Result<Box<dyn Source>>;

    /// Lets go of whatever moment this run holds.
    async fn release(&self, run: &str) -> Result<()>;
}

/// Where a cluster is and how to log in. Asked for each connection, since passwords rotate.
#[async_trait]
pub trait Logins: Send + Sync {
    async fn address(&self, cluster: &str) -> Result<Address>;
}

/// The `postgres` setting, with libpq's habits.
pub struct ConfiguredLogins(pub Arc<Config>);

#[async_trait]
impl Logins for ConfiguredLogins {
    async fn address(&self, cluster: &str) -> Result<Address> {
        Address::parse(self.0.cluster(cluster)?.postgres.as_ref().map_or("", |text| text.expose()))
    }
}

/// Live servers, with snapshots held by this process.
pub struct LiveSources {
    config: Arc<Config>,
    logins: Arc<dyn Logins>,
    held: Mutex<HashMap<Pass, Snapshot>>,
}

impl LiveSources {
    pub fn new(config: Arc<Config>, logins: Arc<dyn Logins>) -> Self {
        Self { config, logins, held: Mutex::default() }
    }

    async fn address(&self, pass: &Pass) -> Result<Address> {
        Ok(self.logins.address(&pass.cluster).await?.with_database(&pass.database))
    }
}

#[async_trait]
impl Sources for LiveSources {
    async fn databases(&self, cluster: &str) -> Result<Databases> {
        let address = self.logins.address(cluster).await?;
        Ok(match (&self.config.cluster(cluster)?.databases[..], address.database()) {
            ([], None) => Databases { names: postgres::databases(&address).await?, all: true },
            ([], Some(name)) => Databases { names: vec![name.to_owned()], all: false },
            (names, _) => Databases { names: names.to_vec(), all: false },
        })
    }

    async fn hold(&self, pass: &Pass) -> Result<bool> {
        let mut held = self.held.lock().await;
        if !held.contains_key(pass) {
            held.insert(pass.clone(), Snapshot::export(&self.address(pass).await?).await?);
        }
        Ok(true)
    }

    async fn open(&self, pass: &Pass) -> Result<Box<dyn Source>> {
        let moment = self.held.lock().await.get(pass).map(|snapshot| snapshot.moment().clone());
        let moment = moment.ok_or_else(|| Error::failed("the run's snapshot has been let go. Run again"))?;
        Ok(Box::new(Postgres::open(&self.address(pass).await?, &pass.cluster, &moment).await?))
    }

    async fn release(&self, run: &str) -> Result<()> {
        self.held.lock().await.retain(|pass, _| pass.run != run);
        Ok(())
    }
}
