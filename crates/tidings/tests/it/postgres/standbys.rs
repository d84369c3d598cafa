//! A node's database becomes a standby, or stops taking its writes in another way.

use tidings_testbed::Postgres;

use crate::rig::{Installation, Place, Process, Receiver, Reply, eventually, session};

async fn until_readiness_is(node: &Process, status: u16) {
    let has_status = async || (node.operator.get("/readyz").await.status == status).then_some(());
    eventually(&format!("/readyz to answer {status}"), has_status).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_database_comes_back_as_a_standby_is_not_ready_until_it_finds_the_primary() {
    let mut first = Postgres::start(&["fsync=off"], &[]).unwrap();
    let installation = Installation(Place::on(Some(first.database().unwrap())));
    let second = first.standby().unwrap();
    let name = &installation.0.database().name;
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{name}",
        first.port, second.port
    );
    let node = installation.start(&["--dev", "--database-url", &url]).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let demo = node.demo();
    demo.subscribe("a", &receiver.url("/"), serde_json::json!({}))
        .await;
    demo.publish("t").await;
    demo.count_reaches("a", "success", 1).await;

    // For a while, both hosts answer reads and neither takes writes.
    second.catch_up_with(&first).unwrap();
    first.stop("fast").unwrap();
    first.resume_as_standby_of(&second).unwrap();
    for _ in 0..20 {
        demo.get("/readyz").await.is_problem(503, "unavailable");
    }
    demo.get("/healthz").await.is(200);

    second.promote().unwrap();
    until_readiness_is(&node, 200).await;
    demo.publish("t").await;
    demo.count_reaches("a", "success", 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_passes_over_a_standby_however_the_hosts_are_listed() {
    let primary = Postgres::start(&["fsync=off"], &[]).unwrap();
    let installation = Installation(Place::on(Some(primary.database().unwrap())));
    let standby = primary.standby().unwrap();
    let name = &installation.0.database().name;

    let listed = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{name}",
        standby.port, primary.port
    );
    let in_query = format!(
        "postgres:///{name}?user=postgres&port={},{}",
        standby.port, primary.port
    );
    for url in [
        format!("{listed}?target_session_attrs=any"),
        format!("{listed}?target_session_attrs=read-write"),
        format!("{listed}?target_session_attrs=primary"),
        format!("{in_query}&host=127.0.0.1,127.0.0.1"),
        format!("{in_query}&hostaddr=127.0.0.1,127.0.0.1"),
    ] {
        let node = installation.start(&["--dev", "--database-url", &url]).await;
        node.demo().publish("t").await;
    }

    let only_standby = format!("postgres://postgres@127.0.0.1:{}/{name}", standby.port);
    let said =
        Installation::refusal(&mut installation.serve(&["--database-url", &only_standby])).await;
    assert!(said.contains("it is a standby"), "{said}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_can_read_but_cannot_renew_its_lease_is_not_ready() {
    let installation = Installation::new();
    let node = installation.start(&[]).await;
    let blocker = session(installation.0.database()).await;
    blocker
        .batch_execute("BEGIN; LOCK tidings.nodes IN EXCLUSIVE MODE")
        .await
        .unwrap();
    until_readiness_is(&node, 503).await;
    blocker.batch_execute("ROLLBACK").await.unwrap();
    until_readiness_is(&node, 200).await;
}
