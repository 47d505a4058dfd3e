//! Where row groups end, and what they take in memory when read.

use arrow::datatypes::DataType;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::budget::MB;
use crate::sizes::fixed_bytes;

const MAX_ROWS: usize = 1 << 20;
const STRETCH_BYTES: usize = 4 * MB;
const MAX_SKEW: usize = 4;

/// The rows of the row group being written.
///
/// A reader sizes its batches by a group's average row, so long rows may not hide among many short
/// ones: the group is seen as stretches of equal bytes, and ends when they differ much in rows.
#[derive(Default)]
pub(crate) struct Fill {
    pub rows: usize,
    stretch_rows: usize,
    stretch_bytes: usize,
    /// The fewest and the most rows in a finished stretch.
    extremes: Option<(usize, usize)>,
}

impl Fill {
    pub fn has_room_for(&self, rows: usize) -> bool {
        let is_even =
            |(fewest, most): (usize, usize)| most.max(self.stretch_rows + rows) <= fewest * MAX_SKEW;
        self.rows + rows <= MAX_ROWS && self.extremes.is_none_or(is_even)
    }

    pub fn add(&mut self, rows: usize, bytes: usize) {
        self.rows += rows;
        self.stretch_rows += rows;
        self.stretch_bytes += bytes;
        if self.stretch_bytes >= STRETCH_BYTES {
            let (fewest, most) = self.extremes.unwrap_or((usize::MAX, 0));
            self.extremes = Some((fewest.min(self.stretch_rows), most.max(self.stretch_rows)));
            (self.stretch_rows, self.stretch_bytes) = (0, 0);
        }
    }
}

/// The decoded bytes of a column chunk. A list that is NULL or empty counts as one element.
pub(crate) fn chunk_bytes(chunk: &ColumnChunkMetaData, data_type: &DataType, rows: usize) -> usize {
    let elements = match data_type {
        DataType::List(element) => chunk.num_values() as usize * fixed_bytes(element.data_type()),
        _ => 0,
    };
    rows * fixed_bytes(data_type) + elements + chunk.unencoded_byte_array_data_bytes().unwrap_or(0) as usize
}
