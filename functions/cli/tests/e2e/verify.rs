//! `verify` finds what is wrong, is silent on a sound lake, and tells the next run.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::purge::payments;
use crate::scene::{PAYMENTS, Ran, Scene, assert_has, files_under};
use crate::steps::by;

/// In place, so that hard links share it.
pub fn flip_a_byte(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[40] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

fn verify(scene: &Scene, more: &[&str]) -> Ran {
    scene.datapump(&[&["verify", "--json"], more].concat())
}

/// Each finding's kind, and the area that it is in.
fn findings(ran: &Ran, table: &str) -> Vec<String> {
    let line = |finding: &Value| {
        let area = finding["path"].as_str().unwrap_or("").split('/').next().unwrap();
        format!("{} {area}", finding["kind"].as_str().unwrap())
    };
    ran.table(table)["findings"].as_array().unwrap().iter().map(line).collect()
}

fn file(scene: &Scene, area: &str, table: &str, position: usize) -> PathBuf {
    scene.area(area, table).join(&scene.files(area, table)[position])
}

#[test]
fn finds_a_flipped_byte_a_missing_file_and_a_stray_one_on_s3() {
    let scene = payments(Scene::on_s3(PAYMENTS));
    scene.night("DELETE FROM pagamentos WHERE id < 40; UPDATE pagamentos SET status = 'open' WHERE id = 100");
    let before = scene.published();
    let ran = scene.datapump(&["verify", "--source"]).ok().says(&["all is sound"]);
    assert_eq!((ran.stdout.lines().count(), ran.stderr.as_str()), (1, ""));
    assert!(scene.published() == before);

    let bucket = scene.bucket.as_ref().unwrap();
    let (catalog, direct) = (bucket.keys("pump/catalog/"), bucket.keys("pump/direct/"));
    let mut bytes = bucket.get(&catalog[3]);
    bytes[40] ^= 1;
    bucket.put(&catalog[3], bytes);
    bucket.delete(&direct[0]);
    let stray = format!("pump/longterm/prod/{}/mine.parquet", scene.name("pagamentos"));
    bucket.put(&stray, "mine");
    let ran = verify(&scene, &[]).exits(1).says(&[&catalog[3]["pump/".len()..]]);
    assert_eq!(findings(&ran, "pagamentos"), ["missing direct", "damaged catalog", "stray longterm"]);
    scene.datapump(&["status"]).exits(1).says(&["UNSOUND", "3 problem(s)"]);

    bucket.delete(&stray);
    scene.run();
    assert!(!bucket.keys("pump/_datapump/").iter().any(|key| key.contains("/damage/")));
    verify(&scene, &["--source"]).ok();
    scene.assert_holds("direct", "pagamentos", "pagamentos");
    let last = scene.datapump(&["status", "--json"]).ok().table("pagamentos")["verification"].clone();
    assert_eq!((&last["with_source"], &last["problems"]), (&true.into(), &serde_json::json!({})));
}

#[test]
fn a_damaged_history_file_fails_its_table_until_it_is_put_back_or_given_up() {
    let scene = payments(Scene::new(PAYMENTS));
    scene.night("DELETE FROM pagamentos WHERE id <= 31");
    let archived = file(&scene, "longterm", "pagamentos", 0);
    flip_a_byte(&archived);
    assert_eq!(findings(&verify(&scene, &[]).exits(1), "pagamentos"), ["damaged longterm"]);
    assert_has(&scene.run_failing("pagamentos"), &["mes=01", "--accept-loss"]);
    flip_a_byte(&archived);
    scene.run();

    // A live file is one with its copies in a folder, and PostgreSQL still has its rows.
    flip_a_byte(&file(&scene, "catalog", "pagamentos", 0));
    std::fs::remove_file(&archived).unwrap();
    let found = findings(&verify(&scene, &[]).exits(1), "pagamentos");
    assert_eq!(found, ["missing longterm", "damaged catalog", "damaged direct", "damaged longterm"]);
    scene.run_failing("pagamentos");
    verify(&scene, &["--accept-loss"]).exits(1).says(&["31 row(s) were given up", "given_up/"]);
    scene.run();
    assert_eq!(findings(&verify(&scene, &["--source"]).ok(), "pagamentos"), [""; 0]);
    assert_eq!(scene.history("pagamentos", "count(*), min(id)"), "700|32");

    // One that turns up again is not deleted, until an erase has to.
    std::fs::create_dir_all(archived.parent().unwrap()).unwrap();
    std::fs::write(&archived, "found").unwrap();
    scene.run();
    assert_eq!(findings(&verify(&scene, &[]).exits(1), "pagamentos"), ["stray longterm"]);
    scene.datapump(&["erase", "--table", &scene.name("pagamentos"), "--where", "id = 1", "--execute"]).ok();
    assert!(!archived.exists() && !files_under(&scene.lake()).keys().any(|path| path.contains("given_up")));
}

#[test]
fn a_restore_takes_nothing_out_for_overrides_that_were_given_up() {
    let scene = payments(Scene::new(PAYMENTS));
    let export = scene.night("UPDATE pagamentos SET status = 'open' WHERE id = 1").export();
    std::fs::remove_dir_all(scene.lake().join("longterm/overrides")).unwrap();
    verify(&scene, &["--accept-loss"]).ok();
    scene.datapump(&["restore", "--export", &export, "--execute"]).exits(2).says(&["no overrides"]);
    assert_eq!(scene.history("pagamentos", "count(*)"), "731");
}

/// Puts the twin's first file in the place of the table's, checksum and all, as a bug in a run would.
fn forge(scene: &Scene, area: &str) {
    let list = |table: &str| {
        let folder = scene.lake().join("_datapump/tables/prod").join(scene.name(table)).join("files");
        let (name, bytes) = files_under(&folder).pop_first().unwrap();
        (folder.join(name), serde_json::from_slice::<Value>(&zstd::decode_all(&bytes[..]).unwrap()).unwrap())
    };
    let first = |list: &Value| {
        list["files"].as_array().unwrap().iter().position(|file| file["area"] == area).unwrap()
    };
    let ((path, mut ours), (_, theirs)) = (list("t"), list("twin"));
    let (at, from) = (first(&ours), first(&theirs));
    for field in ["bytes", "checksum"] {
        ours["files"][at]["data"][field] = theirs["files"][from]["data"][field].clone();
    }
    std::fs::write(path, zstd::encode_all(ours.to_string().as_bytes(), 1).unwrap()).unwrap();
    let target = file(scene, area, "t", 0);
    std::fs::remove_file(&target).unwrap();
    std::fs::copy(file(scene, area, "twin", 0), target).unwrap();
}

#[test]
fn wrong_values_behind_right_checksums_are_found() {
    let scene = Scene::new(
        "CREATE TABLE t (id int PRIMARY KEY, k int, v text); INSERT INTO t SELECT n, 1, 'v' || n FROM generate_series(1, 9) n;
         CREATE TABLE twin AS TABLE t; UPDATE twin SET id = 8, v = 'forged' WHERE id = 9",
    );
    let settings = by("k", "k") + "keep_history = true\n";
    scene.configure_tables(&[("t", &settings), ("twin", &settings)]);
    scene.run();
    verify(&scene, &["--source"]).ok();
    forge(&scene, "longterm");
    assert_eq!(findings(&verify(&scene, &[]).exits(1), "t"), ["duplicate_key longterm"]);
    forge(&scene, "catalog");
    scene.db.execute("UPDATE t SET v = 'newer' WHERE id = 1");
    let ran = verify(&scene, &["--source"]).exits(1).says(&["k=1/", "1 row(s) that PostgreSQL already had"]);
    assert_eq!(findings(&ran, "t"), ["direct_copy catalog", "duplicate_key longterm", "wrong catalog"]);
    assert_has(
        &ran.stderr,
        &["from before the export: id=9, k=1, v=v9", "only in the lake: id=8, k=1, v=forged"],
    );
    let kept = files_under(&scene.lake().join("_datapump")).into_values().flatten().collect::<Vec<u8>>();
    assert!(!ran.stdout.contains("forged") && !String::from_utf8_lossy(&kept).contains("v=v9"));
}

#[test]
fn changes_since_the_export_and_versions_in_two_partitions_are_only_notes() {
    let scene = payments(Scene::new(&format!(
        "{PAYMENTS} CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE moods AS SELECT mood 'ok' AS m FROM generate_series(1, 3)"
    )));
    scene.night("DELETE FROM pagamentos WHERE id = 1");
    scene.night("INSERT INTO pagamentos VALUES (1, '2024-12-31', 1, 'again')");
    scene.db.execute(
        "UPDATE pagamentos SET status = 'open' WHERE id = 40; DELETE FROM pagamentos WHERE id = 70;
         INSERT INTO pagamentos VALUES (1000, '2025-01-01'); INSERT INTO moods VALUES ('ok')",
    );
    let ran = verify(&scene, &["--source"]).ok().says(&[
        "ano=2023/mes=02/",
        "ano=2023/mes=03/",
        "ano=2025/mes=01/",
    ]);
    let expected = [["versions longterm"; 2].as_slice(), &["changed_since_export catalog"; 3]].concat();
    assert_eq!(findings(&ran, "pagamentos"), expected);
    assert_eq!(findings(&ran, "moods"), ["changed_since_export catalog"]);

    // No row was touched, so their ages tell nothing.
    scene.db.execute("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'");
    assert_eq!(findings(&verify(&scene, &["--source"]).exits(1), "moods"), ["differs catalog"]);
}

#[test]
fn runs_that_go_on_beside_it_cause_no_finding() {
    let scene = payments(Scene::new(PAYMENTS));
    for night in 0..4 {
        scene.db.execute(&format!("UPDATE pagamentos SET amount = {night} WHERE id % 30 = 0"));
        let run = scene.spawn(&["run"]);
        for _ in 0..3 {
            verify(&scene, &["--source"]).ok();
        }
        run.finish().ok();
    }
}
