//! The AWS services, behind the traits that the other crates know.

mod config;
mod failure;
mod s3;

pub use config::{load_config, shared_config};
pub use s3::S3Store;
