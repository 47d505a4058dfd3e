//! Commits and publishes, and clears up after a failed execution.

fn main() -> std::process::ExitCode {
    datapump_lambda::serve(datapump_lambda::finalizer)
}
