//! The size of rows in memory. It depends on the values alone, not on how batches were cut.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;

/// Keeps the arrays that encoders widen values into within the processor's cache.
pub(crate) const MAX_BATCH_ROWS: usize = 16_384;

/// The bytes that these rows take as Arrow arrays.
pub fn decoded_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| range_bytes(array, 0..batch.num_rows())).sum()
}

/// [`decoded_bytes`] of each row.
pub(crate) fn row_sizes(batch: &RecordBatch) -> Vec<u32> {
    let fixed: usize = batch.columns().iter().map(|array| fixed_bytes(array.data_type())).sum();
    let mut sizes = vec![fixed as u32; batch.num_rows()];
    for array in batch.columns() {
        if let Some((offsets, _)) = byte_values(array) {
            for (size, (start, end)) in sizes.iter_mut().zip(offsets.iter().zip(&offsets[1..])) {
                *size = size.saturating_add((end - start).cast_unsigned());
            }
        } else if array.data_type().is_nested() {
            for (row, size) in sizes.iter_mut().enumerate() {
                *size = size.saturating_add(variable_bytes(array, row..row + 1) as u32);
            }
        }
    }
    sizes
}

/// Cuts a batch, without copying, into pieces of at most `max_bytes` or of one row.
pub(crate) fn pieces(batch: &RecordBatch, max_bytes: usize) -> Vec<RecordBatch> {
    let (rows, bytes) = (batch.num_rows(), decoded_bytes(batch));
    match rows {
        0 => Vec::new(),
        1 => vec![batch.clone()],
        2..=MAX_BATCH_ROWS if bytes <= max_bytes => vec![batch.clone()],
        _ => [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)]
            .iter()
            .flat_map(|half| pieces(half, max_bytes))
            .collect(),
    }
}

/// What a value of this type takes, apart from its text or elements.
pub(crate) fn fixed_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::Boolean => 1,
        DataType::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap_or(size_of::<i32>()),
    }
}

/// The offsets and the bytes of a string or binary array.
pub(crate) fn byte_values(array: &dyn Array) -> Option<(&[i32], &[u8])> {
    let text = array.as_string_opt::<i32>().map(|text| (text.value_offsets(), text.value_data()));
    text.or_else(|| array.as_binary_opt::<i32>().map(|binary| (binary.value_offsets(), binary.value_data())))
}

fn range_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    rows.len() * fixed_bytes(array.data_type()) + variable_bytes(array, rows)
}

fn variable_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match array.as_list_opt::<i32>() {
        Some(list) => range_bytes(list.values(), span(list.value_offsets())),
        None => byte_values(array).map_or(0, |(offsets, _)| span(offsets).len()),
    }
}
