//! A replay's dry run, which counts what the replay would queue.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer};

async fn dry_run(server: &TestServer, mut fields: Value) -> Value {
    fields["dryRun"] = true.into();
    fields["since"] = "2000-01-01T00:00:00Z".into();
    server
        .acme
        .post("/api/webhooks/a/replays", fields)
        .await
        .expect_status(200)
}

/// Gives the endpoint `a` one event from before it existed, 2 successes, 3 deliveries that were
/// exhausted by failing and 4 by a deactivation, 5 missing events, and 6 deliveries that wait.
async fn make_every_kind(server: &TestServer) -> Receiver {
    let acme = &server.acme;
    acme.publish("t").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    acme.create_endpoint("a", &receiver.url("/"), json!({"filter": {"/type": ["t"]}}))
        .await;

    acme.publish_many(2).await;
    acme.wait_for_deliveries("a", "success", 2).await;
    receiver.set_reply(Reply::Status(500));
    acme.publish_many(3).await;
    acme.wait_for_deliveries("a", "exhausted", 3).await;

    acme.update_endpoint("a", json!({"paused": true})).await;
    acme.publish_many(4).await;
    acme.update_endpoint("a", json!({"active": false})).await;
    acme.publish_many(5).await;
    acme.publish("filtered.out").await;
    acme.update_endpoint("a", json!({"active": true})).await;
    acme.publish_many(6).await;
    receiver
}

#[tokio::test]
async fn a_dry_run_counts_each_kind_as_the_replay_then_queues_it() {
    let server = TestServer::start("retry_delays = []").await;
    let _receiver = make_every_kind(&server).await;

    assert_eq!(
        dry_run(&server, json!({})).await,
        json!({"exhausted": 7, "success": 0, "missing": 5, "countIsExact": true})
    );
    let every_kind = json!({"include": ["exhausted", "success", "missing", "waiting"]});
    assert_eq!(
        dry_run(&server, every_kind.clone()).await,
        json!({"exhausted": 7, "success": 2, "missing": 6, "waiting": 6, "countIsExact": true})
    );
    assert!(server.acme.list("/api/webhooks/a/replays").await.is_empty());
    assert_eq!(server.acme.get_endpoint("a").await["health"]["waiting"], 6);

    let replay = server.acme.start_replay("a", every_kind).await;
    assert_eq!(server.acme.wait_for_replay(&replay).await, 7 + 2 + 6 + 6);
}

#[tokio::test]
async fn a_dry_run_reads_a_long_stream_to_its_first_event() {
    let server = TestServer::start("").await;
    for _ in 0..3 {
        server.acme.publish_many(700).await;
    }
    let _receiver = server.add_receiver("a", Reply::Status(204)).await;

    let count = dry_run(&server, json!({"include": ["missing"]})).await;

    assert_eq!(count["missing"], 2100);
    assert_eq!(count["countIsExact"], true);
}

#[tokio::test]
async fn counting_stops_at_a_hundred_thousand_and_says_so() {
    let server = TestServer::start("retry_delays = []").await;
    let _receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("a", "exhausted", 1).await;
    // Failing this many deliveries would take minutes, so the one that has failed is copied.
    let store = server.store.clone();
    let stopped = server.pause().await;
    store.execute_sql(
        "WITH RECURSIVE numbers (number) AS
             (SELECT 1001 UNION ALL SELECT number + 1 FROM numbers WHERE number < 101000)
         INSERT INTO ended (endpoint, sequence, organization, id, event_type, format,
                            created_at, attempt_count, max_attempts, error_code)
         SELECT endpoint, number, organization, id, event_type, format,
                created_at, attempt_count, max_attempts, error_code
         FROM ended, numbers WHERE sequence = 2;
         UPDATE streams SET sequence = 101000
         WHERE organization = (SELECT serial FROM organizations WHERE id = 'acme')",
    );
    let server = stopped.resume("retry_delays = []").await;
    server.acme.publish("t").await;

    let count = dry_run(&server, json!({})).await;

    assert_eq!(count["exhausted"], 100_000);
    assert_eq!(count["countIsExact"], false);
}

#[tokio::test]
async fn a_dry_run_checks_its_fields_and_works_while_the_endpoint_is_inactive() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Status(204)).await;
    let path = "/api/webhooks/a/replays";
    let since = "2000-01-01T00:00:00Z";

    let nothing = json!({"since": since, "dryRun": true, "include": []});
    server
        .acme
        .post(path, nothing)
        .await
        .expect_invalid("include");

    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;
    server.acme.publish("t").await;
    assert_eq!(dry_run(&server, json!({})).await["missing"], 1);
}

#[tokio::test]
async fn large_events_behind_a_filter_are_counted_and_replayed_in_parts() {
    let server = TestServer::start("").await;
    let padding = "x".repeat(700_000);
    for number in 0..7 {
        let data = json!({"isOdd": number % 2 == 1, "padding": padding});
        server
            .acme
            .publish_event(json!({"type": "t", "data": data}))
            .await;
    }
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"filter": {"/data/isOdd": [false]}});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    let all_missing = json!({"include": ["missing"]});

    assert_eq!(dry_run(&server, all_missing.clone()).await["missing"], 4);

    let replay = server.acme.start_replay("a", all_missing).await;
    assert_eq!(server.acme.wait_for_replay(&replay).await, 4);
}
