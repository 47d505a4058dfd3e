//! Holds a database's moment while workers read it.

fn main() -> std::process::ExitCode {
    datapump_lambda::serve(datapump_lambda::snapshot)
}
