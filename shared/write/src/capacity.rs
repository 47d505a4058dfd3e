//! How much one wave of workers can take on.

use serde::{Deserialize, Serialize};

use crate::Budget;

/// Even on the slowest path a worker gets through this well within a Lambda's 15 minutes.
const MAX_SHARE_BYTES: u64 = 2 << 30;

/// Less than this is done sooner than another worker is started.
const MIN_SHARE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Capacity {
    /// Of each worker.
    pub budget: Budget,
    /// How many work at once.
    pub workers: usize,
}

impl Capacity {
    /// How many bytes each worker should get of `total`, so that all finish together.
    pub fn share_of(self, total: u64) -> u64 {
        let workers = self.workers.max(1) as u64;
        let worthwhile = (total / MIN_SHARE_BYTES.min(self.budget.0 as u64 / 4).max(1)).clamp(1, workers);
        let needed = total.div_ceil(MAX_SHARE_BYTES);
        let shares = if needed > workers { needed.next_multiple_of(workers) } else { needed.max(worthwhile) };
        total.div_ceil(shares).max(1)
    }

    /// Cuts `items` into consecutive shares of about equal weight.
    pub fn spread<T>(self, items: Vec<T>, weight: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
        let share = self.share_of(items.iter().map(&weight).sum());
        let (mut shares, mut before) = (Vec::<Vec<T>>::new(), 0);
        let mut current = None;
        for item in items {
            // By its middle, so that a heavy item does not join a share that is nearly full.
            let own = weight(&item);
            let number = Some((before + own.saturating_sub(1) / 2) / share);
            before += own;
            match shares.last_mut() {
                Some(last) if number == current => last.push(item),
                _ => shares.push(vec![item]),
            }
            current = number;
        }
        shares
    }
}

/// Cuts `items` into consecutive groups of at most `limit`. A heavier item is a group of its own.
pub fn pack<T>(items: impl IntoIterator<Item = T>, limit: u64, weight: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let (mut groups, mut filled) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        let own = weight(&item);
        match groups.last_mut() {
            Some(last) if filled + own <= limit => last.push(item),
            _ => {
                groups.push(vec![item]);
                filled = 0;
            }
        }
        filled += own;
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(megabytes: usize, workers: usize) -> Vec<usize> {
        let capacity = Capacity { budget: Budget(96 << 20), workers };
        capacity.spread(vec![(); megabytes], |()| 1 << 20).iter().map(Vec::len).collect()
    }

    #[test]
    fn work_is_shared_evenly_unless_it_is_small_and_never_grows_without_bound() {
        assert_eq!(shares(20, 4), [20]);
        assert_eq!(shares(600, 2), [300, 300]);
        assert_eq!(shares(4800, 2), [1200; 4]);
    }
}
