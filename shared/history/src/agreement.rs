//! Tests a change of columns on the rows that PostgreSQL still has. If their converted values are
//! mostly not PostgreSQL's, the archived rows would be wrong too, and those have no other copy.

use datapump_model::config::TableConfig;
use datapump_model::names::quote;
use datapump_model::{Area, ColumnId, DataFile, Error, History, IdSet, Result};
use serde::{Deserialize, Serialize};

use crate::compare::{Comparison, Input, Mark, Role, Rule};

/// So few rows may all have been updated. Where `migrate` names a column, one row counts.
const FEWEST_TELLING_ROWS: u64 = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Doubt {
    columns: IdSet,
    has_migrate: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Agreement {
    pub comparison: Comparison,
    doubt: Doubt,
    /// The live files come first among the comparison's inputs.
    live_files: usize,
    /// Without a key to pair rows by: how many pairs there would be at most.
    possible_pairs: Option<u64>,
}

impl Doubt {
    pub fn new(history: &History, doubtful: &IdSet, settings: &TableConfig) -> Self {
        let mut columns = history.shape.select(doubtful);
        columns.retain(|column| !settings.accept_differences.contains(&column.source_name));
        Self {
            columns: columns.iter().map(|column| column.id).collect(),
            has_migrate: columns.iter().any(|column| settings.migrate.contains_key(&column.source_name)),
        }
    }
}

impl Agreement {
    /// `files` are already converted.
    pub fn new(doubt: Doubt, history: &History, files: &[DataFile], exported: &[DataFile]) -> Self {
        let History { shape, key, .. } = history;
        let input = |file, role| Input { file: shape.file_ref(file), role, partition: 0 };
        let live = files.iter().filter(|file| file.area == Area::Longterm && !file.archived);
        let mut inputs: Vec<_> = live.map(|file| input(file, Role::Live)).collect();
        inputs.retain(|input| input.file.columns().overlaps(&doubt.columns));
        let live_files = inputs.len();
        inputs.extend(exported.iter().filter(|_| live_files > 0).map(|file| input(file, Role::New)));

        let mut columns = shape.columns.clone();
        let tells = |id: ColumnId| key.is_empty() || key.contains(&id) || doubt.columns.contains(id);
        columns.retain(|column| !column.retired && tells(column.id));
        let key = if key.iter().any(|id| doubt.columns.contains(*id)) { &[][..] } else { key };
        let rows = |role| inputs.iter().filter(|it| it.role == role).map(|it| it.file.data.rows).sum::<u64>();
        let possible_pairs = key.is_empty().then(|| rows(Role::Live).min(rows(Role::New)));
        let rule = Rule::Night { update_changed_rows: false };
        Self {
            comparison: Comparison::new(rule, &columns, key, inputs, None),
            doubt,
            live_files,
            possible_pairs,
        }
    }

    pub fn check(&self, history: &History) -> Result<()> {
        let marked =
            |mark| (0..self.live_files).map(|file| self.comparison.marks(file).tally.of(&[mark])).sum();
        let equal: u64 = marked(Mark::Renewed);
        let differing =
            self.possible_pairs.map_or_else(|| marked(Mark::Replaced), |pairs| pairs.saturating_sub(equal));
        if differing <= equal || (differing < FEWEST_TELLING_ROWS && !self.doubt.has_migrate) {
            return Ok(());
        }
        let columns = history.shape.select(&self.doubt.columns).into_iter();
        let names: Vec<_> = columns.map(|column| column.source_name).collect();
        let cure = match self.doubt.has_migrate {
            true => "Correct migrate, or remove it. An expression that was used before must be written anew",
            false => {
                "If the unit or form changed, convert the old values with migrate. If it is another column \
                      than before, have it in exclude_columns for one run"
            }
        };
        Err(Error::failed(format!(
            "after the change to {}, {differing} of the {} rows that history shares with PostgreSQL would not have \
             PostgreSQL's values, so its archived rows may be wrong too. {cure}. If those rows were only updated, \
             set accept_differences = {names:?} for one run",
            names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "),
            differing + equal,
        )))
    }
}
