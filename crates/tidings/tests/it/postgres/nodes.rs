//! Several nodes, with no fault.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{arrived, customers, two_nodes, until_shared_by, within};
use crate::rig::{Api, Installation, Receiver, Reply, Rig, text};

/// The bodies go to the nodes in turn, all at once.
async fn race(
    nodes: &[Rig],
    path: &'static str,
    bodies: impl Iterator<Item = Value>,
) -> Vec<(u16, Value)> {
    let post = async |api: Api, path, body| {
        let answer = api.post(path, body).await;
        (answer.status, answer.json)
    };
    let each = bodies
        .zip(nodes.iter().cycle())
        .map(|(body, node)| post(node.acme.clone(), path, body));
    each.collect::<JoinSet<_>>().join_all().await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_together_migrate_once_and_share_the_work() {
    let installation = Installation::new();
    let start = || installation.start(&["--dev", "--preset", "broodnet"]);
    let nodes: [_; 3] = tokio::join!(start(), start(), start()).into();
    until_shared_by(&installation.0, 3).await;
    assert_eq!(
        nodes
            .iter()
            .filter(|node| node.output().contains("migrated the database"))
            .count(),
        1
    );
    assert_eq!(nodes[0].operator.list("/api/organizations").await.len(), 1);
    assert!(!installation.path("tidings-data").exists());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_join_and_stop_under_load_and_every_event_arrives_once() {
    let (first, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    customers(&first.operator, 7, &receiver).await;
    let (mut nodes, mut published) = (vec![first], Vec::new());
    for count in [2, 3, 2, 1] {
        let operators: Vec<_> = nodes
            .iter()
            .rev()
            .take(count)
            .map(|node| node.operator.clone())
            .collect();
        let publish = async {
            for number in 0..100 {
                let answer = within(&operators[number % operators.len()], number % 7)
                    .publish("t")
                    .await;
                published.push(text(&answer["id"]).to_owned());
            }
        };
        let change = async {
            if count > nodes.len() {
                nodes.push(nodes[0].peer("").await);
            } else {
                nodes.remove(0).stop().await;
            }
            until_shared_by(&nodes[0].place, count as u32).await;
        };
        tokio::join!(publish, change);
    }
    for number in 0..7 {
        within(&nodes[0].operator, number)
            .count_reaches("a", "pending", 0)
            .await;
    }
    published.sort();
    assert_eq!(arrived(&receiver), published);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_partition_goes_to_a_new_node_only_when_its_attempts_are_recorded() {
    let (first, receiver) = (Rig::start("").await, Receiver::start(Reply::Hang).await);
    customers(&first.operator, 64, &receiver).await;
    for number in 0..64 {
        within(&first.operator, number).publish("t").await;
    }
    receiver.wait_for(64).await;
    let second = first.peer("").await;
    second
        .operator
        .put("/api/event-types/both-have-polled", json!({}))
        .await
        .is(201);
    assert_eq!(
        first
            .place
            .number("SELECT COUNT(*) FROM nodes WHERE partitions <> 0"),
        1
    );

    receiver.reply(Reply::Status(204));
    until_shared_by(&first.place, 2).await;
    for number in 0..64 {
        within(&second.operator, number)
            .delivery("a", "success", 1)
            .await;
    }
    assert_eq!(receiver.count(), 64);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn racing_nodes_agree_on_duplicates_sequences_and_limits() {
    let nodes = two_nodes().await;
    let receiver = nodes[0].receiver("a", Reply::Status(204)).await;
    let events = (0..160).map(|number| json!({"type": "t", "id": (number / 4).to_string()}));
    let answers = race(&nodes, "/api/events", events).await;
    assert_eq!(
        answers.iter().filter(|(status, _)| *status == 202).count(),
        40
    );
    let told: BTreeSet<_> = answers
        .iter()
        .map(|(_, answer)| (answer["sequence"].as_u64(), text(&answer["id"])))
        .collect();
    assert!(
        told.iter().map(|told| told.0).eq((2..=41).map(Some)),
        "{told:?}"
    );
    nodes[1].acme.count_reaches("a", "success", 40).await;
    assert_eq!(receiver.count(), 40);

    nodes[0]
        .operator
        .put("/api/plans/three", json!({"maxEndpoints": 3}))
        .await
        .is(201);
    nodes[1]
        .operator
        .put("/api/organizations/acme", json!({"planId": "three"}))
        .await
        .is(200);
    let endpoints = vec![json!({"url": receiver.url("/"), "eventTypes": ["*"]}); 12];
    let mut statuses: Vec<_> = race(&nodes, "/api/webhooks", endpoints.into_iter())
        .await
        .iter()
        .map(|it| it.0)
        .collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [&[201; 2][..], &[403; 10]].concat());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_one_node_has_answered_holds_on_the_other_at_once() {
    let nodes = two_nodes().await;
    let receiver = nodes[0].receiver("a", Reply::Status(204)).await;
    for (number, (here, there)) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])]
        .into_iter()
        .enumerate()
    {
        there
            .acme
            .patch("/api/webhooks/a", json!({"eventTypes": ["other"]}))
            .await
            .is(200);
        assert_eq!(here.acme.publish("t").await["deliveries"], 0);
        let url = receiver.url(&format!("/{number}"));
        here.acme
            .patch("/api/webhooks/a", json!({"eventTypes": ["t"], "url": url}))
            .await
            .is(200);
        assert_eq!(there.acme.publish("t").await["deliveries"], 1);
        assert_eq!(
            receiver.request(number + 1).await.target,
            format!("/{number}")
        );

        let key = here
            .operator
            .post(
                "/api/organizations/acme/keys",
                json!({"scopes": ["event:publish"]}),
            )
            .await
            .is(201);
        let holder = there.operator.bearer(text(&key["key"]));
        holder.publish(&format!("strict{number}")).await;
        here.operator
            .put(
                &format!("/api/event-types/strict{number}"),
                json!({"schema": {"type": "array"}}),
            )
            .await
            .is(201);
        holder
            .post(
                "/api/events",
                json!({"type": format!("strict{number}"), "data": {}}),
            )
            .await
            .is_invalid("data");
        here.operator
            .delete(&format!(
                "/api/organizations/acme/keys/{}",
                text(&key["id"])
            ))
            .await
            .is(204);
        holder
            .post("/api/events", json!({"type": "t"}))
            .await
            .is(401);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_in_another_nodes_memory_follows_a_change() {
    let (nodes, receiver) = (two_nodes().await, Receiver::start(Reply::Hang).await);
    // Neighbours are on different nodes.
    customers(&nodes[0].operator, 2, &receiver).await;
    let both = [0, 1].map(|number| within(&nodes[0].operator, number));
    for organization in &both {
        organization
            .patch("/api/webhooks/a", json!({"maxConcurrency": 1}))
            .await
            .is(200);
        organization
            .post("/api/events", json!(vec![json!({"type": "t"}); 5]))
            .await
            .is(202);
    }
    receiver.wait_for(2).await;
    for organization in &both {
        organization
            .patch("/api/webhooks/a", json!({"url": receiver.url("/new")}))
            .await
            .is(200);
    }
    receiver.reply(Reply::Status(204));
    receiver.wait_for(10).await;
    assert!(
        receiver.received()[2..]
            .iter()
            .all(|request| request.target == "/new")
    );
}
