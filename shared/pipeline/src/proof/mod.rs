//! `verify` and `purge`: commands that hold the lake against itself and against PostgreSQL. They
//! run in one process, take no lease, and follow the manifests as runs move them on.

mod ledger;
mod live;
mod purge;
mod rows;
mod verify;

use datapump_model::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

pub use purge::{Purge, Purged};
pub use verify::{Finding, TableVerdict, Verdict, Verify};

use crate::Pump;

/// Runs the jobs on threads of their own, and gives their results in order.
async fn in_parallel<T: Send + 'static>(
    at_once: usize,
    jobs: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let spawned = stream::iter(jobs.into_iter().enumerate()).map(|(number, job)| {
        AbortOnDropHandle::new(tokio::spawn(async move { job.await.map(|result| (number, result)) }))
    });
    let done = spawned.buffer_unordered(at_once.max(1)).map(|done| done.map_err(Error::failed)?);
    let mut done: Vec<(usize, T)> = done.boxed().try_collect().await?;
    done.sort_by_key(|(number, _)| *number);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

impl Pump {
    /// The run that holds the cluster's lease.
    async fn running(&self, cluster: &str) -> Result<Option<String>> {
        let (leases, now) = (self.lake.leases().await?, self.clock.now());
        Ok(leases
            .into_iter()
            .find(|(of, lease)| of == cluster && lease.is_held(now))
            .map(|(_, lease)| lease.run))
    }
}
