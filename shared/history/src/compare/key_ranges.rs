//! Rules files out of a comparison by their key ranges, without opening them.

use datapump_model::{ColumnId, KeyRange, KeyValue};

/// The key ranges of some files, for telling which other files could share a key with them.
pub(crate) struct KeyRanges<'a> {
    column: Option<ColumnId>,
    /// Sorted and disjoint. None if some file's keys could be anything.
    spans: Option<Vec<(&'a KeyValue, &'a KeyValue)>>,
}

impl<'a> KeyRanges<'a> {
    pub fn new(key: &[ColumnId], ranges: impl Iterator<Item = Option<&'a KeyRange>>) -> Self {
        let column = key.first().copied();
        let span = |range: Option<&'a KeyRange>| {
            range.filter(|r| Some(r.column) == column).map(|r| (&r.min, &r.max))
        };
        let mut spans: Option<Vec<_>> = ranges.map(span).collect();
        if let Some(spans) = &mut spans {
            spans.sort();
            spans.dedup_by(|next, kept| {
                let joins = next.0 <= kept.1;
                if joins {
                    kept.1 = kept.1.max(next.1);
                }
                joins
            });
        }
        Self { column, spans }
    }

    pub fn may_meet(&self, range: Option<&KeyRange>) -> bool {
        let Some(spans) = &self.spans else { return true };
        match range.filter(|range| Some(range.column) == self.column) {
            Some(range) => spans
                .get(spans.partition_point(|span| *span.1 < range.min))
                .is_some_and(|span| *span.0 <= range.max),
            None => !spans.is_empty(),
        }
    }
}
