//! One table's way from the manifest that it has to the next one. Nothing here does I/O.

mod columns;
mod direct;
mod erase;
mod plan;
mod refresh;
mod reuse;
mod slices;
mod start;

use std::collections::HashSet;

use datapump_history::{Erase, Night, Restore, Waves, out_of_step};
use datapump_lake::Table;
use datapump_model::{Area, Contents, DataFile, Manifest, Result, Status, TableReport};
use datapump_write::Capacity;
use serde::{Deserialize, Serialize};

pub(crate) use erase::Erasure;
pub use plan::TablePlan;
pub(crate) use slices::{Grid, sample_slices};
pub(crate) use start::{Arrival, Start};

use crate::work::{Op, Outcome};
use direct::DirectCopy;
use refresh::Refresh;

/// The work on one table in one pass.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    /// The next manifest, as far as it is known.
    pub manifest: Manifest,
    /// Its files so far. Each one's `data.path` is where it can be read now.
    contents: Contents,
    /// A digest of the contents that the table has, to tell whether they changed.
    before: String,
    pub report: TableReport,
    /// Still to do, last first.
    stages: Vec<Stage>,
    /// False for a dry run.
    pub commits: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Stage {
    Catalog(Box<Refresh>),
    Direct(Box<DirectCopy>),
    History(Box<Night>),
    Restore(Box<Restore>),
    Erase(Box<Erase>),
    KeepSchema(Area),
}

impl Job {
    /// A job that so far changes nothing. `base` has been published.
    fn after(base: &Table, run: &str) -> Result<Self> {
        let mut contents = base.contents.clone();
        contents.files.iter_mut().for_each(|file| file.data.path = base.manifest.path(file));
        let manifest =
            Manifest { version: base.manifest.version + 1, run: run.to_owned(), ..base.manifest.clone() };
        let report = TableReport {
            snapshot_time: manifest.last_export().map(|last| last.time),
            ..TableReport::new(&manifest.table)
        };
        Ok(Self {
            before: digest(&mut contents)?,
            manifest,
            contents,
            report,
            stages: Vec::new(),
            commits: true,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.stages.is_empty()
    }

    /// Whether it still needs the source's snapshot.
    pub fn is_reading(&self) -> bool {
        matches!(self.stages.last(), Some(Stage::Catalog(refresh)) if refresh.is_reading())
    }

    /// Takes the outcomes of the last wave and gives the next one. No ops means ready to commit.
    pub fn advance(&mut self, mut outcomes: Vec<Outcome>, capacity: Capacity) -> Result<Vec<Op>> {
        while let Some(mut stage) = self.stages.pop() {
            let outcomes = std::mem::take(&mut outcomes);
            let ops = match &mut stage {
                Stage::Catalog(refresh) => refresh.advance(outcomes, capacity, &mut self.report)?,
                Stage::Direct(direct) => direct.advance(outcomes, capacity)?,
                Stage::History(night) => history_wave(night.as_mut(), outcomes, capacity)?,
                Stage::Restore(restore) => history_wave(restore.as_mut(), outcomes, capacity)?,
                Stage::Erase(erase) => history_wave(erase.as_mut(), outcomes, capacity)?,
                Stage::KeepSchema(area) => self.keep_schema(area, outcomes)?,
            };
            if !ops.is_empty() {
                self.stages.push(stage);
                return Ok(ops);
            }
            self.take_result(stage);
        }
        Ok(Vec::new())
    }

    fn take_result(&mut self, stage: Stage) {
        match stage {
            Stage::Catalog(refresh) => {
                let files;
                (files, self.contents.segments) = refresh.finish();
                for later in &mut self.stages {
                    match later {
                        Stage::Direct(direct) => direct.receive(&files),
                        Stage::History(night) => night.receive(files.clone()),
                        _ => {}
                    }
                }
                self.contents.files.extend(files);
            }
            Stage::Direct(direct) => self.contents.files.extend(direct.finish()),
            Stage::History(night) => {
                let (history, files, counts) = night.finish();
                self.manifest.history = Some(history);
                self.contents.files.extend(files);
                (self.report.rows_replaced, self.report.rows_archived) = (counts.replaced, counts.archived);
            }
            Stage::Restore(restore) => {
                let (files, counts) = restore.finish();
                self.contents.files.extend(files);
                self.commits &= counts.restored + counts.replaced > 0;
                // An archived row may have come back beside a live one with its key.
                if let Some(history) =
                    self.manifest.history.as_mut().filter(|_| counts.restored > counts.live)
                {
                    history.rules.clear();
                }
                self.report.rows_replaced = counts.replaced;
                self.report.restore = Some(counts);
            }
            Stage::Erase(erase) => self.take_erased(*erase),
            Stage::KeepSchema(_) => {}
        }
    }

    /// Takes the files of some areas out, for a stage to decide on.
    fn take_files(&mut self, of: impl Fn(&Area) -> bool) -> Vec<DataFile> {
        self.contents.files.extract_if(.., |file| of(&file.area)).collect()
    }

    /// The manifest, its contents unless they are as they were, and the report.
    pub fn finish(mut self) -> Result<(Manifest, Option<Contents>, TableReport)> {
        let changed = digest(&mut self.contents)? != self.before || self.manifest.version == 1;
        let (files, report) = (&self.contents.files, &mut self.report);
        report.rows = self.contents.area(&Area::Catalog).map(|file| file.data.rows).sum();
        let new = || files.iter().filter(|file| file.name.is_none());
        // Copies share their bytes' id, and are written once.
        let mut seen: HashSet<&String> =
            files.iter().filter(|file| file.name.is_some()).map(|file| &file.data.id).collect();
        report.bytes_written =
            new().filter(|file| seen.insert(&file.data.id)).map(|file| file.data.bytes).sum();
        let differs = new().next().is_some() || self.contents.totals() != self.manifest.totals;
        if self.commits && differs && report.status == Status::Unchanged {
            report.status = Status::Written;
        }
        Ok((self.manifest, changed.then_some(self.contents), self.report))
    }
}

fn digest(contents: &mut Contents) -> Result<String> {
    contents.files.sort_by(|a, b| (&a.area, &a.partition, &a.name).cmp(&(&b.area, &b.partition, &b.name)));
    datapump_model::digest(contents)
}

fn history_wave(work: &mut impl Waves, outcomes: Vec<Outcome>, capacity: Capacity) -> Result<Vec<Op>> {
    let outcomes = outcomes.into_iter().map(|outcome| match outcome {
        Outcome::History(outcome) => Ok(outcome),
        _ => Err(out_of_step()),
    });
    Ok(work.advance(outcomes.collect::<Result<_>>()?, capacity)?.into_iter().map(Op::History).collect())
}
