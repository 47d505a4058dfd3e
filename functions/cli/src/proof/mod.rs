//! The commands that check the lake, and those that destroy a copy of rows.

mod erase;
mod status;

use clap::Subcommand;
use datapump_model::Result;
use datapump_pipeline::Capacity;

use crate::args::Common;

#[derive(Subcommand)]
pub enum Command {
    /// Show the last exports, and each table's age, size and health
    Status(status::Status),
    /// Destroy rows, or some of their values, everywhere in the lake
    Erase(erase::Erase),
}

impl Command {
    pub async fn execute(self, common: &Common, capacity: Capacity) -> Result<bool> {
        match self {
            Self::Status(status) => status.execute(common, capacity).await,
            Self::Erase(erase) => erase.execute(common, capacity).await,
        }
    }
}
