//! Reading an organization's events while several nodes publish them.

use serde_json::json;

use super::{two_nodes, until_shared_by};
use crate::harness::{ApiClient, EventStream, TestServer, sequences};

const EVENTS_PER_PUBLISHER: i64 = 150;

fn spawn_publisher(api: &ApiClient) -> tokio::task::JoinHandle<()> {
    let api = api.clone();
    tokio::spawn(async move {
        for _ in 0..EVENTS_PER_PUBLISHER {
            api.publish_event(json!({"type": "t", "recipients": ["u"]}))
                .await;
        }
    })
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reader_that_reconnects_at_random_sees_each_sequence_of_two_nodes_once_and_in_order() {
    let nodes = two_nodes().await;
    let mut random = fastrand::Rng::with_seed(1);
    let total = 4 * EVENTS_PER_PUBLISHER;
    let publishers = [0, 0, 1, 1].map(|node| spawn_publisher(&nodes[node].acme));

    let mut seen = Vec::new();
    while (seen.len() as i64) < total {
        let api = &nodes[random.usize(..2)].acme;
        let last = seen.last().unwrap_or(&0).to_string();
        let remaining = total as usize - seen.len();
        let count = random.usize(1..20).min(remaining);

        // The reader uses server-sent events or a long poll.
        if random.bool() {
            let mut events = EventStream::open(&api.with_header("last-event-id", &last), "").await;
            seen.extend(events.next_sequences(count).await);
        } else {
            let path = format!("/api/events?after={last}&wait=30&type=t&limit={count}");
            seen.extend(sequences(&api.list(&path).await));
        }
    }

    assert_eq!(seen, Vec::from_iter(1..=total));
    assert!(futures_util::future::try_join_all(publishers).await.is_ok());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_readers_take_each_event_once_while_their_organization_changes_hands() {
    let first = TestServer::start("").await;
    first
        .operator
        .put("/api/event-types/t", json!({"audit": true}))
        .await
        .expect_status(201);

    for _ in 0..2 {
        let publishing = spawn_publisher(&first.acme);
        let second = first.start_peer("").await;
        until_shared_by(&first.store, 2).await;
        spawn_publisher(&second.acme).await.unwrap();
        second.stop().await;
        publishing.await.unwrap();
    }
    first.wait_for_readers().await;

    let newest_first: Vec<_> = (1..=4 * EVENTS_PER_PUBLISHER).rev().collect();
    for list in ["search?q=t", "inbox?userId=u", "audit?action=t"] {
        let items = first.acme.list_all(&format!("/api/{list}&limit=200")).await;
        assert_eq!(sequences(&items), newest_first, "{list}");
    }
    assert_eq!(first.acme.get("/api/audit/verify").await["valid"], true);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_on_one_node_ends_the_stream_on_another() {
    let [first, second] = two_nodes().await;
    let viewer = second.operator.client_for_user("u", "viewer").await;
    let mut events = EventStream::open(&viewer, "").await;
    first.acme.publish("t").await;
    events.next().await;

    first
        .operator
        .delete("/api/organizations/acme/sessions?userId=u")
        .await
        .expect_status(204);
    first.acme.publish("t").await;

    assert_eq!(events.next_text().await, None);
}
