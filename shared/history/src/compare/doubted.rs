//! How an agreement looks at the columns that it is about.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::{not, or};
use datapump_model::{Column, IdSet, Result};

use crate::blank::blanks;

/// The batch with one spelling for each number that is held as text, and the rows that are not blank.
pub(super) fn view(
    batch: &RecordBatch,
    columns: &[Column],
    doubtful: &IdSet,
) -> Result<(RecordBatch, BooleanArray)> {
    let (mut arrays, mut telling) =
        (batch.columns().to_vec(), BooleanArray::from(vec![false; batch.num_rows()]));
    for (column, values) in columns.iter().zip(&mut arrays).filter(|(column, _)| doubtful.contains(column.id))
    {
        telling = or(&telling, &not(&blanks(values)?)?)?;
        if let Some(texts) = values.as_string_opt::<i32>().filter(|_| column.source_type == "numeric") {
            *values = Arc::new(texts.iter().map(|text| text.map(one_spelling)).collect::<StringArray>());
        }
    }
    Ok((RecordBatch::try_new(batch.schema(), arrays)?, telling))
}

fn one_spelling(number: &str) -> String {
    datapump_sql::number_key(number)
        .map_or_else(|| number.to_owned(), |key| key.into_iter().map(char::from).collect())
}
