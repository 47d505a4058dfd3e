//! What a run does to the rows of `longterm/`.

use crate::scene::{BY_MONTH, PAYMENTS, Scene};
use crate::steps::{by, each};

pub const KEPT: &str = "partition_by = [{ name = 'p', expr = 'yr' }]\nkeep_history = true\n";

/// Tables with the rows 1 to 4: two in each of the years 21 and 22.
pub fn ledgers(names: &[&str]) -> Scene {
    let create = |name: &&str| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, yr int, v text);
             INSERT INTO {name} VALUES (1, 21, 'a'), (2, 21, 'b'), (3, 22, 'c'), (4, 22, 'd');"
        )
    };
    Scene::new(&names.iter().map(create).collect::<String>())
}

fn a_purge_loses_nothing(scene: &Scene) {
    scene.configure_table("pagamentos", &format!("{BY_MONTH}keep_history = true\nview = 'longterm'"));
    scene.night("CREATE TABLE ever AS TABLE pagamentos");
    let before = scene.files("longterm", "pagamentos");
    let ran = scene.night(
        "DELETE FROM pagamentos WHERE payment_date < '2023-03-16';
         INSERT INTO pagamentos VALUES (900, '2023-03-20', 1, 'late'); INSERT INTO ever VALUES (900, '2023-03-20', 1, 'late')",
    );
    assert_eq!(["rows_archived", "rows_replaced"].map(|of| ran.count("pagamentos", of)), [74, 0]);
    scene.assert_holds("catalog", "pagamentos", "pagamentos");
    scene.assert_holds("longterm", "pagamentos", "ever");
    let after = scene.files("longterm", "pagamentos");
    assert_eq!(
        before.iter().filter(|file| !after.contains(file)).count(),
        1,
        "only the half month is written"
    );
    assert_eq!(scene.saved("pagamentos", "id"), "");
    assert_eq!(scene.query("SELECT count(*) FROM {db}.pagamentos WHERE ano = 2023 AND mes < 4"), ["91"]);

    let before = scene.published();
    scene.datapump(&["run", "--full"]).ok();
    assert!(scene.published() == before);
}

#[test]
fn a_purge_loses_nothing_on_a_folder() {
    a_purge_loses_nothing(&Scene::new(PAYMENTS));
}

#[test]
fn a_purge_loses_nothing_on_s3() {
    a_purge_loses_nothing(&Scene::on_s3(PAYMENTS));
}

#[test]
fn rows_change_move_leave_and_come_back_as_the_settings_say() {
    let tables = ["plain", "updating", "forgetful", "whole"];
    let scene = ledgers(&tables);
    scene.configure_tables(&[
        ("plain", KEPT),
        ("updating", &format!("{KEPT}update_changed_rows = true")),
        ("forgetful", &format!("{KEPT}keep_deleted_rows = false")),
        ("whole", "keep_history = true"),
    ]);
    let state = |table| [scene.history(table, "id, yr, v"), scene.saved(table, "id, yr, v")];
    scene.run();
    scene.night(&each(&tables, "DELETE FROM $ WHERE id < 4; UPDATE $ SET yr = 23, v = NULL"));
    for table in tables {
        assert_eq!(state(table), ["1|21|a 2|21|b 3|22|c 4|23|-", "4|22|d"], "{table}");
    }
    scene.night(&each(
        &tables,
        "INSERT INTO $ VALUES (1, 23, 'moved'), (3, 22, 'c'); UPDATE $ SET v = 'e' WHERE id = 4",
    ));
    assert_eq!(state("plain"), ["1|21|a 1|23|moved 2|21|b 3|22|c 4|23|e", "4|22|d 4|23|-"]);
    assert_eq!(state("updating"), ["1|23|moved 2|21|b 3|22|c 4|23|e", "1|21|a 4|22|d 4|23|-"]);
    assert_eq!(state("whole"), state("updating"));

    scene.night(&each(&tables, "DELETE FROM $ WHERE id = 4; INSERT INTO $ VALUES (2, 21, 'back')"));
    assert_eq!(state("plain"), ["1|21|a 1|23|moved 2|21|back 3|22|c 4|23|e", "2|21|b 4|22|d 4|23|-"]);
    assert_eq!(state("forgetful"), ["1|23|moved 2|21|back 3|22|c", "1|21|a 2|21|b 4|22|d 4|23|e 4|23|-"]);
}

#[test]
fn one_corrected_row_rewrites_one_archived_file_whatever_the_key() {
    let keys = [
        ("serial", "n", "a"),
        ("words", "'clé ' || n", "a"),
        ("random", "md5(n::text)::uuid", "a"),
        ("pair", "n % 7", "a, n"),
    ];
    let create = |(table, value, key): &(&str, &str, &str)| {
        format!(
            "CREATE TABLE {table} AS SELECT {value} AS a, n, n / 50 AS yr FROM generate_series(0, 1999) n;
             ALTER TABLE {table} ADD PRIMARY KEY ({key}); CREATE TABLE {table}_ever AS TABLE {table};"
        )
    };
    let scene = Scene::new(&keys.iter().map(create).collect::<String>());
    let (tables, settings) = (keys.map(|key| key.0), format!("{KEPT}update_changed_rows = true"));
    scene.configure_tables(&tables.map(|table| (table, settings.as_str())));
    scene.run();
    scene.night(&each(&tables, "DELETE FROM $"));
    let before = tables.map(|table| scene.files("longterm", table));
    scene.night(&each(
        &tables,
        "UPDATE $_ever SET yr = 99 WHERE n = 777; INSERT INTO $ SELECT * FROM $_ever WHERE n = 777",
    ));
    for (table, before) in tables.iter().zip(before) {
        let after = scene.files("longterm", table);
        assert_eq!(before.iter().filter(|file| !after.contains(file)).count(), 1, "{table}");
        scene.assert_holds("longterm", table, &format!("{table}_ever"));
        assert_eq!(scene.saved(table, "n, yr"), "777|15");
    }
}

