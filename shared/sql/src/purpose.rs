//! What an expression is for, which decides the few things that it may mean differently.

use datapump_model::Timestamp;

use crate::rounding::Halves;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Lakes already hold its values in their paths, so its casts keep Arrow's meaning.
    Partition,
    Migration,
    /// At this moment.
    Condition(Timestamp),
    Query(Timestamp),
}

impl Purpose {
    /// None where the values are kept in the lake, and the clock is refused.
    pub fn now(self) -> Option<Timestamp> {
        match self {
            Self::Partition | Self::Migration => None,
            Self::Condition(now) | Self::Query(now) => Some(now),
        }
    }

    /// None where a cast to an integer cuts the fraction off.
    pub fn halves(self) -> Option<Halves> {
        match self {
            Self::Partition => None,
            Self::Migration | Self::Condition(_) => Some(Halves::ToEven),
            Self::Query(_) => Some(Halves::AwayFromZero),
        }
    }
}
