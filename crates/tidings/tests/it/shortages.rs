//! The machine runs out of disk or of file descriptors, and then has some again.
#![cfg(target_os = "linux")]

use std::time::Instant;

use rlimit::Resource;
use serde_json::json;

use crate::harness::{
    ApiClient, Installation, Receiver, Reply, TestServer, connect_postgres, eventually, random_word,
};

/// Makes PostgreSQL fail inserts with the error that it gives for a full disk.
const SIMULATE_FULL_DISK: &str =
    "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER full_disk BEFORE INSERT ON events EXECUTE FUNCTION full_disk();
    CREATE TRIGGER full_disk BEFORE INSERT ON ended EXECUTE FUNCTION full_disk()";

async fn until_readiness_is(api: &ApiClient, status: u16) {
    eventually(&format!("/readyz to answer {status}"), async || {
        (api.get("/readyz").await.status == status).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_nobody_publishes_to_finds_out_that_the_disk_is_full_and_that_it_no_longer_is()
{
    let installation = Installation::new();
    let store = &installation.store;
    let server = installation
        .start_after_script("trap '' XFSZ", &["--dev"])
        .await;
    let demo = server.demo();
    let events_before = store.query_number("SELECT COUNT(*) FROM events");

    let old_limit = server.set_soft_limit(Resource::FSIZE, 0);
    store.execute_by_dialect("", SIMULATE_FULL_DISK);
    until_readiness_is(&demo, 503).await;

    server.set_soft_limit(Resource::FSIZE, old_limit);
    store.execute_by_dialect("", "DROP FUNCTION full_disk CASCADE");
    until_readiness_is(&demo, 200).await;

    let events_after = store.query_number("SELECT COUNT(*) FROM events");
    assert_eq!(events_after, events_before, "a trial write was kept");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_is_not_ready_while_its_trial_write_hangs() {
    let server = TestServer::start("").await;
    let client = connect_postgres(server.store.expect_postgres()).await;
    let lock = "BEGIN; LOCK TABLE tidings.events IN SHARE MODE";
    client.batch_execute(lock).await.unwrap();

    until_readiness_is(&server.operator, 503).await;

    // The statement has not timed out yet, so the node is ready as soon as the statement ends.
    let waiting = "pg_locks WHERE NOT granted AND relation = 'events'::regclass";
    assert_eq!(server.count_rows(waiting), 1);
    drop(client);
    until_readiness_is(&server.operator, 200).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn failing_commits_cause_at_most_one_trial_write_a_second() {
    let server = TestServer::start("").await;
    server.store.execute_sql(
        "CREATE SEQUENCE tidings.trials;
        CREATE FUNCTION pass_only_trials() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.event_type <> '' THEN RAISE disk_full; END IF;
            PERFORM nextval('tidings.trials');
            RETURN NEW;
        END $$;
        CREATE TRIGGER pass_only_trials BEFORE INSERT ON events
            FOR EACH ROW EXECUTE FUNCTION pass_only_trials()",
    );

    let start = Instant::now();
    for _ in 0..10 {
        let answer = server.acme.post("/api/events", json!({"type": "t"})).await;
        answer.expect_status(503);
        server.operator.get("/readyz").await.expect_status(200);
    }

    let allowed = 1..=start.elapsed().as_secs() + 1;
    let trials = server
        .store
        .query_number("SELECT nextval('tidings.trials') - 1");
    assert!(allowed.contains(&u64::from(trials)), "{trials}");
}

#[tokio::test]
async fn a_node_is_not_ready_while_only_small_writes_fit() {
    let installation = Installation::on_sqlite();
    let server = installation
        .start_after_script("trap '' XFSZ", &["--dev"])
        .await;
    let demo = server.demo();
    installation.store.wait_for_readers().await;

    let log = installation.path("tidings-data/tidings.db-wal");
    let limit = log.metadata().unwrap().len() + 500_000;
    let old_limit = server.set_soft_limit(Resource::FSIZE, limit);
    demo.publish("t").await;
    let large_event = json!({"type": "t", "data": random_word(900_000)});
    demo.post("/api/events", large_event)
        .await
        .expect_problem(503, "unavailable");
    until_readiness_is(&demo, 503).await;

    server.set_soft_limit(Resource::FSIZE, old_limit);
    until_readiness_is(&demo, 200).await;
}

#[tokio::test]
async fn a_full_disk_is_503_and_loses_nothing_and_all_goes_on_when_there_is_room() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Hang).await;
    // With SIGXFSZ ignored, a write over the file size limit fails and does not end the process.
    let server = installation
        .start_after_script("trap '' XFSZ", &["--dev", "--timeout", "60s"])
        .await;
    let demo = server.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish_many(5).await;
    receiver.wait_for_requests(5).await;

    // No file can be written now, and that includes the log.
    let old_limit = server.set_soft_limit(Resource::FSIZE, 0);
    installation
        .store
        .execute_by_dialect("", SIMULATE_FULL_DISK);
    receiver.set_reply(Reply::Status(204));
    eventually("the outcomes to be refused", async || {
        (demo.metric("commit_failures_total").await > 0.0).then_some(())
    })
    .await;

    for answer in [
        demo.post("/api/events", json!({"type": "t"})).await,
        demo.put("/api/resources/r", json!({})).await,
    ] {
        answer.expect_problem(503, "unavailable");
        assert_eq!(answer.headers["retry-after"], "1");
    }
    assert_eq!(demo.list("/api/events?type=t").await.len(), 5);
    until_readiness_is(&demo, 503).await;
    assert_eq!(demo.metric("store_writable").await, 0.0);
    demo.get("/healthz").await.expect_status(200);

    server.set_soft_limit(Resource::FSIZE, old_limit);
    installation
        .store
        .execute_by_dialect("", "DROP FUNCTION full_disk CASCADE");
    until_readiness_is(&demo, 200).await;
    assert_eq!(demo.metric("store_writable").await, 1.0);
    demo.publish("t").await;

    let ended = demo.wait_for_deliveries("a", "success", 6).await;
    assert!(ended.iter().all(|delivery| delivery["attemptCount"] == 1));
    assert_eq!(receiver.count(), 6);
    installation.store.wait_for_readers().await;
}

#[tokio::test]
async fn a_lack_of_descriptors_spends_no_attempt() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let server = installation.start(&["--dev"]).await;
    let demo = server.demo();
    let no_retries = json!({"retry": {"delaysSeconds": []}});
    demo.create_endpoint("a", &receiver.url("/"), no_retries)
        .await;
    installation.store.wait_for_readers().await;

    let old_limit = server.set_soft_limit(Resource::NOFILE, 0);
    demo.publish_many(3).await;

    eventually("a second round", async || {
        (demo.metric("attempts_postponed_total").await > 3.0).then_some(())
    })
    .await;
    assert!(server.output().contains("lack of file descriptors"));
    demo.post("/api/webhooks/a/test", json!({}))
        .await
        .expect_problem(503, "unavailable");

    server.set_soft_limit(Resource::NOFILE, old_limit);

    let ended = demo.wait_for_deliveries("a", "success", 3).await;
    assert!(ended.iter().all(|delivery| delivery["attemptCount"] == 1));
}
