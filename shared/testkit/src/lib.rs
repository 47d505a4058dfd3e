//! Real servers, an independent reader and fault injection for tests.
//!
//! Every call blocks and panics on failure, and works alike in plain and in tokio tests.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod background;
mod database;
mod postgres;
mod script;

pub use database::{Database, Rows, Session};
pub use postgres::{Postgres, PostgresOptions};
pub use {fastrand, proptest, tempfile};
