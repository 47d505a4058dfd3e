mod conditions;
mod conversions;
mod partitions;
mod queries;
mod times;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::util::display::array_value_to_string;
use chrono_tz::Tz;
use datapump_model::{Column, ColumnType, Timestamp, arrow_schema};

const SAO_PAULO: Tz = Tz::America__Sao_Paulo;

fn now() -> Timestamp {
    "2025-03-01T01:30:00Z".parse().unwrap()
}

/// Values of a lake type from their text, where `NULL` is NULL.
fn array(data_type: &str, values: &[&str]) -> ArrayRef {
    let texts: StringArray = values.iter().map(|text| (*text != "NULL").then_some(text)).collect();
    let data_type = data_type.parse::<ColumnType>().unwrap().arrow();
    cast_with_options(&texts, &data_type, &CastOptions { safe: false, ..CastOptions::default() }).unwrap()
}

/// Columns with ids from 1, each given as its name, type and values.
fn table(data: &[(&str, &str, &[&str])]) -> (Vec<Column>, RecordBatch) {
    let columns: Vec<_> = (1..)
        .zip(data)
        .map(|(id, (name, data_type, _))| Column::new(id, name, data_type.parse().unwrap()))
        .collect();
    let arrays = data.iter().map(|(_, data_type, values)| array(data_type, values)).collect();
    let batch = RecordBatch::try_new(arrow_schema(&columns), arrays).unwrap();
    (columns, batch)
}

fn texts(values: &Arc<dyn Array>) -> Vec<String> {
    let text =
        |row| if values.is_null(row) { "NULL".into() } else { array_value_to_string(values, row).unwrap() };
    (0..values.len()).map(text).collect()
}

#[test]
fn everything_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent(_: impl Send) {}
    shared::<(crate::Partitioner, crate::Predicate, crate::Conversion, crate::Scanned)>();
    let _ = |tables, store| sent(crate::query("", tables, store, 0));
    let _ = |schema, batches| sent(crate::print(schema, batches, crate::Format::Csv, &mut Vec::new()));
}
