//! Input up to each limit of docs/limits.md works, and input past it is refused within bounded memory and time.

use std::fs;

use crate::memory::run_in_256_mb;
use crate::scene::{Ran, Scene, assert_has};
use crate::steps::{MB, by};

/// The operating system ends a run that takes more than a few seconds of processor time.
#[track_caller]
fn refused(scene: &Scene, code: i32) -> Ran {
    let (ran, peak) =
        scene.confined(&["--cpu-seconds", "20"], &["run", "--json", "--memory", "256MB", "--workers", "2"]);
    assert!(peak <= 256 * MB, "the process held {} MB", peak / MB);
    assert!(scene.published().is_empty());
    ran.exits(code)
}

#[test]
fn rows_past_a_limit_fail_their_table_without_being_read_to_the_end() {
    let scene = Scene::new(
        "CREATE VIEW endless AS SELECT generate_series(1, 1000000000000) AS id;
         CREATE VIEW wordy AS SELECT repeat('ñ', 128) || id AS k, id FROM endless;
         CREATE VIEW deep AS SELECT repeat('x', 220) AS k, id FROM endless;
         CREATE VIEW huge AS SELECT 1 AS id, repeat(repeat('x', 1000), 300000) AS body",
    );
    let three =
        "partition_by = [{ name = 'a', expr = 'k' }, { name = 'b', expr = 'k' }, { name = 'c', expr = 'k' }]";
    scene.configure_tables(&[
        ("endless", &by("p", "id")),
        ("wordy", &by("p", "k")),
        ("deep", three),
        ("huge", ""),
    ]);
    let ran = refused(&scene, 1);
    for (table, words) in [
        ("endless", &["more than 100000 partitions"][..]),
        ("wordy", &["too long", "255 bytes"]),
        ("deep", &["too long", "600 in all"]),
        ("huge", &["body", "more memory"]),
    ] {
        assert_has(ran.table(table)["error"].as_str().unwrap(), words);
    }
}

#[test]
fn settings_past_a_limit_are_wrong_usage() {
    let scene = Scene::new("CREATE TABLE t AS SELECT 1 AS id");
    let level = |n| format!("{{ name = 'p{n}', expr = 'id' }},");
    for (settings, words) in [
        (by("p", &format!("{}id{}", "(".repeat(3000), ")".repeat(3000))), "nested too deeply"),
        (by("p", &format!("id{}", "+1".repeat(65))), "at most 64 levels"),
        (by("p", &format!("id IN ({}0)", "1,".repeat(500_000))), "longer than 8000 bytes"),
        (format!("partition_by = [{}]", (0..9).map(level).collect::<String>()), "at most 8 levels"),
        (format!("sort_by = {}", "[".repeat(1_000_000)), "line 8"),
        (format!("sort_by = [{}]", "1,".repeat(500_000)), "line 8"),
    ] {
        scene.configure_table("t", &settings);
        refused(&scene, 2).says(&[words]);
    }
    fs::File::create(scene.folder().join("datapump.toml")).unwrap().set_len(4096 * MB).unwrap();
    refused(&scene, 2).says(&["a configuration may be at most"]);
}

#[test]
fn as_many_columns_as_postgres_allows_fit_with_history() {
    let columns: Vec<_> = (1..1600).map(|n| format!("(id + {n})::int2 AS c{n}")).collect();
    let scene = Scene::new(&format!(
        "CREATE TABLE t AS SELECT id, {} FROM generate_series(1, 40) id; ALTER TABLE t ADD PRIMARY KEY (id);
         CREATE TABLE ever AS TABLE t",
        columns.join(", ")
    ));
    scene.configure_table("t", &(by("p", "id % 2") + "keep_history = true"));
    run_in_256_mb(&scene).ok();
    scene.db.execute("DELETE FROM t WHERE id = 1");
    run_in_256_mb(&scene).ok();
    scene.assert_holds("longterm", "t", "ever");
}

#[test]
fn a_name_too_long_for_a_folder_fails_its_table_alone() {
    let (schema, name) = ("/".repeat(60), ".".repeat(60));
    let scene = Scene::new(&format!(
        "CREATE SCHEMA \"{schema}\"; CREATE TABLE \"{schema}\".\"{name}\" (id int); CREATE TABLE fine AS SELECT 1 AS id"
    ));
    scene.datapump(&["run"]).exits(1).says(&["1 written, 1 failed", "too long", "exclude"]);
    scene.assert_holds("catalog", "fine", "fine");
}
