//! What the settings leave out does not reach the lake under another name.

use std::os::unix::fs::PermissionsExt;

use crate::scene::{Scene, assert_has};

const NO_CARD: &str = "exclude_columns = ['card']";

fn partitioned(name: &str, secret: &str) -> String {
    format!(
        "CREATE TABLE {name} (id int, {secret} text) PARTITION BY RANGE (id);
         CREATE TABLE {name}_old PARTITION OF {name} FOR VALUES FROM (0) TO (10);
         INSERT INTO {name} VALUES (1, '4111');"
    )
}

#[test]
fn a_detached_partition_or_a_backup_waits_for_a_decision() {
    let scene = Scene::new(&(partitioned("pay", "card") + &partitioned("audit", "token")));
    let settings = format!("exclude = [{:?}]\n{}", scene.name("audit"), scene.section("pay", NO_CARD));
    scene.configure(&settings);
    scene.run();
    scene.db.execute(
        "CREATE TABLE backup AS TABLE pay; CREATE TABLE unrelated (id int);
         ALTER TABLE pay DETACH PARTITION pay_old; ALTER TABLE audit DETACH PARTITION audit_old",
    );
    let words = &["a partition, child or copy of", "[[table]]"][..];
    for _ in 0..2 {
        scene.run_refusing(&[("pay_old", words), ("backup", words), ("audit_old", words)]);
    }
    scene.configure(&(settings + &scene.section("pay_old", NO_CARD)));
    scene.night("DROP TABLE backup, audit_old");
    assert_eq!(scene.query("SELECT * FROM {db}.pay_old"), ["1"]);
}

#[test]
fn children_leave_out_what_their_parents_do() {
    let scene = Scene::new(
        "CREATE TABLE parent (id int, card text); CREATE TABLE child (own int) INHERITS (parent);
         CREATE TABLE grandchild () INHERITS (child); INSERT INTO grandchild VALUES (1, '4111', 2)",
    );
    scene.configure_tables(&[("parent", NO_CARD), ("child", NO_CARD)]);
    scene.run();
    assert_eq!(scene.query("SELECT * FROM {db}.grandchild"), ["1,2"]);
}

#[test]
fn an_excluded_column_is_followed_through_a_swap() {
    let scene =
        Scene::new("CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, '4111')");
    scene.configure_table("t", NO_CARD);
    scene.run();
    scene.db.execute("ALTER TABLE t RENAME card TO card_old; ALTER TABLE t ADD card text");
    scene.run_refusing(&[("t", &["now called \"card_old\""])]);
    scene.configure_table("t", "exclude_columns = ['card', 'card_old']");
    scene.run();
    assert_eq!(scene.query("SELECT * FROM {db}.t"), ["1"]);
}

#[test]
fn excluding_a_column_that_history_has_says_how_to_destroy_it() {
    let scene =
        Scene::new("CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, '4111')");
    scene.configure_table("t", "keep_history = true");
    scene.run();
    scene.configure_table("t", &format!("keep_history = true\n{NO_CARD}"));
    assert_has(&scene.run().table("t")["notes"].to_string(), &["card", "erase --columns"]);
}

#[test]
fn an_exclude_that_nearly_names_a_table_keeps_it_out() {
    let scene = Scene::new(&format!(
        "CREATE TABLE \"Secrets\" (a int); CREATE TABLE senhas (b int); CREATE TABLE keys_old (c int);
         CREATE SCHEMA hr; CREATE TABLE hr.salary (d int); CREATE TABLE logins (e int); {}",
        partitioned("pay", "card")
    ));
    let patterns = ["secrets", "senha", "keys", "salary", "pay_old", "log"].map(|name| scene.name(name));
    scene.configure(&format!("exclude = {patterns:?}"));
    let words = &["which is no table"][..];
    let missed = ["Secrets", "senhas", "keys_old", "hr.salary"].map(|table| (table, words));
    let ran = scene.run_refusing(&[&missed[..], &[("pay", &["its partition"])]].concat());
    assert_eq!(ran.status("logins"), "written");
}

