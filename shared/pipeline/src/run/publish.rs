//! Brings tables' folders to what their manifests say: first every copy, then the deletes.

use datapump_lake::{Drift, Surveyed, Table};
use datapump_model::{Error, Kind, Result};
use datapump_write::pack;
use futures::StreamExt;

use super::state::{Outcomes, Phase, State, items_of};
use crate::Pump;
use crate::work::{Item, Op};

/// One wave of copies is enough unless something else is deleting them.
const MAX_COPY_WAVES: u32 = 3;

const FILES_PER_COPY: u64 = 250;
const BYTES_PER_COPY: u64 = 16 << 30;
const FILES_PER_DELETE: usize = 2000;

impl Pump {
    /// The next wave of publishing, or none when it is over.
    pub(super) async fn publish(&self, state: &mut State, outcomes: Outcomes) -> Result<Vec<Item>> {
        for (table, error) in
            outcomes.into_iter().filter_map(|(table, outcome)| Some((table, outcome.err()?)))
        {
            state.unpublished.remove(&table);
            state.fail(
                &table,
                error
                    .within("publishing")
                    .advise("The lake keeps what was committed, and the next run publishes it"),
            );
        }
        let mut items = Vec::new();
        let tables: Vec<_> = std::mem::take(&mut state.unpublished).into_iter().collect();
        if !tables.is_empty() {
            let mut surveys = self.lake.survey(tables).await?;
            while let Some((id, surveyed)) = surveys.next().await {
                let next = surveyed.and_then(|Surveyed { table, drift }| {
                    table
                        .map(|table| Ok((table.manifest.version, next_ops(&table, drift, state.copy_waves)?)))
                        .transpose()
                });
                match next {
                    Ok(Some((version, ops))) => {
                        // Deletes wait for a listing that shows every copy in its place.
                        if ops.iter().any(|op| matches!(op, Op::Copy(_))) {
                            state.unpublished.insert(id.clone());
                        }
                        items.extend(items_of(&id, version, ops));
                    }
                    Err(error) if error.kind == Kind::Passing => return Err(error.within(&id)),
                    Err(error) if state.phase == Phase::Publish => state.fail(&id, error),
                    // Planning meets the same trouble, and either mends it or reports it.
                    Ok(None) | Err(_) => {}
                }
            }
        }
        state.copy_waves += 1;
        if items.is_empty() {
            state.copy_waves = 0;
            state.phase = if state.phase == Phase::RollForward { Phase::Open } else { Phase::Finished };
        }
        Ok(items)
    }
}

fn next_ops(table: &Table, drift: Drift, copy_waves: u32) -> Result<Vec<Op>> {
    if let Some(copy) = drift.copies.first().filter(|_| copy_waves >= MAX_COPY_WAVES) {
        return Err(Error::failed(format!(
            "{} was copied into place but is not there. Find what removes it",
            copy.to
        )));
    }
    if !drift.copies.is_empty() {
        let batches =
            pack(drift.copies, BYTES_PER_COPY, |copy| copy.bytes.max(BYTES_PER_COPY / FILES_PER_COPY));
        return Ok(batches.into_iter().map(Op::Copy).collect());
    }
    drift.check_history(table)?;
    if let Some(file) = drift.lost.first() {
        return Err(Error::failed(format!(
            "{} is missing or damaged. The next run builds it again",
            table.manifest.path(file)
        )));
    }
    let files = [drift.retired, drift.old_lists, drift.spent_records].concat();
    let mut batches = files.chunks(FILES_PER_DELETE).map(<[String]>::to_vec);
    let first = (batches.next().unwrap_or_default(), Vec::from_iter(drift.spent_staging));
    let all = std::iter::once(first).chain(batches.map(|files| (files, Vec::new())));
    Ok(all
        .filter(|(files, folders)| files.len() + folders.len() > 0)
        .map(|(files, folders)| Op::Delete { files, folders })
        .collect())
}
