//! Starts runs, reads catalogs and hands out tasks.

fn main() -> std::process::ExitCode {
    datapump_lambda::serve(datapump_lambda::planner)
}
