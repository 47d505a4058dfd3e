//! Takes one export into a table's history.

use chrono_tz::Tz;
use datapump_model::config::TableConfig;
use datapump_model::{Area, ColumnId, DataFile, History, IdSet, Result, Shape, SortKey, Timestamp};
use datapump_write::Capacity;
use serde::{Deserialize, Serialize};

use crate::agreement::{Agreement, Doubt};
use crate::compare::{Comparison, Input, Role, Rule};
use crate::evolve::{Evolution, evolve};
use crate::op::{Op, Outcome, Waves};
use crate::settle::{Counts, Settlement};
use crate::{Destination, Pick, Rewriting, Selector};

/// What the configuration and the source say of a table tonight.
#[derive(Debug, Clone)]
pub struct Rules<'a> {
    pub settings: &'a TableConfig,
    pub current: &'a Shape,
    pub sort: &'a [SortKey],
    /// Empty where the table has none.
    pub key: &'a [ColumnId],
    /// A constraint proves it unique and not NULL.
    pub key_is_proven: bool,
    /// The server has not restarted since the last export. One restored from a backup gives column numbers out again.
    pub has_stayed_up: bool,
    /// It comes from a snapshot export, whose types are told by a later catalog.
    pub is_exported: bool,
    pub time: Timestamp,
    pub time_zone: Tz,
}

