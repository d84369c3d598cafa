//! A node's database becomes a standby, or stops taking its writes in another way.

use serde_json::json;
use tidings_testbed::Postgres;

use super::{proxy::LimitedProxy, until_sessions};
use crate::harness::{
    Installation, Receiver, Reply, ServerProcess, TestStore, connect_postgres, eventually,
};

async fn until_readiness_is(node: &ServerProcess, status: u16) {
    let has_status = async || (node.operator.get("/readyz").await.status == status).then_some(());
    eventually(&format!("/readyz to answer {status}"), has_status).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_database_comes_back_as_a_standby_is_not_ready_until_it_finds_the_primary() {
    let mut first = Postgres::start(&["fsync=off"], &[]).unwrap();
    let installation = Installation::with_store(TestStore::with_database(Some(
        first.create_database().unwrap(),
    )));
    let second = first.standby().unwrap();
    let name = &installation.store.expect_postgres().name;
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{name}",
        first.port, second.port
    );

    let node = installation.start(&["--dev", "--database-url", &url]).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let demo = node.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish("t").await;
    demo.wait_for_deliveries("a", "success", 1).await;

    // For a while, both hosts answer reads and neither takes writes.
    second.catch_up_with(&first).unwrap();
    first.stop("fast").unwrap();
    first.resume_as_standby_of(&second).unwrap();
    for _ in 0..20 {
        demo.get("/readyz").await.expect_problem(503, "unavailable");
    }
    demo.get("/healthz").await.expect_status(200);

    second.promote().unwrap();
    until_readiness_is(&node, 200).await;
    demo.publish("t").await;
    demo.wait_for_deliveries("a", "success", 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_passes_over_a_standby_however_the_hosts_are_listed() {
    let primary = Postgres::start(&["fsync=off"], &[]).unwrap();
    let installation = Installation::with_store(TestStore::with_database(Some(
        primary.create_database().unwrap(),
    )));
    let standby = primary.standby().unwrap();
    let name = &installation.store.expect_postgres().name;

    let hosts_in_authority = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{name}",
        standby.port, primary.port
    );
    let hosts_in_query = format!(
        "postgres:///{name}?user=postgres&port={},{}",
        standby.port, primary.port
    );

    for url in [
        format!("{hosts_in_authority}?target_session_attrs=any"),
        format!("{hosts_in_authority}?target_session_attrs=read-write"),
        format!("{hosts_in_authority}?target_session_attrs=primary"),
        format!("{hosts_in_query}&host=127.0.0.1,127.0.0.1"),
        format!("{hosts_in_query}&hostaddr=127.0.0.1,127.0.0.1"),
    ] {
        let node = installation.start(&["--dev", "--database-url", &url]).await;
        node.demo().publish("t").await;
    }

    let only_standby = format!("postgres://postgres@127.0.0.1:{}/{name}", standby.port);
    let error = Installation::expect_failure(
        &mut installation.serve_command(&["--database-url", &only_standby]),
    )
    .await;
    assert!(error.contains("it is a standby"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_can_read_but_cannot_renew_its_lease_is_not_ready() {
    let installation = Installation::new();
    let node = installation.start(&[]).await;

    let blocker = connect_postgres(installation.store.expect_postgres()).await;
    blocker
        .batch_execute("BEGIN; LOCK tidings.nodes IN EXCLUSIVE MODE")
        .await
        .unwrap();
    until_readiness_is(&node, 503).await;

    blocker.batch_execute("ROLLBACK").await.unwrap();
    until_readiness_is(&node, 200).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_a_synchronous_standby_is_away_nothing_is_acknowledged_and_no_session_is_left() {
    const OURS_WAIT: &str = "wait_event = 'SyncRep' AND application_name = 'tidings'";
    const OTHERS_WAIT: &str = "wait_event = 'SyncRep' AND application_name <> 'tidings'";

    let primary = Postgres::start(&["fsync=off", "synchronous_standby_names=*"], &[]).unwrap();
    let mut standby = primary.standby().unwrap();
    let installation = Installation::with_store(TestStore::with_database(Some(
        primary.create_database().unwrap(),
    )));
    let database = installation.store.expect_postgres();
    let proxy = LimitedProxy::start(database, Some("0A000")).await;
    let flags = ["--dev", "--database-url", &proxy.url];
    let node = installation.start(&flags).await;
    let demo = node.demo();
    installation.store.wait_for_readers().await;

    standby.stop("fast").unwrap();
    let application = connect_postgres(database).await;
    let other_commit =
        tokio::spawn(async move { application.batch_execute("CREATE TABLE orders ()").await });
    until_sessions(database, 1, OTHERS_WAIT).await;

    let event = json!({"type": "t", "id": "1"});
    let answer = demo.post("/api/events", event.clone()).await;
    answer.expect_problem(503, "unavailable");
    let ours_wait_long = format!("{OURS_WAIT} AND query_start < now() - interval '12s'");
    until_sessions(database, 0, &ours_wait_long).await;
    until_sessions(database, 1, OTHERS_WAIT).await;
    eventually("the cause to be logged", async || {
        node.output().contains("synchronous standby").then_some(())
    })
    .await;

    // Only the primary has the event, so a retry is not answered until the standby has it too.
    let retry = tokio::spawn(async move { demo.post("/api/events", event).await });
    let streams_are_locked = format!(
        "{OURS_WAIT} AND pid IN (SELECT pid FROM pg_locks \
         WHERE relation = 'streams'::regclass AND mode <> 'AccessShareLock')"
    );
    until_sessions(database, 1, &streams_are_locked).await;
    assert!(!retry.is_finished());

    standby.resume().unwrap();
    assert_eq!(retry.await.unwrap().expect_status(200)["duplicate"], true);
    other_commit.await.unwrap().unwrap();
}
