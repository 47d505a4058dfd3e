use datapump_testkit::{Database, Postgres, PostgresOptions};

#[tokio::test]
async fn a_session_keeps_its_transaction_to_itself() {
    let database = Database::named("odd \"name\"");
    database.execute("CREATE TABLE t (a int, b text)");
    let session = database.session();
    session.execute("BEGIN; INSERT INTO t VALUES (1, NULL)");
    assert_eq!(database.value("SELECT count(*) FROM t"), "0");
    session.execute("COMMIT");
    assert_eq!(database.rows("TABLE t"), [[Some("1".to_owned()), None]]);
}

#[test]
fn a_private_server_recovers_feeds_a_standby_and_leaves_nothing() {
    let server =
        Postgres::start(PostgresOptions::default().tls().password("it's").setting("work_mem", "5MB"));
    let database = server.database();
    assert_eq!(database.value("SELECT current_setting('ssl') || current_setting('work_mem')"), "on5MB");
    database.execute("CREATE TABLE t AS SELECT 1 a; CREATE UNLOGGED TABLE lost AS SELECT 1");
    server.restart();
    assert_eq!(database.value("SELECT count(*) FROM lost"), "1");
    server.crash();
    assert_eq!(database.value("SELECT count(*) FROM lost"), "0");

    let standby = server.standby();
    database.execute("INSERT INTO t VALUES (2)");
    standby.catch_up_with(&server);
    let copy = standby.existing_database(database.name());
    assert_eq!(copy.value("SELECT sum(a) FROM t WHERE pg_is_in_recovery()"), "3");

    let folder = server.socket_folder();
    drop((server, database));
    assert!(!folder.exists());
}
