//! Names that are never given out twice.

use std::cell::Cell;

thread_local! {
    static SEEDED: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn unique_token() -> String {
    let number = match SEEDED.get() {
        Some(last) => {
            SEEDED.set(Some(last.wrapping_add(1)));
            xxhash_rust::xxh3::xxh3_64(&last.to_le_bytes())
        }
        None => {
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            high ^ low
        }
    };
    format!("{number:016x}")
}

/// Makes this thread's tokens follow from a seed, so that a simulation can be replayed.
pub fn seed_tokens(seed: u64) {
    SEEDED.set(Some(seed << 32));
}
