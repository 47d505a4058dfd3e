//! `status`, for a person and for a monitor.

use crate::scene::{BY_MONTH, PAYMENTS, Scene};

#[test]
fn tells_age_size_and_what_is_failing() {
    let scene = Scene::new(PAYMENTS);
    scene.datapump(&["status"]).ok().says(&["no tables yet"]);
    scene.datapump(&["status", "--max-age", "26h"]).exits(1);

    scene.db.execute("CREATE TABLE notas AS SELECT 1.5::numeric(5,2) AS value");
    scene.configure_table("pagamentos", &format!("{BY_MONTH}keep_history = true"));
    scene.run();
    scene.db.execute("DELETE FROM pagamentos WHERE id <= 31");
    let export = scene.run().json()["export"].clone();
    let table = scene.datapump(&["status", "--json", "--max-age", "26h"]).ok().table("pagamentos");
    assert_eq!((&table["rows"], &table["partitions"], &table["export"]), (&700.into(), &23.into(), &export));
    assert_eq!((&table["purgeable_rows"], &table["areas"]["archived"]["rows"]), (&700.into(), &31.into()));
    assert_eq!(
        scene.datapump(&["status", "--json", "--max-age", "1ms"]).exits(1).table("notas")["status"],
        "old"
    );

    // A later run of another table does not hide the failure.
    scene.db.execute("INSERT INTO notas VALUES ('NaN')");
    scene.run_failing("notas");
    scene.datapump(&["run", "--table", &scene.name("pagamentos")]).ok();
    scene.datapump(&["status"]).exits(1).says(&["FAILING", "NaN", "700", "never"]);
    scene.datapump(&["status", "--table", &scene.name("pagamentos")]).ok();

    scene.db.execute("DROP TABLE notas");
    scene.run();
    assert_eq!(scene.datapump(&["status", "--json"]).ok().table("notas")["status"], "removed");
}
