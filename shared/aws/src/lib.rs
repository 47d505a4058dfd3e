//! The AWS services, behind the traits that the other crates know.

mod config;
mod executions;
mod failure;
mod glue;
mod logins;
mod s3;
mod snapshots;

pub use config::{load_config, shared_config};
pub use executions::start_execution;
pub use glue::Glue;
pub use logins::{iam_token, secret_text};
pub use s3::S3Store;
pub use snapshots::{ExportAccess, SnapshotExports};
