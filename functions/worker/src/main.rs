//! Does one task, as a Lambda or as a container.

use datapump_lambda::{once, serve, work, worker};

fn main() -> std::process::ExitCode {
    match std::env::args().nth(1) {
        Some(task) => once(work(task)),
        None => serve(worker),
    }
}
