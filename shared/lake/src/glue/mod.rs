//! What Glue must hold for a manifest, and the way there on which no query sees half a change.

mod held;
mod metastore;
mod wanted;

pub use held::{Held, Listed};
pub use metastore::{
    Change, Entry, Field, GlueName, GluePartition, GlueTable, GlueView, Metastore, PARTITIONS_PER_DROP,
    PARTITIONS_PER_WRITE,
};
pub use wanted::Wanted;
