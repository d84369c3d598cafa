//! A node freezes, the database goes away, or an answer is lost. The benchmark's `failover` does
//! all this under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use tidings_testbed::Postgres;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{received_ids, until_shared_by};
use crate::harness::{Installation, Receiver, Reply, TestStore, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_frozen_past_its_lease_is_replaced_and_then_neither_sends_nor_writes() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Hang).await;
    let frozen = installation
        .start(&["--dev", "--timeout", "60s", "--retry-delays", "1h"])
        .await;
    let demo = frozen.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({"maxConcurrency": 1}))
        .await;
    let events = ["1", "2", "3"].map(|id| json!({"type": "t", "id": id}));
    demo.post("/api/events", json!(events))
        .await
        .expect_status(202);
    receiver.wait_for_requests(1).await;

    // The frozen node will wake up to a successful attempt, with two more deliveries in memory.
    frozen.signal("STOP").await;
    receiver.set_reply(Reply::Status(204));
    let other = installation.start(&["--dev", "--retry-delays", "1h"]).await;
    receiver.set_reply(Reply::Status(500));
    let failed = other.demo().wait_for_deliveries("a", "failed", 3).await;

    frozen.signal("CONT").await;
    eventually("the frozen node to notice", async || {
        frozen.output().contains("lease has run out").then_some(())
    })
    .await;
    until_shared_by(&installation.store, 2).await;

    assert_eq!(received_ids(&receiver), ["1", "1", "2", "3"]);
    assert_eq!(demo.list_deliveries("a", "status=failed").await, failed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_away_all_is_503_and_afterwards_all_resumes() {
    let mut postgres = Postgres::start(&[], &[]).unwrap();
    let installation = Installation::with_store(TestStore::with_database(Some(
        postgres.create_database().unwrap(),
    )));
    let node = installation.start(&["--dev"]).await;
    let receiver = Receiver::start(Reply::Hang).await;
    let demo = node.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;

    for (round, mode) in [(1, "fast"), (2, "immediate")] {
        receiver.set_reply(Reply::Hang);
        demo.publish("t").await;

        postgres.stop(mode).unwrap();
        receiver.set_reply(Reply::Status(204));

        let answer = demo.post("/api/events", json!({"type": "t"})).await;
        assert_eq!(answer.headers["retry-after"], "1");
        answer.expect_problem(503, "unavailable");
        demo.get("/readyz").await.expect_status(503);
        demo.get("/healthz").await.expect_status(200);

        postgres.resume().unwrap();
        eventually("readiness", async || {
            (demo.get("/readyz").await.status == 200).then_some(())
        })
        .await;
        assert_eq!(demo.publish("t").await["sequence"], 1 + 2 * round);
        demo.wait_for_deliveries("a", "success", 2 * round).await;
    }
}

/// Proxies one connection to PostgreSQL. Once the client has sent `marker`, the proxy closes the
/// connection in place of passing on the answer to the next `COMMIT`.
async fn lose_one_answer(client: TcpStream, port: u16, marker: &str) -> io::Result<()> {
    const BUFFER_SIZE: usize = 1 << 16;

    let (mut from_client, mut to_client) = client.into_split();
    let server = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut from_server, mut to_server) = server.into_split();
    let is_marked = AtomicBool::new(false);

    let forward_requests = async {
        let mut buffer = Vec::new();
        while from_client.read_buf(&mut buffer).await? > 0 {
            is_marked.fetch_or(String::from_utf8_lossy(&buffer).contains(marker), Relaxed);
            to_server.write_all(&buffer).await?;
            buffer = Vec::with_capacity(BUFFER_SIZE);
        }
        io::Result::Ok(())
    };
    let forward_answers = async {
        let mut buffer = Vec::with_capacity(BUFFER_SIZE);
        while from_server.read_buf(&mut buffer).await? > 0 {
            // The commit is sent with the statements before it, so only its own answer shows that
            // the server has got that far.
            let has_committed = String::from_utf8_lossy(&buffer).contains("COMMIT\0");
            if has_committed && is_marked.load(Relaxed) {
                break;
            }
            to_client.write_all(&buffer).await?;
            buffer.clear();
        }
        Ok(())
    };

    tokio::select! {
        result = forward_requests => result,
        result = forward_answers => result,
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_is_503_and_its_deliveries_go_out() {
    let installation = Installation::new();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_port = proxy.local_addr().unwrap().port();
    let database = installation.store.expect_postgres();
    let port = database.port;
    let url = database
        .url()
        .replace(&format!(":{port}/"), &format!(":{proxy_port}/"));
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            tokio::spawn(lose_one_answer(client, port, "in doubt"));
        }
    });

    let node = installation
        .start(&["--dev", "--database-url", &format!("{url}?sslmode=disable")])
        .await;
    let demo = node.demo();
    let receiver = Receiver::start(Reply::Status(204)).await;
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;

    let event = json!({"type": "t", "id": "1", "data": "in doubt"});
    let answer = demo.post("/api/events", event).await;
    answer.expect_problem(503, "unavailable");

    demo.wait_for_delivery("a", "success", 1).await;
    let retry = json!({"type": "t", "id": "1"});
    let answer = demo.post("/api/events", retry).await.expect_status(200);
    assert_eq!(answer["duplicate"], true);
    assert_eq!(received_ids(&receiver), ["1"]);
}
