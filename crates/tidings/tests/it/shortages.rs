//! The machine runs out of disk or of file descriptors, and then has some again.
#![cfg(target_os = "linux")]

use rlimit::Resource;
use serde_json::json;

use crate::rig::{Installation, Receiver, Reply, eventually};

/// What PostgreSQL says of a full disk.
const FULL: &str =
    "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER full_disk BEFORE INSERT ON events EXECUTE FUNCTION full_disk();
    CREATE TRIGGER full_disk BEFORE INSERT ON ended EXECUTE FUNCTION full_disk()";

#[tokio::test]
async fn a_full_disk_is_503_and_loses_nothing_and_all_goes_on_when_there_is_room() {
    let (installation, receiver) = (Installation::new(), Receiver::start(Reply::Hang).await);
    let server = installation
        .start_after("trap '' XFSZ", &["--dev", "--timeout", "60s"])
        .await;
    let demo = server.demo();
    demo.subscribe("a", &receiver.url("/"), json!({})).await;
    demo.publish_many(5).await;
    receiver.wait_for(5).await;

    // No file can be written now, and that includes the log.
    let room = server.limit(Resource::FSIZE, 0);
    installation.0.execute("", FULL);
    receiver.reply(Reply::Status(204));
    eventually("the outcomes to be refused", async || {
        (demo.metric("commit_failures_total").await > 0.0).then_some(())
    })
    .await;
    for refused in [
        demo.post("/api/events", json!({"type": "t"})).await,
        demo.put("/api/resources/r", json!({})).await,
    ] {
        refused.is_problem(503, "unavailable");
        assert_eq!(refused.headers["retry-after"], "1");
    }
    assert_eq!(demo.list("/api/events?type=t").await.len(), 5);

    server.limit(Resource::FSIZE, room);
    installation
        .0
        .execute("", "DROP FUNCTION full_disk CASCADE");
    demo.publish("t").await;
    let ended = demo.count_reaches("a", "success", 6).await;
    assert!(ended.iter().all(|delivery| delivery["attemptCount"] == 1) && receiver.count() == 6);
    installation.0.until_read().await;
}

#[tokio::test]
async fn a_lack_of_descriptors_spends_no_attempt() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let server = installation.start(&["--dev"]).await;
    let demo = server.demo();
    demo.subscribe(
        "a",
        &receiver.url("/"),
        json!({"retry": {"delaysSeconds": []}}),
    )
    .await;
    installation.0.until_read().await;

    let plenty = server.limit(Resource::NOFILE, 0);
    demo.publish_many(3).await;
    eventually("a second round", async || {
        (demo.metric("attempts_postponed_total").await > 3.0).then_some(())
    })
    .await;
    assert!(server.output().contains("lack of file descriptors"));
    demo.post("/api/webhooks/a/test", json!({}))
        .await
        .is_problem(503, "unavailable");

    server.limit(Resource::NOFILE, plenty);
    assert!(
        demo.count_reaches("a", "success", 3)
            .await
            .iter()
            .all(|delivery| delivery["attemptCount"] == 1)
    );
}
