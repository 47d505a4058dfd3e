//! Files much smaller and much larger than a task.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::files_with;
use crate::scene::{BY_MONTH, PAYMENTS, Ran, Scene};

/// A run that must succeed within this much memory, where the system tells how much it took.
fn run_within(scene: &Scene, megabytes: u64, workers: &str) -> Ran {
    let mut command =
        scene.command(&["run", "--json", "--memory", &format!("{megabytes}MB"), "--workers", workers]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(peak <= megabytes && (peak > 0 || !cfg!(target_os = "linux")), "{peak} MB");
    Ran::from(child.wait_with_output().unwrap()).ok()
}

#[test]
fn ten_thousand_tiny_files_fit_in_memory() {
    let scene = Scene::new(&format!("{PAYMENTS} DELETE FROM pagamentos WHERE id > 700"));
    scene.configure_connected(&scene.section("pagamentos", BY_MONTH));
    let export = scene.export("a", json!({ "rows_per_file": 7, "files_per_batch": null }));
    for file in files_with(&export, ".parquet") {
        for copy in 1..100 {
            std::fs::hard_link(&file, file.with_extension(format!("{copy}.parquet"))).unwrap();
        }
    }
    assert_eq!(files_with(&export, ".parquet").len(), 10_000);
    assert_eq!(run_within(&scene, 512, "2").table("pagamentos")["rows"], 70_000);
    assert_eq!(scene.files("catalog", "pagamentos").len(), 23);
    let copies = "SELECT n, count(*) FROM (SELECT count(*) n FROM {db}.pagamentos GROUP BY id) GROUP BY n";
    assert_eq!(scene.query(copies), ["100,700"]);
}

#[test]
fn a_large_file_is_split_and_read_in_windows() {
    let scene = Scene::new(
        "CREATE TABLE big AS SELECT id, (SELECT string_agg(sha512((id || ' ' || n)::bytea), '')
            FROM generate_series(1, 32) n) AS noise FROM generate_series(1, 6000) id;
         CREATE TABLE long AS SELECT repeat('x', 30000000) AS essay",
    );
    scene.configure_exports("exclude = ['*.long']");
    let export = scene.export("a", json!({ "rows_per_group": 5000, "dictionaries": false }));
    let [file] = &files_with(&scene.exported(&export, "big"), ".parquet")[..] else {
        panic!("several files")
    };
    assert!(std::fs::metadata(file).unwrap().len() > 11 << 20);
    run_within(&scene, 256, "3");
    scene.assert_holds("catalog", "big", "big");

    scene.configure_exports("");
    scene.datapump(&["run", "--memory", "128MB"]).exits(1).says(&["column \"essay\" holds a value of"]);
}
