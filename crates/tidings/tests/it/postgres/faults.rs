//! A node freezes, the database goes away, or an answer is lost. The benchmark's `failover` does
//! all this under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use tidings_testbed::Postgres;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{arrived, until_shared_by};
use crate::rig::{Installation, Place, Receiver, Reply, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_frozen_past_its_lease_is_replaced_and_then_neither_sends_nor_writes() {
    let (installation, receiver) = (Installation::new(), Receiver::start(Reply::Hang).await);
    let frozen = installation
        .start(&["--dev", "--timeout", "60s", "--retry-delays", "1h"])
        .await;
    let demo = frozen.demo();
    demo.subscribe("a", &receiver.url("/"), json!({"maxConcurrency": 1}))
        .await;
    demo.post(
        "/api/events",
        json!(["1", "2", "3"].map(|id| json!({"type": "t", "id": id}))),
    )
    .await
    .is(202);
    receiver.wait_for(1).await;

    // It will wake up to a success, and with two more deliveries in memory.
    frozen.signal("STOP").await;
    receiver.reply(Reply::Status(204));
    let other = installation.start(&["--dev", "--retry-delays", "1h"]).await;
    receiver.reply(Reply::Status(500));
    let failed = other.demo().count_reaches("a", "failed", 3).await;

    frozen.signal("CONT").await;
    eventually("it to notice", async || {
        frozen.output().contains("lease has run out").then_some(())
    })
    .await;
    until_shared_by(&installation.0, 2).await;
    assert_eq!(arrived(&receiver), ["1", "1", "2", "3"]);
    assert_eq!(demo.deliveries("a", "status=failed").await, failed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_away_all_is_503_and_afterwards_all_resumes() {
    let mut postgres = Postgres::start(&[], &[]).unwrap();
    let installation = Installation(Place::on(Some(postgres.database().unwrap())));
    let (node, receiver) = (
        installation.start(&["--dev"]).await,
        Receiver::start(Reply::Hang).await,
    );
    let demo = node.demo();
    demo.subscribe("a", &receiver.url("/"), json!({})).await;

    for (round, mode) in [(1, "fast"), (2, "immediate")] {
        receiver.reply(Reply::Hang);
        demo.publish("t").await;
        postgres.stop(mode).unwrap();
        receiver.reply(Reply::Status(204));
        let refused = demo.post("/api/events", json!({"type": "t"})).await;
        assert_eq!(refused.headers["retry-after"], "1");
        refused.is_problem(503, "unavailable");
        demo.get("/readyz").await.is(503);
        demo.get("/healthz").await.is(200);

        postgres.resume().unwrap();
        eventually("readiness", async || {
            (demo.get("/readyz").await.status == 200).then_some(())
        })
        .await;
        assert_eq!(demo.publish("t").await["sequence"], 1 + 2 * round);
        demo.count_reaches("a", "success", 2 * round).await;
    }
}

/// Passes all on, but once a connection has carried the marker, it drops the answer to its
/// `COMMIT`.
async fn lose_one_answer(client: TcpStream, port: u16, marker: &str) -> io::Result<()> {
    let ((mut from_client, mut to_client), is_lost) = (client.into_split(), AtomicBool::new(false));
    let (mut from_server, mut to_server) =
        TcpStream::connect(("127.0.0.1", port)).await?.into_split();
    let up = async {
        let (mut buffer, mut is_marked) = (Vec::new(), false);
        while from_client.read_buf(&mut buffer).await? > 0 {
            let sent = String::from_utf8_lossy(&buffer);
            is_marked |= sent.contains(marker);
            is_lost.store(is_marked && sent.contains("; COMMIT"), Relaxed);
            to_server.write_all(&buffer).await?;
            buffer = Vec::with_capacity(1 << 16);
        }
        io::Result::Ok(())
    };
    let down = async {
        let mut buffer = Vec::with_capacity(1 << 16);
        while from_server.read_buf(&mut buffer).await? > 0 && !is_lost.load(Relaxed) {
            to_client.write_all(&buffer).await?;
            buffer.clear();
        }
        Ok(())
    };
    tokio::select! {
        result = up => result,
        result = down => result,
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_is_503_and_its_deliveries_go_out() {
    let (installation, listener) = (
        Installation::new(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let (port, url) = (
        installation.0.database().port,
        installation.0.database().url(),
    );
    let url = url.replace(
        &format!(":{port}/"),
        &format!(":{}/", listener.local_addr().unwrap().port()),
    );
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(lose_one_answer(client, port, "in doubt"));
        }
    });
    let node = installation
        .start(&["--dev", "--database-url", &format!("{url}?sslmode=disable")])
        .await;
    let (demo, receiver) = (node.demo(), Receiver::start(Reply::Status(204)).await);
    demo.subscribe("a", &receiver.url("/"), json!({})).await;

    demo.post(
        "/api/events",
        json!({"type": "t", "id": "1", "data": "in doubt"}),
    )
    .await
    .is_problem(503, "unavailable");
    demo.delivery("a", "success", 1).await;
    assert_eq!(
        demo.post("/api/events", json!({"type": "t", "id": "1"}))
            .await
            .is(200)["duplicate"],
        true
    );
    assert_eq!(arrived(&receiver), ["1"]);
}
