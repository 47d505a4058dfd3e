//! What `plan`, `init` and the console advise.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use datapump_model::config::{PartitionBy, TableConfig};
use datapump_model::names::{DistinctNames, quote};
use datapump_model::{ByteSize, Column, ColumnType, MAX_PARTITIONS};
use datapump_source::SourceTable;
use datapump_write::Capacity;
use serde::Serialize;

use super::{Preview, Sample};
use crate::TablePlan;

/// A table with this many rows is worth partitioning.
const LARGE_ROWS: u64 = 100_000;

/// Athena spends longer opening a smaller file than reading it.
const SMALL_DIRECTORY_BYTES: u64 = 32 << 20;

/// Settings that the table does not have and probably wants.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Suggestion {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition_by: Vec<PartitionBy>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, ColumnType>,
}

pub(super) fn wants_sample(table: &SourceTable, plan: &TablePlan) -> bool {
    plan.shape.layout.is_partitioned()
        || !plan.sort.is_empty()
        || table.estimated_rows >= LARGE_ROWS / 2
        || plan.shape.columns.iter().any(is_numeric_text)
}

fn is_numeric_text(column: &Column) -> bool {
    column.source_type == "numeric" && column.data_type == ColumnType::String
}

impl Suggestion {
    pub(super) fn new(rows: u64, settings: &TableConfig, plan: &TablePlan, sample: &Sample) -> Self {
        let columns = &plan.shape.columns;
        let undecided = columns
            .iter()
            .enumerate()
            .filter(|(_, c)| is_numeric_text(c) && !settings.types.contains_key(&c.source_name));
        let types = undecided
            .filter_map(|(at, column)| Some((column.source_name.clone(), decimal_for(sample, at)?)))
            .collect();
        let date =
            best_date(columns, sample).filter(|_| rows >= LARGE_ROWS && settings.partition_by.is_empty());
        Self { partition_by: date.map(|date| Self::by_month(date, columns)).unwrap_or_default(), types }
    }

    /// Year and month of a date column, under names that no column has.
    pub fn by_month(date: &Column, columns: &[Column]) -> Vec<PartitionBy> {
        let mut names = DistinctNames::default();
        columns
            .iter()
            .flat_map(|column| [&column.name, &column.source_name])
            .for_each(|name| _ = names.reserve(name));
        let level = |unit| PartitionBy {
            name: names.take(unit),
            expr: format!("{unit}({})", quote(&date.source_name)),
        };
        ["year", "month"].map(level).to_vec()
    }

    pub fn is_empty(&self) -> bool {
        self.partition_by.is_empty() && self.types.is_empty()
    }
}

/// The date that says when a row came to be: it is rarely NULL, and does not move the row later.
fn best_date<'a>(columns: &'a [Column], sample: &Sample) -> Option<&'a Column> {
    let is_date = |column: &Column| {
        matches!(column.data_type, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz)
    };
    let rank = |(at, column): &(usize, &Column)| {
        let nulls: usize = sample.batches.iter().map(|batch| batch.column(*at).null_count()).sum();
        let named =
            |words: &[&str]| words.iter().any(|word| column.source_name.to_lowercase().contains(word));
        let moves = named(&[
            "updat", "modif", "chang", "delet", "last", "expir", "birth", "atualiz", "alter", "nasc",
        ]);
        (nulls as u64 * 10 > sample.rows(), moves, !named(&["creat", "cria", "insert"]))
    };
    columns
        .iter()
        .enumerate()
        .filter(|(_, column)| is_date(column))
        .min_by_key(rank)
        .map(|(_, column)| column)
}

/// A decimal that holds every sampled value with room to grow.
fn decimal_for(sample: &Sample, position: usize) -> Option<ColumnType> {
    let mut most = None;
    for batch in &sample.batches {
        for value in batch.column(position).as_string_opt::<i32>()?.iter().flatten() {
            let (whole, fraction) =
                value.trim_start_matches('-').split_once('.').unwrap_or((value.trim_start_matches('-'), ""));
            whole.bytes().all(|digit| digit.is_ascii_digit()).then_some(())?;
            let (before, after) = most.unwrap_or((0, 0));
            most = Some((whole.len().max(before), fraction.len().max(after)));
        }
    }
    let (before, after) = most?;
    let precision = [18, ColumnType::MAX_PRECISION]
        .into_iter()
        .find(|precision| before + 3 + after <= usize::from(*precision))?;
    Some(ColumnType::Decimal { precision, scale: u8::try_from(after).ok()? })
}

pub(super) fn advise(
    preview: &Preview,
    settings: &TableConfig,
    plan: &TablePlan,
    decoded: u64,
    capacity: Capacity,
) -> Vec<String> {
    let mut advice = datapump_sql::advice(&plan.shape.layout);
    let (directories, each) = (preview.directories, ByteSize(decoded / preview.directories.max(1)));
    if directories > MAX_PARTITIONS as u64 {
        advice.push(format!("About {directories} directories: a run refuses more than {MAX_PARTITIONS}. Use a coarser expression."));
    } else if directories >= 1000 && each.0 < SMALL_DIRECTORY_BYTES {
        advice.push(format!(
            "About {directories} directories of {each} each before compression. Athena is slow on so many small files: \
             partition more coarsely, such as by month instead of day."
        ));
    }
    if !plan.sort.is_empty() {
        advice.push(if each.0 < SMALL_DIRECTORY_BYTES {
            format!("The sort will hardly pay: at {each} a directory is one row group, which Athena reads whole.")
        } else if each.0 > capacity.budget.gather_bytes() as u64 {
            format!("The sort does not fit in memory: each directory of {each} is written to staging and read back twice.")
        } else {
            "The sort costs one more pass over the rows, through staging.".to_owned()
        });
    }
    if let [year, month] = &preview.suggestion.partition_by[..] {
        advice.push(format!(
            "Worth partitioning, so that Athena reads less: by {} and {}.",
            year.expr, month.expr
        ));
    }
    for (column, decimal) in &preview.suggestion.types {
        advice.push(format!("{column:?} is a numeric of no fixed scale, held as text. The sample fits types = {{ {column:?} = \"{decimal}\" }}."));
    }
    if settings.keep_history && plan.key.is_empty() && !settings.append_only {
        advice.push(
            "History has no key here, so an update cannot be told from a purge. Set key, or append_only."
                .to_owned(),
        );
    }
    advice
}
