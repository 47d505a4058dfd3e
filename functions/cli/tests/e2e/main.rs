//! The `datapump` binary against real servers, judged by independent readers.
//! It is one test binary because each one takes long to link.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod main_job;
mod nights;
mod scene;
