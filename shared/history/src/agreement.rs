//! Tests a change of columns on the rows that PostgreSQL still has. If their converted values are
//! mostly not PostgreSQL's, the archived rows would be wrong too, and those have no other copy.

use datapump_model::names::quote;
use datapump_model::{Area, Column, ColumnId, DataFile, Error, History, IdSet, Result};
use datapump_write::Capacity;
use serde::{Deserialize, Serialize};

use crate::Rules;
use crate::compare::{Comparison, Input, Mark, Role, Rule};
use crate::evolve::Evolution;
use crate::op::{Op, Outcome, Waves};

/// So few rows may all have been updated. Where `migrate` names a column, one row counts.
const FEWEST_TELLING_ROWS: u64 = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Doubt {
    columns: IdSet,
    has_migrate: bool,
    /// What to say of it, after the counts.
    names: String,
    cure: String,
}

impl Doubt {
    pub fn new(evolution: &Evolution, has_key: bool, rules: &Rules<'_>) -> Self {
        let (settings, mut doubtful) = (rules.settings, evolution.doubtful.clone());
        if !rules.has_stayed_up {
            doubtful.add(&evolution.renamed);
        }
        let mut columns = evolution.shape.select(&doubtful);
        columns.retain(|column| !settings.accept_differences.contains(&column.source_name));
        let names: Vec<_> = columns.iter().map(|column| &column.source_name).collect();
        let has_migrate = names.iter().any(|name| settings.migrate.contains_key(*name));
        let is_renamed = columns.iter().any(|column| evolution.renamed.contains(column.id));
        let accept = format!(
            "If those rows were only updated, set accept_differences = {names:?} for one run{}",
            if has_key { "" } else { ". With no key, history then has both versions" }
        );
        let cures = [
            (
                rules.is_exported,
                "If this export is older than the change, read it with `run --export` and the earlier type in `types`",
            ),
            (
                has_migrate,
                "If migrate is wrong, correct or remove it. One that was used before must be written anew",
            ),
            (!has_migrate, "If the unit or form changed, convert the old values with migrate"),
            (is_renamed, "If it is another column than before, have it in exclude_columns for one run"),
            (true, &accept),
        ];
        Self {
            columns: columns.iter().map(|column| column.id).collect(),
            has_migrate,
            names: names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "),
            cure: cures
                .iter()
                .filter_map(|(applies, cure)| applies.then_some(*cure))
                .collect::<Vec<_>>()
                .join(". "),
        }
    }

    fn check(&self, equal: u64, differing: u64) -> Result<()> {
        if differing <= equal || (differing < FEWEST_TELLING_ROWS && !self.has_migrate) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "after the change to {}, {differing} of the {} rows that were compared would not have PostgreSQL's \
             values, so the archived rows may be wrong too",
            self.names,
            differing + equal,
        ))
        .advise(&self.cure))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Agreement {
    doubt: Doubt,
    comparison: Comparison,
    /// The live files come first among the inputs.
    live_files: usize,
    pairing: Pairing,
}

/// How a live row is known to be one of the export's.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Pairing {
    Key,
    /// There is no key to trust. At most so many pairs exist, and the other columns can tell how many do.
    Unknown {
        at_most: u64,
        by_other_columns: Option<Box<Comparison>>,
    },
    /// That second comparison is under way, and these are the counts of the first.
    OtherColumns {
        equal: u64,
        blank: u64,
    },
}

impl Agreement {
    /// `files` are already converted.
    pub fn new(doubt: Doubt, history: &History, files: &[DataFile], exported: &[DataFile]) -> Self {
        let History { shape, key, .. } = history;
        let input = |file, role| Input { file: shape.file_ref(file), role, partition: 0 };
        let live = files.iter().filter(|file| file.area == Area::Longterm && !file.archived);
        let live = live.filter(|_| !doubt.columns.is_empty()).map(|file| input(file, Role::Live));
        let mut inputs: Vec<_> = live.filter(|input| input.file.columns().overlaps(&doubt.columns)).collect();
        let live_files = inputs.len();
        inputs.extend(exported.iter().filter(|_| live_files > 0).map(|file| input(file, Role::New)));

        let compare = |wanted: &dyn Fn(ColumnId) -> bool, key: &[ColumnId]| {
            let mut columns = shape.columns.clone();
            columns.retain(|column: &Column| !column.retired && wanted(column.id));
            let comparison = Comparison::new(Rule::Agreement, &columns, key, inputs.clone(), None);
            (comparison.doubting(doubt.columns.clone()), columns.len())
        };
        let is_doubted = |id: ColumnId| doubt.columns.contains(id);
        let is_compared = |id| key.is_empty() || key.contains(&id) || is_doubted(id);
        let (key, pairing) = if key.is_empty() || key.iter().copied().any(is_doubted) {
            let rows =
                |role| inputs.iter().filter(|it| it.role == role).map(|it| it.file.data.rows).sum::<u64>();
            let (others, count) = compare(&|id| !is_doubted(id), &[]);
            let at_most = rows(Role::Live).min(rows(Role::New));
            (&[][..], Pairing::Unknown { at_most, by_other_columns: (count > 0).then(|| Box::new(others)) })
        } else {
            (&key[..], Pairing::Key)
        };
        Self { comparison: compare(&is_compared, key).0, doubt, live_files, pairing }
    }

    fn marked(&self, mark: Mark) -> u64 {
        (0..self.live_files).map(|file| self.comparison.marks(file).tally.of(&[mark])).sum()
    }
}

impl Waves for Agreement {
    fn next_stage(&mut self, outcomes: Vec<Outcome>, capacity: Capacity) -> Result<Option<Vec<Op>>> {
        if let Some(ops) = self.comparison.next_stage(outcomes, capacity)? {
            return Ok(Some(ops));
        }
        let [equal, blank, differing] =
            [Mark::Renewed, Mark::Skipped, Mark::Replaced].map(|mark| self.marked(mark));
        match std::mem::replace(&mut self.pairing, Pairing::Key) {
            Pairing::Key => self.doubt.check(equal, differing)?,
            Pairing::Unknown { at_most, by_other_columns } => {
                if let Err(error) = self.doubt.check(equal, at_most.saturating_sub(equal + blank)) {
                    self.comparison = *by_other_columns.ok_or(error)?;
                    self.pairing = Pairing::OtherColumns { equal, blank };
                    return Ok(Some(Vec::new()));
                }
            }
            Pairing::OtherColumns { equal: first, blank: first_blank } => {
                self.doubt.check(first, (equal + blank).saturating_sub(first + first_blank))?
            }
        }
        Ok(None)
    }
}