#[test]
fn from_does_not_pass_over_a_named_configuration_and_a_new_lake_is_private() {
    let scene = Scene::new("CREATE TABLE t (id int)");
    let direct = ["run", "--from", &scene.db.url(), "--to", "lake"];
    scene.datapump(&[&direct[..], &["--config", "other.toml"]].concat()).exits(2).says(&["--config"]);
    scene.datapump(&["status", "--lake", "lake"]).exits(2).says(&["no lake"]);
    scene.datapump(&direct).ok();
    assert_eq!(scene.lake().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn from_does_not_copy_what_a_configuration_has_left_out_of_that_lake() {
    for settings in [|scene: &Scene| scene.section("t", NO_CARD), |_: &Scene| "exclude = ['*.t']".to_owned()]
    {
        let scene = Scene::new("CREATE TABLE t (id int, card text); INSERT INTO t VALUES (1, '4111')");
        let direct = ["run", "--from", &scene.db.url(), "--to", "lake", "--cluster", "prod"];
        scene.run();
        scene.datapump(&direct).ok();
        scene.configure(&settings(&scene));
        scene.run();
        let before = scene.published();
        scene.datapump(&direct).exits(2).says(&["cluster prod", "Run with that configuration"]);
        scene.datapump(&direct[..5]).exits(2).says(&["--cluster"]);
        assert!(scene.published() == before);
    }
}

#[test]
fn a_table_that_leaves_its_settings_behind_waits_however_its_columns_change() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (id int, card text); CREATE TABLE child (own int) INHERITS (t);
         CREATE TABLE swapped (a int, card text); CREATE TABLE secrets (b text); CREATE TABLE tmp_next (c int); {}",
        partitioned("pay", "card").replace("id int,", "id int, day date,").replace("(1, ", "(1, NULL, ")
    ));
    let sections = scene.sections(&[("t", NO_CARD), ("swapped", NO_CARD), ("pay", NO_CARD)]);
    let settings = format!("exclude = {:?}\n{sections}", ["secrets", "tmp_*"].map(|name| scene.name(name)));
    scene.configure(&settings);
    scene.run();
    scene.db.execute(
        "ALTER TABLE child NO INHERIT t; CREATE TABLE backup AS TABLE t;
         ALTER TABLE swapped RENAME TO former; CREATE TABLE swapped (a int, card text, more int);
         ALTER TABLE pay DETACH PARTITION pay_old; ALTER TABLE pay ADD more int;
         ALTER TABLE secrets RENAME TO credentials; ALTER TABLE tmp_next RENAME TO finished",
    );
    let loose = ["child", "backup", "former", "pay_old", "credentials"];
    for change in ["ALTER TABLE t ADD more int", "SELECT"] {
        scene.run_refusing(&loose.map(|table| (table, &["would not apply"][..])));
        scene.db.execute(change);
    }
    let decided = scene.sections(&[("child", NO_CARD), ("credentials", "")]);
    scene.configure(&(settings + &decided));
    let ran = scene.night("DROP TABLE backup, former, pay_old");
    assert_eq!([ran.status("credentials"), ran.status("finished")], ["written", "unchanged"]);
}