#[test]
fn changed_when_picks_the_rows_of_the_gap_between_runs_too() {
    let scene = ledgers(&["t"]);
    let recent = "update_changed_rows = true\nchanged_when = \"touched > now() - interval '1 millisecond'\"";
    scene.configure_table("t", &format!("{KEPT}{recent}"));
    scene.night("ALTER TABLE t ADD touched timestamptz");
    scene.night("DELETE FROM t");
    scene.night(
        "INSERT INTO t VALUES (1, 23, 'recent', now()), (2, 23, 'old', now() - interval '1 day'), (3, 23, 'unknown', NULL);
         SELECT pg_sleep(0.05)",
    );
    assert_eq!(scene.history("t", "id, v"), "1|recent 2|b 2|old 3|c 3|unknown 4|d");
    assert_eq!(scene.saved("t", "id, v"), "1|a");

    scene.configure_table("t", &format!("{KEPT}update_changed_rows = true"));
    scene.run();
    assert_eq!(scene.history("t", "id, v"), "1|recent 2|old 3|unknown 4|d");
}

#[test]
fn without_a_key_duplicates_are_counted_and_an_update_needs_a_decision() {
    let tables = ["logged", "keyed"];
    let scene = Scene::new(&each(&tables, "CREATE TABLE $ (id int, yr int, v text)"));
    scene.configure_tables(&tables.map(|table| (table, KEPT)));
    scene.night("INSERT INTO logged VALUES (1, 21, 'a'), (1, 21, 'a'), (2, 22, NULL); INSERT INTO keyed VALUES (1, 21, 'a')");
    scene.night(
        "DELETE FROM logged WHERE ctid = (SELECT min(ctid) FROM logged); INSERT INTO logged VALUES (2, 22, NULL)",
    );
    assert_eq!(scene.history("logged", "id, v"), "1|a 1|a 2|- 2|-");

    scene.db.execute(&each(&tables, "UPDATE $ SET v = 'new' WHERE id = 1"));
    scene.run_refusing(&tables.map(|table| (table, &["no key", "key = [", "append_only = true"][..])));
    scene.configure_tables(&[
        ("logged", &format!("{KEPT}append_only = true")),
        ("keyed", &format!("{KEPT}key = ['id']")),
    ]);
    scene.run();
    assert_eq!(
        [scene.history("logged", "id, v"), scene.saved("logged", "id")],
        ["1|a 1|a 1|new 2|- 2|-", ""]
    );
    assert_eq!([scene.history("keyed", "id, v"), scene.saved("keyed", "id, v")], ["1|new", "1|a"]);
}

#[test]
fn a_key_that_is_not_one_fails_the_table_and_shows_the_value_only_on_the_terminal() {
    let tables = ["twice", "far_apart", "nullable", "misspelt", "numeric_test", "keyless"];
    let scene = Scene::new(&each(&tables, "CREATE TABLE $ AS SELECT 'k-4711' AS id, 21 AS yr"));
    let keyed = format!("{KEPT}key = ['id']\n");
    scene.configure_tables(&tables.map(|table| (table, keyed.as_str())));
    scene.run();
    scene.db.execute(
        "INSERT INTO twice VALUES ('k-4711', 21); INSERT INTO far_apart VALUES ('k-4711', 22);
         ALTER TABLE nullable ADD UNIQUE (id); INSERT INTO nullable VALUES (NULL, 21)",
    );
    scene.configure_tables(&[
        ("twice", &keyed),
        ("far_apart", &keyed),
        ("nullable", &keyed),
        ("misspelt", &format!("{KEPT}key = ['idd']")),
        ("numeric_test", &format!("{keyed}update_changed_rows = true\nchanged_when = 'yr + 1'")),
        ("keyless", &format!("{KEPT}update_changed_rows = true")),
    ]);
    let ran = scene.run_refusing(&[
        ("twice", &["not unique"]),
        ("far_apart", &["not unique"]),
        ("nullable", &["NULL"]),
        ("misspelt", &["Did you mean \"id\""]),
        ("numeric_test", &["changed_when (line", "true or false"]),
        ("keyless", &["Set key"]),
    ]);
    assert!(ran.stderr.contains("k-4711") && !ran.stdout.contains("k-4711"), "{ran:#?}");
}

#[test]
fn a_key_in_the_path_and_a_pause_in_keeping_history_lose_nothing() {
    let scene = ledgers(&["t"]);
    let settings = by("id", "id") + "keep_history = true";
    scene.configure_table("t", &settings);
    scene.run();
    scene.configure_table("t", &by("p", "yr"));
    scene.night("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2; ALTER TABLE t RENAME v TO w");
    assert_eq!(scene.query("SELECT v FROM {db}_longterm.t WHERE id < 3 ORDER BY id"), ["a", "b"]);
    scene.configure_table("t", &settings);
    scene.run();
    assert_eq!([scene.history("t", "id, w"), scene.saved("t", "id, w")], ["1|a 2|x 3|c 4|d", "2|b"]);
}
