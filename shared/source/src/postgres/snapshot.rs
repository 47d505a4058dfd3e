//! One moment of a database, held open so that other connections can read it too.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datapump_model::{Error, Horizon, Result, Timestamp};
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connect::{Address, Connection, INSTANCE};
use super::errors;
use super::select::literal;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";

/// What another connection needs to see what a [`Snapshot`] sees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// Works only while the snapshot that gave it is held.
    pub id: String,
    pub time: Timestamp,
    pub horizon: Horizon,
}

/// Where a moment that is handed from holder to holder can be found.
#[async_trait]
pub trait Relays: Send + Sync {
    /// The same moment under its latest ids, the one that should last longest first.
    async fn moments(&self) -> Result<Vec<Moment>>;
}

impl Moment {
    /// Starts a transaction that sees this moment, under a newer id if this one has died.
    pub(super) async fn begin(
        &mut self,
        connection: &mut Connection,
        relays: Option<&dyn Relays>,
    ) -> Result<()> {
        let mut dead = Vec::new();
        loop {
            let begun =
                connection.execute(&format!("{BEGIN} SET TRANSACTION SNAPSHOT {};", literal(&self.id))).await;
            let Some(relays) = relays.filter(|_| begun == Err(errors::snapshot_lost())) else { return begun };
            dead.push(self.id.clone());
            let is_ours = |other: &Self| (other.time, &other.horizon) == (self.time, &self.horizon);
            let newer =
                relays.moments().await?.into_iter().find(|other| is_ours(other) && !dead.contains(&other.id));
            *self = newer.ok_or_else(errors::snapshot_lost)?;
            connection.execute("ROLLBACK").await?;
        }
    }

    /// Another server could have a snapshot with the same id, so only the one that gave it will do.
    pub(super) async fn connect(&self, address: &Address) -> Result<Connection> {
        Connection::open(address, self.horizon.server.split('/').next()).await
    }
}

/// Dropping it lets go of the moment.
pub struct Snapshot {
    client: Arc<Client>,
    moment: Moment,
    process: i32,
}

impl Snapshot {
    pub async fn export(address: &Address) -> Result<Self> {
        let mut connection = Connection::open(address, None).await?;
        // Recovery from a crash may give transaction ids out again, and it resets the statistics.
        // A database made from a template has that one's table ids and file nodes.
        let sql = format!(
            "{BEGIN} SELECT pg_export_snapshot(), (extract(epoch FROM clock_timestamp()) * 1000000)::int8,
                pg_snapshot_xmin(pg_current_snapshot()), pg_snapshot_xmax(pg_current_snapshot()),
                concat_ws('/', {INSTANCE}, extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
                    pg_is_in_recovery(), (SELECT oid FROM pg_database WHERE datname = current_database()))"
        );
        let [id, time, xmin, xmax, server] = connection.texts(&sql).await?;
        let moment = || {
            let horizon = Horizon { server, xmin: xmin.parse().ok()?, xmax: xmax.parse().ok()? };
            Some(Moment { id, time: Timestamp::from_timestamp_micros(time.parse().ok()?)?, horizon })
        };
        let moment =
            moment().ok_or_else(|| Error::failed("the server described its snapshot in an unknown form"))?;
        Self::holding(connection, moment).await
    }

    /// Holds the same moment under a new id, so that its first holder can let go.
    pub async fn relay(address: &Address, moment: &Moment, relays: Option<&dyn Relays>) -> Result<Self> {
        let (mut connection, mut moment) = (moment.connect(address).await?, moment.clone());
        moment.begin(&mut connection, relays).await?;
        let [id] = connection.texts("SELECT pg_export_snapshot()").await?;
        Self::holding(connection, Moment { id, ..moment }).await
    }

    async fn holding(mut connection: Connection, moment: Moment) -> Result<Self> {
        let [process] = connection.texts("SELECT pg_backend_pid()").await?;
        Ok(Self { client: connection.detach(), moment, process: process.parse().map_err(Error::failed)? })
    }

    /// The server's process that holds it.
    pub fn process(&self) -> i32 {
        self.process
    }

    pub fn moment(&self) -> &Moment {
        &self.moment
    }

    pub async fn is_alive(&self) -> bool {
        self.gives_a_row("SELECT 1").await
    }

    /// Whether another holder's process is still in its transaction.
    pub async fn sees(&self, process: i32) -> bool {
        // Unlike pg_stat_activity, this view is not frozen within a transaction.
        self.gives_a_row(&format!("SELECT 1 FROM pg_locks WHERE locktype = 'virtualxid' AND pid = {process}"))
            .await
    }

    /// Lets go at once. A drop leaves that to a background task, which a frozen Lambda does not run.
    pub async fn close(self) {
        self.gives_a_row("ROLLBACK").await;
    }

    async fn gives_a_row(&self, sql: &str) -> bool {
        let answer = tokio::time::timeout(Duration::from_secs(30), self.client.simple_query(sql)).await;
        let is_row = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(_));
        matches!(answer, Ok(Ok(messages)) if messages.iter().any(is_row))
    }
}