/// How rows are matched and what becomes of those that are not.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub key_is_proven: bool,
    pub append_only: bool,
    pub keep_deleted_rows: bool,
    pub update_changed_rows: bool,
    pub changed_when: Option<Selector>,
    /// The rules changed, so rows that were settled under the old ones are looked at again.
    pub revisit: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Stage {
    /// Old files take today's names, types and directories.
    Migrating(Rewriting),
    /// A new key is checked against the whole history.
    CheckingKey(Comparison),
    CheckingValues(Box<Agreement>),
    Comparing(Box<Settlement>),
    Applying(Rewriting),
    Done,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Night {
    history: History,
    policy: Policy,
    key_changed: bool,
    doubt: Doubt,
    /// The history files that stay so far. Each one's `data.path` is where it can be read now.
    files: Vec<DataFile>,
    export: String,
    exported: Vec<DataFile>,
    counts: Counts,
    stage: Stage,
}

impl Night {
    /// Refuses what can be refused before the source is read.
    pub fn new(
        export: &str,
        before: Option<&History>,
        files: Vec<DataFile>,
        rules: &Rules<'_>,
    ) -> Result<Self> {
        let Rules { settings, current, time, time_zone, .. } = *rules;
        let key = if settings.append_only { Vec::new() } else { rules.key.to_vec() };
        let key_set: IdSet = key.iter().copied().collect();
        let changed_when =
            settings.changed_when.clone().filter(|_| settings.update_changed_rows).map(|expr| Selector {
                expr,
                time_zone,
                times: before.map(|history| history.as_of).into_iter().chain([time]).collect(),
            });
        let digest = datapump_model::digest(&(
            &key_set,
            settings.update_changed_rows.then_some(&settings.changed_when),
        ))?;
        let old_shape =
            before.filter(|_| files.iter().any(|file| file.data.rows > 0)).map(|history| &history.shape);
        let mut evolution = evolve(old_shape.unwrap_or(current), current, &key, settings, time_zone)?;
        if old_shape.is_none() {
            // These were written for values that this history never had, and must not wait for a later change.
            for column in &mut evolution.shape.columns {
                column.migrated_by = settings.migrate.get(&column.source_name).cloned();
            }
        }
        // A file with no rows only stands for the schema, so it is not converted.
        let same_shape = before.is_some_and(|history| history.shape == evolution.shape);
        let files = files.into_iter().filter(|file| file.data.rows > 0 || same_shape).collect();

        let migrated_key = key.iter().any(|id| evolution.migration.steps.contains_key(id));
        let key_changed =
            before.is_some_and(|history| key_set != history.key.iter().copied().collect() || migrated_key);
        let policy = Policy {
            key_is_proven: rules.key_is_proven,
            append_only: settings.append_only,
            keep_deleted_rows: settings.keep_deleted_rows,
            update_changed_rows: settings.update_changed_rows,
            changed_when,
            revisit: before.is_some_and(|history| history.rules != digest),
        };
        let key_is_primary = !key.is_empty() && settings.key.is_empty();
        let history =
            History { shape: evolution.shape.clone(), key, key_is_primary, rules: digest, as_of: time };
        let doubt = Doubt::new(&evolution, !history.key.is_empty(), rules);
        let (files, migrating) = migrate(files, old_shape.unwrap_or(current), evolution, rules);
        let (export, stage) = (export.to_owned(), Stage::Migrating(migrating));
        Ok(Self {
            history,
            policy,
            key_changed,
            doubt,
            files,
            export,
            exported: Vec::new(),
            counts: Counts::default(),
            stage,
        })
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Gives it the export's files, as `catalog/` will have them. Comes before the first wave.
    /// `is_clamped` tells the source columns that had infinite values, which may now equal finite ones.
    pub fn receive(&mut self, exported: Vec<DataFile>, is_clamped: impl Fn(&str) -> bool) {
        let History { shape, key, .. } = &self.history;
        let mut key = key.iter().filter_map(|id| shape.column(*id));
        self.policy.key_is_proven &= !key.any(|column| is_clamped(&column.source_name));
        self.exported = exported;
    }

    /// The history, all its files, and the rows replaced and archived.
    pub fn finish(self) -> (History, Vec<DataFile>, Counts) {
        (self.history, self.files, self.counts)
    }

    fn key_check(&self) -> Comparison {
        let History { shape, key, .. } = &self.history;
        let checked = self
            .files
            .iter()
            .filter(|file| self.key_changed && !key.is_empty() && file.area == Area::Longterm);
        let inputs = checked.map(|file| Input { file: shape.file_ref(file), role: Role::New, partition: 0 });
        Comparison::new(Rule::Unique, &shape.columns, key, inputs.collect(), None)
    }
}

/// Splits the files into those that can stay and the rewriting of the others.
fn migrate(
    files: Vec<DataFile>,
    old: &Shape,
    evolution: Evolution,
    rules: &Rules<'_>,
) -> (Vec<DataFile>, Rewriting) {
    let Evolution { shape, migration, altered, relayout, only_past, .. } = evolution;
    // Files that lacked these columns get them. A replacement is compared on the columns that it has, and must
    // stay equal to the row that it stands for, so it gets only the key's.
    let filled: IdSet = migration.steps.keys().copied().collect();
    let filled_key = filled.intersection(&rules.key.iter().copied().collect());
    let sort = if relayout { rules.sort.to_vec() } else { Vec::new() };
    let mut rewriting = Rewriting::new(&shape, rules.key.first().copied()).migrating(migration, sort);
    let mut kept = Vec::new();
    for file in files {
        let source = old.file_ref(&file);
        let mut columns = source.columns();
        let moves = relayout && file.area == Area::Longterm;
        let is_past = file.archived || matches!(file.area, Area::Overrides(_));
        if (only_past && !is_past) || (!moves && !columns.overlaps(&altered)) {
            kept.push(file);
            continue;
        }
        columns.add(if matches!(file.area, Area::Replacements(_)) { &filled_key } else { &filled });
        let to = Destination { archived: file.archived, ..Destination::new(file.area, columns) };
        rewriting.add(Pick::all(source), to, (!moves).then_some(&file.partition));
    }
    (kept, rewriting)
}

impl Waves for Night {
    fn next_stage(&mut self, outcomes: Vec<Outcome>, capacity: Capacity) -> Result<Option<Vec<Op>>> {
        let ops = match &mut self.stage {
            Stage::Migrating(rewriting) | Stage::Applying(rewriting) => {
                rewriting.advance(outcomes, capacity)?
            }
            Stage::CheckingKey(comparison) => comparison.advance(outcomes, capacity)?,
            Stage::CheckingValues(agreement) => agreement.advance(outcomes, capacity)?,
            Stage::Comparing(settlement) => settlement.comparison.advance(outcomes, capacity)?,
            Stage::Done => return Ok(None),
        };
        if !ops.is_empty() {
            return Ok(Some(ops));
        }
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Migrating(mut rewriting) => {
                self.files.extend(rewriting.take_files());
                Stage::CheckingKey(self.key_check())
            }
            Stage::CheckingKey(_) => {
                let agreement =
                    Agreement::new(self.doubt.clone(), &self.history, &self.files, &self.exported);
                Stage::CheckingValues(Box::new(agreement))
            }
            Stage::CheckingValues(_) => {
                let exported = std::mem::take(&mut self.exported);
                Stage::Comparing(Box::new(Settlement::new(
                    &self.history,
                    &self.policy,
                    &mut self.files,
                    exported,
                )))
            }
            Stage::Comparing(settlement) => {
                let (rewriting, counts) =
                    settlement.apply(&self.export, &self.history, &self.policy, &mut self.files)?;
                self.counts = counts;
                Stage::Applying(rewriting)
            }
            Stage::Applying(mut rewriting) => {
                self.files.extend(rewriting.take_files());
                Stage::Done
            }
            Stage::Done => Stage::Done,
        };
        Ok(Some(Vec::new()))
    }
}
