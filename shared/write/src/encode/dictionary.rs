//! The distinct values of a column chunk, for as long as they are few.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

use super::bits::{hybrid, width_of};

/// The bytes of a value that fit in its head, and are compared as one number.
pub const HEAD_BYTES: usize = size_of::<u128>();

const MAX_ENTRIES: usize = 16_000;
const EMPTY: u16 = u16::MAX;

/// A sparse table has few collisions, and each collision is a mispredicted branch.
const SLOTS_PER_ENTRY: usize = 8;

struct Entry {
    head: u128,
    start: usize,
    len: usize,
}

#[derive(Default)]
pub struct Dictionary {
    slots: Vec<u16>,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    hasher: RandomState,
    /// Zero once it has given up.
    max_entries: usize,
    max_bytes: usize,
}

impl Dictionary {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_entries: MAX_ENTRIES, max_bytes, ..Self::default() }
    }

    pub fn is_untried(&self) -> bool {
        self.max_entries > 0 && self.entries.is_empty()
    }

    /// Says beyond how many entries another encoding does better.
    pub fn limit(&mut self, entries: usize) {
        self.max_entries = self.max_entries.min(entries);
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..]) + size_of_val(&self.slots[..])
    }

    /// The head and the bytes of each entry.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (u128, &[u8])> {
        self.entries.iter().map(|entry| (entry.head, &self.bytes[entry.start..][..entry.len]))
    }

    /// Writes a page of indexes, or else writes nothing and gives up for the rest of the chunk.
    /// A number is all head; a text comes with its bytes.
    pub fn encode<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = (u128, &'a [u8])>,
        out: &mut Vec<u8>,
    ) -> bool {
        if self.max_entries == 0 {
            return false;
        }
        let known = self.entries.len();
        let Some(indexes) = self.indexes(values) else {
            self.entries.truncate(known);
            (self.max_entries, self.slots) = (0, Vec::new());
            return false;
        };
        let width = width_of(self.entries.len().saturating_sub(1) as u64).max(1);
        out.push(width as u8);
        hybrid(&indexes, width, out);
        true
    }

    fn indexes<'a>(&mut self, values: impl ExactSizeIterator<Item = (u128, &'a [u8])>) -> Option<Vec<u16>> {
        if self.slots.is_empty() {
            self.slots = vec![EMPTY; 1024];
        }
        // Values few enough to fit would very likely have repeated by this row.
        let hopeless = (8 * self.max_entries).isqrt();
        let mut indexes = vec![0; values.len()];
        for (row, (index, (head, bytes))) in indexes.iter_mut().zip(values).enumerate() {
            *index = match self.find(head, bytes) {
                Ok(index) => index,
                Err(_) if row == hopeless && row == self.entries.len() => return None,
                Err(slot) => self.insert(slot, head, bytes)?,
            };
        }
        Some(indexes)
    }

    /// The value's index, or the free slot where it belongs.
    #[inline(always)]
    fn find(&self, head: u128, bytes: &[u8]) -> Result<u16, usize> {
        let short = bytes.len() <= HEAD_BYTES;
        let mut hasher = self.hasher.build_hasher();
        if short {
            hasher.write_u128(head)
        } else {
            hasher.write(bytes)
        }
        let mut slot = hasher.finish() as usize;
        loop {
            slot &= self.slots.len() - 1;
            let index = self.slots[slot];
            let entry = self.entries.get(usize::from(index)).ok_or(slot)?;
            if entry.head == head
                && entry.len == bytes.len()
                && (short || &self.bytes[entry.start..][..entry.len] == bytes)
            {
                return Ok(index);
            }
            slot += 1;
        }
    }

    #[cold]
    fn insert(&mut self, slot: usize, head: u128, bytes: &[u8]) -> Option<u16> {
        if self.entries.len() >= self.max_entries || self.held_bytes() + bytes.len() > self.max_bytes {
            return None;
        }
        let index = self.entries.len() as u16;
        self.slots[slot] = index;
        self.entries.push(Entry { head, start: self.bytes.len(), len: bytes.len() });
        self.bytes.extend_from_slice(bytes);
        if self.entries.len() * SLOTS_PER_ENTRY > self.slots.len() {
            self.slots = vec![EMPTY; self.slots.len() * 2];
            for (index, entry) in (0..).zip(&self.entries) {
                if let Err(slot) = self.find(entry.head, &self.bytes[entry.start..][..entry.len]) {
                    self.slots[slot] = index;
                }
            }
        }
        Some(index)
    }
}
