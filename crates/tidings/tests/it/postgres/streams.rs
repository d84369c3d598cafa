//! Reading the stream across nodes.

use serde_json::json;

use super::{two_nodes, until_shared_by};
use crate::rig::{Api, Events, Rig, sequences};

const EACH: i64 = 150;

fn publisher(api: &Api) -> tokio::task::JoinHandle<()> {
    let api = api.clone();
    tokio::spawn(async move {
        for _ in 0..EACH {
            api.emit(json!({"type": "t", "recipients": ["u"]})).await;
        }
    })
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reader_that_reconnects_at_random_sees_each_sequence_of_two_nodes_once_and_in_order() {
    let (nodes, mut random, mut seen) =
        (two_nodes().await, fastrand::Rng::with_seed(1), Vec::new());
    let publishers = [0, 0, 1, 1].map(|node| publisher(&nodes[node].acme));
    while (seen.len() as i64) < 4 * EACH {
        let (api, last) = (
            &nodes[random.usize(..2)].acme,
            seen.last().unwrap_or(&0).to_string(),
        );
        let count = random.usize(1..20).min(4 * EACH as usize - seen.len());
        seen.extend(if random.bool() {
            Events::open(&api.with("last-event-id", &last), "")
                .await
                .sequences(count)
                .await
        } else {
            sequences(
                &api.list(&format!(
                    "/api/events?after={last}&wait=30&type=t&limit={count}"
                ))
                .await,
            )
        });
    }
    assert_eq!(seen, Vec::from_iter(1..=4 * EACH));
    assert!(futures_util::future::try_join_all(publishers).await.is_ok());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_readers_take_each_event_once_while_their_organization_changes_hands() {
    let first = Rig::start("").await;
    first
        .operator
        .put("/api/event-types/t", json!({"audit": true}))
        .await
        .is(201);
    for _ in 0..2 {
        let publishing = publisher(&first.acme);
        let second = first.peer("").await;
        until_shared_by(&first.place, 2).await;
        publisher(&second.acme).await.unwrap();
        second.stop().await;
        publishing.await.unwrap();
    }
    first.until_read().await;
    for list in ["search?q=t", "inbox?userId=u", "audit?action=t"] {
        assert!(
            sequences(&first.acme.whole(&format!("/api/{list}&limit=200")).await)
                .into_iter()
                .eq((1..=4 * EACH).rev()),
            "{list}"
        );
    }
    assert_eq!(first.acme.get("/api/audit/verify").await["valid"], true);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_on_one_node_ends_the_stream_on_another() {
    let [first, second] = two_nodes().await;
    let mut events = Events::open(&second.operator.user("u", "viewer").await, "").await;
    first.acme.publish("t").await;
    events.next().await;
    first
        .operator
        .delete("/api/organizations/acme/sessions?userId=u")
        .await
        .is(204);
    first.acme.publish("t").await;
    assert_eq!(events.text().await, None);
}
