//! Metrics in CloudWatch's embedded format: a line in the log, so no permission or endpoint is needed.

use std::io::Write;

use chrono::Utc;
use datapump_model::{Report, Status, TableReport};
use serde_json::{Value, json};

pub(crate) fn run_ended(report: &Report) {
    let sum = |of: fn(&TableReport) -> u64| report.tables.iter().map(of).sum();
    let failed = sum(|table| u64::from(table.status == Status::Failed));
    tracing::info!(export = report.export, tables = report.tables.len(), failed, "the run ended");
    emit(&[
        ("Runs", "Count", 1),
        ("FailedTables", "Count", failed),
        ("RowsRead", "Count", sum(|table| table.rows_read)),
        ("BytesWritten", "Bytes", sum(|table| table.bytes_written)),
        ("RunTime", "Seconds", (report.finished_at - report.started_at).num_seconds().unsigned_abs()),
    ]);
}

/// Name, unit and value.
pub(crate) fn emit(metrics: &[(&str, &str, u64)]) {
    let names: Vec<Value> =
        metrics.iter().map(|(name, unit, _)| json!({ "Name": name, "Unit": unit })).collect();
    let mut line = json!({
        "_aws": {
            "Timestamp": Utc::now().timestamp_millis(),
            "CloudWatchMetrics": [{ "Namespace": "DataPump", "Dimensions": [["Stack"]], "Metrics": names }],
        },
        "Stack": std::env::var("DATAPUMP_STACK").unwrap_or_else(|_| "local".to_owned()),
    });
    metrics.iter().for_each(|(name, _, value)| line[*name] = json!(value));
    // A log that cannot be written is no reason to fail a run.
    let _ = writeln!(std::io::stdout(), "{line}");
}
