//! A table copied, partitioned and queried, on a folder and on S3.

use crate::scene::{BY_MONTH, PAYMENTS, Scene, assert_has};

const WITH_MONTHS: &str = "SELECT *, extract(year FROM payment_date)::int AS ano, extract(month FROM payment_date)::int AS mes FROM pagamentos";

fn copies_partitions_and_prunes(scene: &Scene) {
    scene
        .db
        .execute("CREATE TABLE clientes AS SELECT n AS id, 'c' || n AS code FROM generate_series(1, 50) n");
    scene.configure_table("pagamentos", BY_MONTH);
    let report = scene.run().table("pagamentos");
    assert_eq!((&report["rows"], &report["partitions_written"]), (&731.into(), &24.into()));
    scene.assert_holds("catalog", "clientes", "clientes");
    scene.assert_holds("catalog", "pagamentos", WITH_MONTHS);
    scene.assert_holds("direct", "pagamentos", "pagamentos");
    assert!(scene.files("catalog", "pagamentos")[14].starts_with("ano=2024/mes=03/"));

    let sql = format!(
        "SELECT sum(amount) FROM prod_{}_catalog.pagamentos WHERE ano = 2024 AND mes = 3",
        scene.db.name()
    );
    let sum =
        scene.db.value("SELECT sum(amount) FROM pagamentos WHERE to_char(payment_date, 'YYYYMM') = '202403'");
    scene.datapump(&["query", &sql]).ok().says(&[&sum, "Read 1 of 24 files"]);

    let before = scene.published();
    assert_eq!(scene.run().table("pagamentos")["status"], "unchanged");
    assert_eq!(scene.datapump(&["run", "--json", "--full"]).ok().table("pagamentos")["status"], "unchanged");
    assert!(scene.published() == before);

    scene.configure_table("pagamentos", &format!("{BY_MONTH}replace_direct_copy = true"));
    scene.run();
    assert_eq!(scene.files("direct", "pagamentos"), [""; 0]);
    assert_eq!(scene.query("SELECT count(*) FROM {db}.pagamentos WHERE ano = 2023"), ["365"]);

    scene.configure_table("pagamentos", "partition_by = [{ name = 'ano', expr = 'year(paymentdate)' }]");
    assert_has(&scene.run_failing("pagamentos"), &["line 8", "Did you mean \"payment_date\""]);
}

#[test]
fn on_a_folder() {
    copies_partitions_and_prunes(&Scene::new(PAYMENTS));
}

#[test]
fn on_s3() {
    copies_partitions_and_prunes(&Scene::on_s3(PAYMENTS));
}
