//! Which directory each row goes to, and the direct copy beside it.

use crate::scene::{BY_MONTH, PAYMENTS, Scene};
use crate::steps::by;

fn awkward_values_stay_one_directory_each(scene: &Scene) {
    scene.db.execute(
        r#"CREATE TABLE tags (id serial, tag text);
        INSERT INTO tags (tag) VALUES (NULL), ('NULL'), ('a=b'), ('up/down'), ('/'), ('..'), ('.'), ('100%'), ('%2F'),
            ('a b+c'), (' '), ('ação 🙂'), (E'two\nlines'), ('it''s "x"'), ('back\slash'), ('x#1'), ('?&<>|~`'), ('*');
        CREATE TABLE days (id serial, day date, open bool);
        INSERT INTO days (day, open) VALUES ('2025-06-07', true), (NULL, false), ('infinity', NULL), ('-infinity', true)"#,
    );
    let two = "partition_by = [{ name = 'day', expr = 'day' }, { name = 'open', expr = 'open' }]";
    scene.configure_tables(&[("tags", &(by("tag", "tag") + "keep_history = true")), ("days", two)]);
    scene.run();
    for table in ["tags", "days"] {
        scene.assert_holds("catalog", table, table);
        scene.assert_holds("direct", table, table);
    }
    let directories = scene.directories("catalog", "tags");
    assert!(directories.len() == 18 && directories.iter().all(|path| !path.contains('/')), "{directories:?}");
    assert_eq!(
        scene.query("SELECT id FROM {db}_catalog.tags WHERE tag IN ('up/down', '%2F') ORDER BY 1"),
        ["4", "9"]
    );
    assert_eq!(scene.query("SELECT id FROM {db}_catalog.days WHERE day IS NULL"), ["2"]);

    let before = scene.published();
    assert_eq!(scene.run().status("tags"), "unchanged");
    assert!(scene.published() == before);
    scene.night("CREATE TABLE all_tags AS TABLE tags; DELETE FROM tags WHERE id > 1");
    scene.assert_holds("catalog", "tags", "tags");
    scene.assert_holds("longterm", "tags", "all_tags");
}

#[test]
fn awkward_values_on_a_folder() {
    awkward_values_stay_one_directory_each(&Scene::new(""));
}

#[test]
fn awkward_values_on_s3() {
    awkward_values_stay_one_directory_each(&Scene::on_s3(""));
}

#[test]
fn a_value_that_a_path_would_lose_needs_a_partition_name_of_its_own() {
    let scene = Scene::new(
        "CREATE TABLE blank (id serial, k text); INSERT INTO blank (k) VALUES (NULL), ('NULL'), ('');
         CREATE TABLE word (id serial, k text); INSERT INTO word (k) VALUES (NULL), ('__HIVE_DEFAULT_PARTITION__')",
    );
    scene.configure_tables(&[("blank", &by("k", "k")), ("word", &by("k", "k"))]);
    scene.run_refusing(&[("blank", &["empty string", "k_part"]), ("word", &["k_part"])]);
    scene.configure_tables(&[("blank", &by("k_part", "k")), ("word", &by("k_part", "k"))]);
    scene.run();
    scene.assert_holds("catalog", "blank", "blank");
    scene.assert_holds("catalog", "word", "word");
}

#[test]
fn a_day_begins_in_the_clusters_zone_and_never_in_the_sessions_or_the_machines() {
    let scene = Scene::new("CREATE TABLE visits AS SELECT timestamptz '2024-12-31 19:30+00' AS at");
    scene.db.execute(&format!("ALTER DATABASE {} SET TimeZone = 'Asia/Tokyo'", scene.db.name()));
    let daily = scene.section("visits", &by("day", "CAST(at AS DATE)"));
    for (zone, directory) in [("", "day=2024-12-31"), ("time_zone = 'Asia/Kolkata'", "day=2025-01-01")] {
        scene.configure(&format!("{zone}\n{daily}"));
        assert!(scene.command(&["run"]).env("TZ", "Pacific/Fiji").output().unwrap().status.success());
        assert_eq!(scene.directories("catalog", "visits"), [directory]);
        scene.assert_holds("catalog", "visits", "visits");
    }
}

#[test]
fn layouts_and_the_direct_copy_follow_the_settings_and_only_changed_partitions_are_written() {
    let scene = Scene::new(PAYMENTS);
    let replaced = format!("{BY_MONTH}replace_direct_copy = true");
    let all_in_path = "partition_by = [{ name = 'status', expr = 'status' }]";
    for (settings, in_catalog, in_direct) in
        [("", 1, 0), (&replaced, 24, 0), (all_in_path, 1, 1), ("", 1, 0), (BY_MONTH, 24, 24)]
    {
        scene.configure_table("pagamentos", settings);
        scene.run();
        assert_eq!(
            ["catalog", "direct"].map(|area| scene.files(area, "pagamentos").len()),
            [in_catalog, in_direct]
        );
        scene.assert_holds("catalog", "pagamentos", "pagamentos");
        assert_eq!(scene.query("SELECT count(status) FROM {db}.pagamentos"), ["731"]);
    }
    let before = scene.files("catalog", "pagamentos");
    for id in 1..=4 {
        let ran = scene.night(&format!("UPDATE pagamentos SET amount = 0 WHERE id = {id}"));
        assert_eq!(
            ["partitions_written", "partitions_unchanged"].map(|of| ran.count("pagamentos", of)),
            [1, 23]
        );
    }
    assert_eq!(scene.files("catalog", "pagamentos")[1..], before[1..]);
    scene.assert_holds("direct", "pagamentos", "pagamentos");
}

#[test]
fn a_wrong_setting_fails_its_table_with_the_line_and_the_cure() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("clash", &by("id", "id % 2"), &["line 8", "id"]),
        ("clock", &by("p", "current_date"), &["clock"]),
        ("chance", &by("p", "random() < 0.5"), &["random"]),
        ("fraction", &by("p", "id * 0.5"), &["integer, string, boolean or date"]),
        ("function", &by("p", "yeer(day)"), &["yeer", "year"]),
        ("by_zero", &by("p", "1 / (id - 1)"), &["partition p", "zero"]),
        ("sort", "sort_by = ['dai DESC']", &["sort_by (line", "Did you mean \"day\""]),
        ("hidden", "exclude_columns = ['Day']", &["exclude_columns (line", "Did you mean \"day\""]),
        ("hidden_input", &(by("p", "year(day)") + "exclude_columns = ['day']"), &["day", "exclude_columns"]),
        ("nothing_left", "exclude_columns = ['id', 'day']", &["no column is left"]),
        ("retyped", "types = { day = 'bigint' }", &["types (line", "day"]),
    ];
    let create =
        |(table, ..): &(&str, _, _)| format!("CREATE TABLE {table} AS SELECT 1 AS id, current_date AS day;");
    let scene = Scene::new(&cases.iter().map(create).collect::<String>());
    scene.run();
    scene.configure_tables(&cases.iter().map(|(table, settings, _)| (*table, *settings)).collect::<Vec<_>>());
    scene.run_refusing(&cases.iter().map(|(table, _, words)| (*table, *words)).collect::<Vec<_>>());
}

#[test]
fn a_table_whose_only_column_would_move_to_the_path_is_refused() {
    let scene = Scene::new("CREATE TABLE lone AS SELECT n % 2 AS k FROM generate_series(1, 5) n");
    scene.configure_table("lone", &by("k", "k"));
    scene.run_refusing(&[("lone", &["partition_by", "name"])]);
}
