//! The AWS clients against a real S3 server, and against scripted replies for what it never does.
#![allow(clippy::panic, clippy::unwrap_used)]

mod environment;
mod glue;
mod s3_faults;
mod s3_store;
mod scripted;