#[test]
fn a_held_table_stays_held_when_the_settings_move_on() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (id int, card text); CREATE TABLE leaf (a int, card text); {}
         CREATE TABLE pay_deep PARTITION OF pay DEFAULT PARTITION BY LIST (id);
         CREATE TABLE pay_deeper PARTITION OF pay_deep DEFAULT",
        partitioned("pay", "card").replace("id int,", "id int, day date,").replace("(1, ", "(1, NULL, ")
    ));
    scene.configure_tables(&[("t", NO_CARD), ("leaf", NO_CARD), ("pay", NO_CARD)]);
    scene.run();
    scene.db.execute(
        "ALTER TABLE t RENAME TO former; CREATE TABLE u (id int, card text, more int);
         CREATE TABLE whole (LIKE leaf) PARTITION BY LIST (a); ALTER TABLE whole ATTACH PARTITION leaf DEFAULT;
         ALTER TABLE whole ADD more int; ALTER TABLE pay DETACH PARTITION pay_old; ALTER TABLE pay_old RENAME TO archive;
         ALTER TABLE pay DETACH PARTITION pay_deep; ALTER TABLE pay ADD more int",
    );
    scene.configure_tables(&[("u", NO_CARD), ("pay", NO_CARD)]);
    let held = ["former", "whole", "archive", "pay_deep", "pay_deeper"]
        .map(|table| (table, &["would not apply"][..]));
    scene.run_refusing(&held[..4]);
    scene.db.execute("ALTER TABLE pay_deep DETACH PARTITION pay_deeper; ALTER TABLE pay RENAME TO paid");
    scene.configure_tables(&[("u", NO_CARD), ("paid", NO_CARD)]);
    scene.run_refusing(&held);
    scene.datapump(&["plan"]).exits(1).says(&["archive: would fail"]);
}

#[test]
fn a_child_waits_with_its_parent_when_an_excluded_column_is_renamed() {
    let scene =
        Scene::new("CREATE TABLE parent (id int, card text); CREATE TABLE child (own int) INHERITS (parent)");
    scene.configure_table("parent", NO_CARD);
    scene.run();
    for change in ["RENAME card TO pan", "ADD card text"] {
        scene.db.execute(&format!("ALTER TABLE parent {change}"));
        scene.run_refusing(&["parent", "child"].map(|table| (table, &["now called \"pan\""][..])));
    }
}

#[test]
fn a_copy_of_a_database_does_not_bring_its_excluded_data() {
    let scene = Scene::new(
        "CREATE TABLE t (id int, card text); CREATE TABLE secrets (a int); CREATE TABLE open (b int)",
    );
    let (name, copy) = (scene.db.name(), format!("{}_copy", scene.db.name()));
    let settings = format!("exclude = [{:?}]\n{}", scene.name("secrets"), scene.section("t", NO_CARD));
    scene.configure(&settings);
    scene.run();
    scene
        .db
        .server()
        .existing_database("postgres")
        .execute(&format!("CREATE DATABASE {copy} TEMPLATE {name}"));
    scene.configure(&format!("databases = {:?}\n{settings}", [name, &copy]));
    for _ in 0..2 {
        let report = scene.datapump(&["run", "--json"]).exits(1).json();
        let failed = report["tables"].as_array().unwrap().iter().filter(|table| table["status"] == "failed");
        let failed: Vec<_> = failed.map(|table| table["table"].as_str().unwrap()).collect();
        assert_eq!(failed, [format!("{copy}.secrets"), format!("{copy}.t")]);
    }
}

#[test]
fn an_excluded_staging_table_may_take_a_copied_tables_place() {
    let scene = Scene::new("CREATE TABLE t (id int); CREATE TABLE staging AS SELECT 1 AS id");
    scene.configure(&format!("exclude = [{:?}]", scene.name("staging")));
    scene.run();
    assert_eq!(scene.night("DROP TABLE t; ALTER TABLE staging RENAME TO t").count("t", "rows"), 1);
}

#[test]
fn a_table_with_excluded_columns_is_held_under_a_name_that_the_lake_already_has() {
    let scene = Scene::new("CREATE TABLE t (id int, card text); CREATE TABLE former (a int)");
    scene.configure_table("t", NO_CARD);
    scene.run();
    scene.db.execute("DROP TABLE former; ALTER TABLE t RENAME TO former; CREATE TABLE u (b int, card text)");
    scene.configure_table("u", NO_CARD);
    scene.run_refusing(&[("former", &["would not apply"])]);
}
