//! The loop that Step Functions runs on AWS, in one process.

use std::time::Duration;

use datapump_model::{Error, Report, Result};
use futures::{StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::work::patiently;
use crate::{Cursor, Pump, Request, Step, TaskRef};

impl Pump {
    /// Does a whole run. A table's failure is in the report; an error means that the run could not be done.
    pub async fn run(&self, request: Request) -> Result<Report> {
        let cursor = self.start(request).await?;
        self.drive(cursor).await
    }

    /// Takes a started run to its end, and gives up its lease and snapshot if it cannot.
    pub async fn drive(&self, cursor: Cursor) -> Result<Report> {
        let run = cursor.run.clone();
        let outcome = self.steps(cursor).await;
        if outcome.is_err()
            && let Err(error) = self.abandon(&run).await
        {
            tracing::warn!(%error, "the lease could not be released; it lapses by itself");
        }
        outcome
    }

    async fn steps(&self, mut cursor: Cursor) -> Result<Report> {
        loop {
            cursor = match patiently(|| self.step(&cursor)).await? {
                Step::Work { tasks, at_once, next } => {
                    self.work_all(tasks, at_once).await;
                    next
                }
                Step::Wait { until, next } => {
                    tokio::time::sleep((until - self.clock.now()).to_std().unwrap_or(Duration::ZERO)).await;
                    next
                }
                Step::Done(report) => return Ok(*report),
            };
        }
    }

    /// A task that leaves no result is noticed by the next step, as it is on AWS.
    async fn work_all(&self, tasks: Vec<TaskRef>, at_once: usize) {
        let spawned = stream::iter(tasks).map(|task| {
            let pump = self.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { pump.work(&task).await }))
        });
        let mut results = spawned.buffer_unordered(at_once);
        while let Some(result) = results.next().await {
            if let Err(error) = result.map_err(Error::failed).flatten() {
                tracing::warn!(%error, "a task could not record its result");
            }
        }
    }
}
