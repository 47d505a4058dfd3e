//! Runs: rows spilled as Arrow IPC, grouped under keys, so that a reader fetches only its own.
//!
//! A run is blocks and then a footer. A block is a list of keys with their row counts, and one
//! record batch. The footer has the schema, and each block's place, checksum and range of keys.

mod blocks;
mod read;
mod write;

use datapump_model::Partition;
use serde::{Deserialize, Serialize};

pub(crate) use self::blocks::BlockWriter;
pub use self::read::read_run;
pub(crate) use self::read::{Block, read_blocks};
pub use self::write::RunWriter;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRef {
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    footer_bytes: u64,
    footer_checksum: String,
}

const NULL: u8 = 0;
const VALUE: u8 = 1;
const END: u8 = 0;

/// Keys sort as their partitions do, so neighbouring partitions are neighbours in a run.
pub fn partition_key(partition: &Partition) -> Vec<u8> {
    let mut key = Vec::new();
    for value in &partition.0 {
        match value {
            None => key.push(NULL),
            // UTF-8 has no byte 255, so adding one frees zero to mark the end.
            Some(text) => {
                key.extend([VALUE].into_iter().chain(text.bytes().map(|byte| byte + 1)).chain([END]))
            }
        }
    }
    key
}

pub(crate) fn partition_of(key: &[u8]) -> Partition {
    let mut bytes = key.iter();
    let mut values = Vec::with_capacity(1);
    while let Some(&tag) = bytes.next() {
        values.push((tag == VALUE).then(|| {
            let text: Vec<_> = bytes.by_ref().take_while(|byte| **byte != END).map(|byte| byte - 1).collect();
            String::from_utf8_lossy(&text).into_owned()
        }));
    }

    Partition(values)
}
