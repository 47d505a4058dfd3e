//! Brings `catalog/` up to the source: probe, scan, build.

use std::collections::{BTreeMap, HashMap, HashSet};

use datapump_model::{
    Area, DataFile, Error, Fingerprint, Horizon, IdSet, MAX_PARTITIONS, Partition, Result, SegmentRecord,
    SliceId, TableReport,
};
use datapump_write::{Assembly, Capacity, Part, Routed};
use serde::{Deserialize, Serialize};

use super::slices::{Grid, split_files};
use super::{TablePlan, out_of_step};
use crate::work::{Op, Outcome, Scan, Scanned};

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Stage {
    Start,
    Probing,
    Scanning,
    Building(Assembly),
    WritingEmpty,
    Done,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Refresh {
    plan: TablePlan,
    grid: Grid,
    since: Option<Horizon>,
    /// How many scans it deserves, by its share of all that is being read.
    workers: usize,
    /// Files that stay. At first, all that were written with today's columns and settings.
    files: Vec<DataFile>,
    /// Files whose rows are being read again. They stay if those turn out to be the same.
    doubtful: Vec<DataFile>,
    /// The ids of files that are missing or damaged.
    lost: HashSet<String>,
    /// The slices shown to be as they were.
    clean: IdSet,
    /// How many files each partition had.
    before: Vec<(Partition, usize)>,
    stage: Stage,
}

/// What `catalog/` has before the run.
pub(super) struct Published {
    pub files: Vec<DataFile>,
    /// They were written with today's columns and settings.
    pub comparable: bool,
    pub lost: HashSet<String>,
    /// Where the last snapshot stood, if changes since then can be told.
    pub since: Option<Horizon>,
}

impl Refresh {
    pub fn new(plan: TablePlan, grid: Grid, published: Published, workers: usize) -> Self {
        let Published { mut files, comparable, lost, since } = published;
        let before =
            count_files(&files).into_iter().map(|(partition, count)| (partition.clone(), count)).collect();
        files.retain(|_| comparable);
        let (doubtful, clean) = Default::default();
        Self { plan, grid, since, workers, files, doubtful, lost, clean, before, stage: Stage::Start }
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.stage, Stage::Start | Stage::Probing | Stage::Scanning)
    }

    pub fn advance(
        &mut self,
        mut outcomes: Vec<Outcome>,
        capacity: Capacity,
        report: &mut TableReport,
    ) -> Result<Vec<Op>> {
        let reading = Capacity { workers: self.workers, ..capacity };
        loop {
            let outcomes = std::mem::take(&mut outcomes);
            let ops;
            (self.stage, ops) = match std::mem::replace(&mut self.stage, Stage::Done) {
                Stage::Start => (Stage::Probing, self.probes(reading)),
                Stage::Probing => (Stage::Scanning, self.scans(outcomes, reading)?),
                Stage::Scanning => {
                    let routed = self.take_scans(outcomes, report)?;
                    let (assembly, builds) = self.batches(routed, capacity)?;
                    report.batches = builds.len() as u64;
                    (Stage::Building(assembly), builds)
                }
                Stage::Building(assembly) => (Stage::WritingEmpty, self.take_builds(assembly, outcomes)?),
                Stage::WritingEmpty => {
                    for outcome in outcomes {
                        let Outcome::Empty(data) = outcome else { return Err(out_of_step()) };
                        self.files.push(DataFile::staged(Area::Catalog, Partition::default(), data));
                    }
                    self.check_and_count(report)?;
                    (Stage::Done, Vec::new())
                }
                Stage::Done => return Ok(Vec::new()),
            };
            if !ops.is_empty() {
                return Ok(ops);
            }
        }
    }

    pub fn finish(mut self) -> (Vec<DataFile>, BTreeMap<u32, SegmentRecord>) {
        self.grid.records.retain(|_, record| !record.version.is_empty());
        (self.files, self.grid.records)
    }

    fn probes(&self, capacity: Capacity) -> Vec<Op> {
        let Some(since) = &self.since else { return Vec::new() };
        let probe = |slices| {
            let (read, bytes) = self.grid.read(slices);
            Op::Probe { read, since: since.clone(), bytes: bytes.unwrap_or(0) }
        };
        capacity
            .spread(self.grid.slices(&self.grid.recorded), |(_, bytes)| bytes.unwrap_or(0))
            .into_iter()
            .map(probe)
            .collect()
    }

    /// Reads the slices that changed, and the others that their files need.
    fn scans(&mut self, probes: Vec<Outcome>, capacity: Capacity) -> Result<Vec<Op>> {
        let mut clean = Vec::new();
        for outcome in probes {
            let Outcome::Probed(counts) = outcome else { return Err(out_of_step()) };
            let same = counts
                .into_iter()
                .filter(|(id, rows)| self.grid.record(*id).is_some_and(|record| record.rows == *rows));
            clean.extend(same.map(|(id, _)| id));
        }
        self.clean = clean.into_iter().collect();
        let files = std::mem::take(&mut self.files);
        (self.files, self.doubtful) =
            split_files(files, &self.clean, |file| self.lost.contains(&file.data.id));

        let mut wanted =
            self.doubtful.iter().map(|file| &file.slices).sum::<IdSet>().intersection(&self.clean);
        wanted.add(&self.grid.all().without(&self.clean));
        for id in wanted.iter() {
            self.grid.record(SliceId(id)).map(std::mem::take);
        }
        let shares = capacity.spread(self.grid.slices(&wanted), |(_, bytes)| bytes.unwrap_or(0));
        let (alone, all) = (shares.len() == 1, self.grid.all().len().max(1));
        let scan = |slices| {
            let (read, bytes) = self.grid.read(slices);
            let ids: IdSet = read.slices.iter().map(|slice| slice.id).collect();
            let mut settled = BTreeMap::<Partition, IdSet>::new();
            for file in self.files.iter().filter(|file| file.slices.overlaps(&ids)) {
                settled.entry(file.partition.clone()).or_default().add(&file.slices);
            }
            let (layout, spec, sort) =
                (self.plan.shape.layout.clone(), self.plan.file_spec(), self.plan.sort.clone());
            let (settled, estimated_rows) =
                (settled.into_iter().collect(), read.table.estimated_rows * ids.len() / all);
            Op::Scan(Scan { read, layout, spec, sort, settled, alone, bytes, estimated_rows })
        };
        Ok(shares.into_iter().map(scan).collect())
    }

    fn take_scans(&mut self, outcomes: Vec<Outcome>, report: &mut TableReport) -> Result<Vec<Routed>> {
        let mut all = Vec::new();
        for outcome in outcomes {
            let Outcome::Scanned(Scanned { routed, slices, source_bytes }) = outcome else {
                return Err(out_of_step());
            };
            report.bytes_read += source_bytes;
            for (id, record) in slices {
                report.rows_read += record.rows;
                *self.grid.record(id).ok_or_else(out_of_step)? = record;
            }
            all.push(routed);
        }
        Ok(all)
    }

    fn batches(&mut self, mut routed: Vec<Routed>, capacity: Capacity) -> Result<(Assembly, Vec<Op>)> {
        self.keep_same_files(&mut routed);
        self.keep_same_partitions(&mut routed);
        let touched: HashSet<&Partition> =
            routed.iter().flat_map(|routed| &routed.parts).map(|part| &part.partition).collect();
        let neighbours = self.files.extract_if(.., |file| touched.contains(&file.partition)).collect();
        if touched.len() + count_files(&self.files).len() > MAX_PARTITIONS {
            return Err(Error::failed(format!(
                "partition_by gives more than {MAX_PARTITIONS} partitions. Use a coarser expression, such as the month"
            )));
        }
        let (assembly, builds) = Assembly::plan(
            Area::Catalog,
            routed,
            neighbours,
            &self.plan.file_spec(),
            &self.plan.sort,
            capacity,
        );
        Ok((assembly, builds.into_iter().map(Op::Build).collect()))
    }

    /// A piece with exactly the rows of a published file is that file.
    fn keep_same_files(&mut self, routed: &mut [Routed]) {
        let own = |file: &DataFile| {
            file.fingerprint
                .filter(|print| print.rows == file.data.rows && !self.lost.contains(&file.data.id))
        };
        let mut by_rows = HashMap::new();
        for file in std::mem::take(&mut self.doubtful) {
            match own(&file).filter(|_| self.plan.sort.is_empty()) {
                Some(print) => self.doubtful.extend(by_rows.insert((file.partition.clone(), print), file)),
                None => self.doubtful.push(file),
            }
        }
        for routed in routed {
            routed.parts.retain(|part| {
                // A build takes all of a partition's rows from the runs that it is given, so only files can be dropped.
                let same = part
                    .file
                    .as_ref()
                    .and_then(|_| by_rows.remove(&(part.partition.clone(), part.fingerprint)));
                same.map(|file| self.files.push(DataFile { slices: part.slices.clone(), ..file })).is_none()
            });
        }
        self.doubtful.extend(by_rows.into_values());
    }

    /// So are all the pieces of a partition, if they add up to its doubtful files.
    fn keep_same_partitions(&mut self, routed: &mut [Routed]) {
        let mut parts = HashMap::<&Partition, Vec<&Part>>::new();
        routed
            .iter()
            .flat_map(|routed| &routed.parts)
            .for_each(|part| parts.entry(&part.partition).or_default().push(part));
        let mut doubtful = BTreeMap::<Partition, Vec<DataFile>>::new();
        self.doubtful
            .drain(..)
            .for_each(|file| doubtful.entry(file.partition.clone()).or_default().push(file));

        let mut same = HashSet::new();
        for (partition, files) in doubtful {
            let parts = parts.remove(&partition).unwrap_or_default();
            let was: Option<Fingerprint> = files
                .iter()
                .map(|file| file.fingerprint.filter(|_| !self.lost.contains(&file.data.id)))
                .sum();
            let is_empty_table = |file: &DataFile| file.data.rows == 0 && !self.lost.contains(&file.data.id);
            if was == Some(parts.iter().map(|part| part.fingerprint).sum()) {
                // The rows are the same, but may have moved to other pages.
                let slices: IdSet = parts.iter().map(|part| &part.slices).sum();
                self.files.extend(files.into_iter().map(|file| DataFile { slices: slices.clone(), ..file }));
                same.insert(partition);
            } else if parts.is_empty() {
                self.files.extend(files.into_iter().filter(is_empty_table));
            }
        }
        routed.iter_mut().for_each(|routed| routed.parts.retain(|part| !same.contains(&part.partition)));
    }

    fn take_builds(&mut self, assembly: Assembly, outcomes: Vec<Outcome>) -> Result<Vec<Op>> {
        let built = outcomes.into_iter().map(|outcome| match outcome {
            Outcome::Built(files) => Ok(files),
            _ => Err(out_of_step()),
        });
        self.files.extend(assembly.finish(built.collect::<Result<_>>()?)?);
        let needs_schema = self.files.is_empty() && !self.plan.shape.layout.is_partitioned();
        Ok(needs_schema.then(|| Op::WriteEmpty(self.plan.file_spec())).into_iter().collect())
    }

    fn check_and_count(&self, report: &mut TableReport) -> Result<()> {
        let records = || self.grid.records.values().flat_map(|record| &record.slices);
        let (read, written): (u64, u64) =
            (records().map(|slice| slice.rows).sum(), self.files.iter().map(|file| file.data.rows).sum());
        if read != written {
            return Err(Error::failed(format!(
                "the source has {read} rows but the files would have {written}. Run with --full"
            )));
        }
        for (column, count) in records().flat_map(|slice| &slice.infinite) {
            *report.infinite_values.entry(column.clone()).or_default() += count;
        }
        let (now, mut before) =
            (count_files(&self.files), self.before.iter().cloned().collect::<HashMap<_, _>>());
        let new: HashSet<&Partition> =
            self.files.iter().filter(|file| file.name.is_none()).map(|file| &file.partition).collect();
        for (partition, files) in now {
            let same = before.remove(partition) == Some(files) && !new.contains(partition);
            *if same { &mut report.partitions_unchanged } else { &mut report.partitions_written } += 1;
        }
        report.partitions_removed = before.len() as u64;
        report.batches = report.batches.max(u64::from(!new.is_empty()));
        Ok(())
    }
}

fn count_files(files: &[DataFile]) -> HashMap<&Partition, usize> {
    let mut counts = HashMap::new();
    files.iter().for_each(|file| *counts.entry(&file.partition).or_default() += 1);
    counts
}
