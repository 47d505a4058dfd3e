//! One moment of a database, held open so that other connections can read it too.

use std::sync::Arc;
use std::time::Duration;

use datapump_model::{Error, Horizon, Result, Timestamp};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use super::connect::{Address, Connection, INSTANCE};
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

impl Moment {
    /// Starts a transaction that sees this moment.
    pub(super) fn begin(&self) -> String {
        format!("{BEGIN} SET TRANSACTION SNAPSHOT {};", literal(&self.id))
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
        Ok(Self { client: connection.detach(), moment })
    }

    /// Holds the same moment under a new id, so that its first holder can let go.
    pub async fn relay(address: &Address, moment: &Moment) -> Result<Self> {
        let mut connection = moment.connect(address).await?;
        let [id] = connection.texts(&format!("{} SELECT pg_export_snapshot()", moment.begin())).await?;
        Ok(Self { client: connection.detach(), moment: Moment { id, ..moment.clone() } })
    }

    pub fn moment(&self) -> &Moment {
        &self.moment
    }

    pub async fn is_alive(&self) -> bool {
        let answer = tokio::time::timeout(Duration::from_secs(30), self.client.batch_execute("SELECT"));
        matches!(answer.await, Ok(Ok(())))
    }
}
