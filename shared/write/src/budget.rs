//! How a task's memory is shared out.

pub(crate) const KB: usize = 1 << 10;
pub(crate) const MB: usize = 1 << 20;

/// All the heap that one task may use, in bytes.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Budget(pub usize);

impl Budget {
    /// The size of the batches that flow through a task.
    pub fn batch_bytes(self) -> usize {
        (self.0 / 48).clamp(KB, 2 * MB)
    }

    /// The longest row. It is held several times on its way into a file.
    pub fn row_bytes(self) -> usize {
        (self.0 / 10).clamp(4 * MB, 256 * MB)
    }

    /// How much a build may hold at once, counted by [`partition_cost`].
    pub fn gather_bytes(self) -> usize {
        self.0 / 2
    }

    #[must_use]
    pub fn share(self, divisor: usize) -> Self {
        Self(self.0 / divisor.max(1))
    }

    /// Encoded bytes. The cap is what lets a small worker read the files of a large one.
    pub(crate) fn row_group_bytes(self) -> usize {
        (self.0 / 6).clamp(32 * KB, 24 * MB)
    }

    /// How much one of `columns` columns stages before it makes a page.
    pub(crate) fn page_bytes(self, columns: usize) -> usize {
        ((self.0 / 8).min(8 * MB) / columns.max(1)).clamp(4 * KB, 256 * KB)
    }
}

/// What one partition takes of [`Budget::gather_bytes`]: its rows, and the arrays and file
/// metadata that each column needs however few the rows are.
pub fn partition_cost(decoded_bytes: u64, columns: usize) -> u64 {
    decoded_bytes.saturating_add(((columns + 1) * KB) as u64)
}
