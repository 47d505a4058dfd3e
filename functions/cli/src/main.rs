//! The `datapump` command: parses its input, wires things up and calls the pipeline.

mod args;
mod bars;
mod commands;
mod console;
mod output;
mod proof;
mod show;
mod wiring;

use std::process::ExitCode;

use clap::Parser;
use datapump_model::{Error, Kind, Result};
use tracing_subscriber::EnvFilter;

/// The SQL parser and planner recurse.
const STACK_BYTES: usize = 16 << 20;

fn main() -> ExitCode {
    let cli = args::Cli::parse();
    let filter = EnvFilter::try_from_env("DATAPUMP_LOG").unwrap_or_else(|_| EnvFilter::new("datapump=warn"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false).init();

    let json = cli.common.json;
    match execute(cli) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            output::error(&error, json);
            ExitCode::from(if error.kind == Kind::Usage { 2 } else { 1 })
        }
    }
}

/// Whether all is well.
fn execute(cli: args::Cli) -> Result<bool> {
    let capacity = cli.common.capacity()?;
    datapump_wiring::tune_allocator(capacity.workers);
    // Workers compute without yielding for a while. The spare threads keep uploads and timers going.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(capacity.workers + 1)
        .max_blocking_threads(16)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(runtime.spawn(commands::execute(cli, capacity)));
    runtime.shutdown_background();
    outcome.map_err(Error::failed)?
}
