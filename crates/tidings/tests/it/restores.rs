//! A store that came back from a backup is held until it is resumed. On SQLite the backup is made
//! with `tidings backup`, and on PostgreSQL with `pg_dump`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use http::Method;
use serde_json::{Value, json};
use tidings_testbed::Database;
use tokio::process::Command;

use crate::rig::{
    Installation, MASTER_KEY, OPERATOR_KEY, Process, Receiver, Reply, eventually, sequences, text,
};

/// A backup, and what its original did before and after it.
struct Backup {
    file: PathBuf,
    original: Installation,
    server: Process,
    /// Of `demo`'s endpoint `a`, which is paused and has one delivery waiting.
    receiver: Receiver,
    /// A key of `demo`.
    key: String,
}

fn serve(installation: &Installation, flags: &[&str]) -> Command {
    let mut command = installation.serve(&[&["--dev"], flags].concat());
    command.env("TIDINGS_MASTER_KEY", MASTER_KEY);
    command
}

/// `tidings restore` on an installation's own store.
fn restore(installation: &Installation, flags: &[&str]) -> Command {
    let mut command = installation.command(&[&["restore"], flags].concat());
    command.envs(
        installation
            .0
            .url()
            .map(|url| ("TIDINGS_DATABASE_URL", url)),
    );
    command
}

/// Writes a backup of `original`, and returns its file.
async fn save(original: &Installation) -> PathBuf {
    let file = original.path("backup");
    match &original.0.postgres {
        Some(database) => database.dump_to(&file).unwrap(),
        None => drop(Installation::success(&mut original.command(&["backup", "backup"])).await),
    }
    file
}

async fn load(file: &Path, copy: &Installation) {
    match &copy.0.postgres {
        Some(database) => database.restore_from(file).unwrap(),
        None => drop(Installation::success(&mut restore(copy, &[file.to_str().unwrap()])).await),
    }
}

impl Backup {
    async fn take() -> Self {
        let (original, receiver) = (
            Installation::new(),
            Receiver::start(Reply::Status(204)).await,
        );
        let server = original.spawn(&mut serve(&original, &[])).await;
        let demo = server.demo();
        demo.subscribe("a", &receiver.url("/"), json!({"paused": true}))
            .await;
        demo.emit(json!({"type": "t", "id": "waiting"})).await;
        let key = demo
            .post(
                "/api/organizations/demo/keys",
                json!({"scopes": ["event:read"]}),
            )
            .await
            .is(201);
        let file = save(&original).await;
        Self {
            file,
            original,
            server,
            receiver,
            key: text(&key["key"]).into(),
        }
    }

    async fn restored(&self) -> Installation {
        let copy = Installation::new();
        load(&self.file, &copy).await;
        copy
    }
}

async fn until_ready(server: &Process) {
    eventually("the server to be ready", async || {
        (server.operator.get("/readyz").await.status == 200).then_some(())
    })
    .await;
}

async fn resume(server: &Process) -> Value {
    server
        .operator
        .send(Method::POST, "/api/operator/resume", "")
        .await
        .is(200)["resumed"]
        .take()
}

#[tokio::test]
async fn a_restored_store_sends_nothing_and_lets_only_the_operator_in_until_it_is_resumed() {
    let backup = Backup::take().await;
    let copy = backup.restored().await;
    let server = copy
        .spawn(&mut serve(&copy, &["--retention", "1s", "--shorten-now"]))
        .await;
    assert!(
        server.output().contains("restore --resume"),
        "{}",
        server.output()
    );
    let (demo, anonymous) = (server.demo(), server.operator.anonymous());

    anonymous.get("/healthz").await.is(200);
    for api in [
        &anonymous,
        &server.operator.bearer(&backup.key),
        &server.operator.bearer("unknown"),
    ] {
        for path in ["/readyz", "/api/events", "/openapi.json", "/metrics"] {
            assert!(
                api.get(path)
                    .await
                    .is_problem(503, "restored")
                    .contains("resume")
            );
        }
        api.post("/api/operator/resume", json!({}))
            .await
            .is_problem(503, "restored");
    }
    server
        .operator
        .get("/readyz")
        .await
        .is_problem(503, "restored");
    assert_eq!(server.operator.metric("store_held").await, 1.0);

    // The operator can look, revoke and erase.
    demo.edit("a", json!({"paused": false})).await;
    demo.post("/api/webhooks/a/test", json!({}))
        .await
        .is_problem(503, "restored");
    let key = demo.list("/api/organizations/demo/keys").await.remove(0);
    demo.delete(&format!(
        "/api/organizations/demo/keys/{}",
        text(&key["id"])
    ))
    .await
    .is(204);
    // Each erasure takes a tick of the sweep, so after three the retention of a second has passed.
    for _ in 0..3 {
        server.operator.organization("erased").await;
        server
            .operator
            .delete("/api/organizations/erased")
            .await
            .is(204);
        eventually("the erasure", async || {
            (copy.0.number("SELECT COUNT(*) FROM erasures") == 0).then_some(())
        })
        .await;
    }
    assert_eq!(demo.list("/api/events?type=t").await.len(), 1);
    assert_eq!(backup.receiver.count(), 0);

    // A restart ends nothing.
    server.kill().await;
    let server = copy.spawn(&mut serve(&copy, &["--retention", "30d"])).await;
    server
        .operator
        .get("/readyz")
        .await
        .is_problem(503, "restored");
    assert_eq!(resume(&server).await, true);
    assert_eq!(backup.receiver.request(1).await.json()["id"], "waiting");
    until_ready(&server).await;
    server
        .operator
        .bearer(&backup.key)
        .get("/api/events")
        .await
        .is(401);
    assert_eq!(resume(&server).await, false);

    server.kill().await;
    until_ready(&copy.spawn(&mut serve(&copy, &[])).await).await;
}

#[tokio::test]
async fn no_sequence_is_used_twice_however_often_one_backup_is_restored() {
    let backup = Backup::take().await;
    backup.server.demo().publish_many(3).await;
    let mut seen = backup.server.demo().emit(json!({"type": "t"})).await;
    backup.server.terminate().await;

    for _ in 0..2 {
        let copy = backup.restored().await;
        let server = copy.spawn(&mut serve(&copy, &[])).await;
        let demo = server.demo();
        let while_held = demo.emit(json!({"type": "t"})).await;
        assert!(
            Installation::success(&mut restore(&copy, &["--resume"]))
                .await
                .contains("Resumed")
        );
        until_ready(&server).await;
        let resumed = demo.emit(json!({"type": "t", "subject": "needle"})).await;

        let follower = server.operator.bearer(&backup.key);
        assert_eq!(
            sequences(&follower.list(&format!("/api/events?after={seen}")).await),
            [while_held, resumed]
        );
        copy.0.until_read().await;
        assert_eq!(
            sequences(&follower.list("/api/search?q=needle").await),
            [resumed]
        );
        assert_eq!(demo.get("/api/audit/verify").await.is(200)["valid"], true);
        seen = resumed;
    }
}

#[tokio::test]
async fn a_stream_that_is_ahead_of_the_time_leaps_too_and_only_once_in_a_hold() {
    const AHEAD: i64 = 1 << 46;
    let Backup {
        original, server, ..
    } = Backup::take().await;
    server.terminate().await;
    server.exit_status().await;
    original
        .0
        .run(&format!("UPDATE streams SET sequence = {AHEAD}"));
    Installation::success(&mut restore(&original, &["--in-place"])).await;
    let gaps = original.0.number("SELECT COUNT(*) FROM sequence_gaps");
    let server = original.spawn(&mut serve(&original, &[])).await;
    assert_eq!(
        original.0.number("SELECT COUNT(*) FROM sequence_gaps"),
        gaps
    );
    assert!(server.demo().emit(json!({"type": "t"})).await > AHEAD + (1 << 32));
}

#[tokio::test]
async fn a_store_is_held_in_place_and_resumed_with_no_server_running() {
    let Backup {
        original,
        server,
        receiver,
        ..
    } = Backup::take().await;
    assert!(
        Installation::success(&mut restore(&original, &["--resume"]))
            .await
            .contains("not held")
    );
    server.terminate().await;
    server.exit_status().await;

    assert!(
        Installation::success(&mut restore(&original, &["--in-place"]))
            .await
            .contains("is held")
    );
    let server = original.spawn(&mut serve(&original, &[])).await;
    server
        .operator
        .get("/readyz")
        .await
        .is_problem(503, "restored");
    server.demo().edit("a", json!({"paused": false})).await;
    server.terminate().await;
    server.exit_status().await;
    assert_eq!(receiver.count(), 0);

    assert!(
        Installation::success(&mut restore(&original, &["--resume"]))
            .await
            .contains("Resumed")
    );
    let _server = original.spawn(&mut serve(&original, &[])).await;
    assert_eq!(receiver.request(1).await.json()["id"], "waiting");

    let nowhere = Installation::new();
    assert!(
        Installation::refusal(&mut restore(&nowhere, &["--in-place"]))
            .await
            .contains("no installation")
    );
    assert!(!nowhere.path("tidings-data").exists());
}

#[tokio::test]
async fn the_console_of_a_held_store_says_what_to_do_and_resumes_it() {
    let backup = Backup::take().await;
    let copy = backup.restored().await;
    let server = copy.spawn(&mut serve(&copy, &[])).await;
    let browser = server
        .operator
        .anonymous()
        .with("sec-fetch-site", "same-origin");
    let browser = browser.with("content-type", "application/x-www-form-urlencoded");
    let page = browser.get("/console").await;
    assert!(
        page.status == 503 && page.text.contains("tidings restore --resume"),
        "{}",
        page.text
    );
    assert_eq!(
        browser
            .send(
                Method::POST,
                "/console/sign-in",
                format!("key={}", backup.key)
            )
            .await
            .status,
        503
    );

    let signed_in = browser
        .send(
            Method::POST,
            "/console/sign-in",
            format!("key={OPERATOR_KEY}"),
        )
        .await;
    let cookie = signed_in.headers["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let browser = browser.with("cookie", cookie);
    assert!(
        browser
            .get("/console/operator/overview")
            .await
            .text
            .contains("Resume sending")
    );
    assert_eq!(
        browser
            .send(Method::POST, "/console/operator/resume", "")
            .await
            .status,
        303
    );
    assert!(
        !browser
            .get("/console/operator/overview")
            .await
            .text
            .contains("Resume sending")
    );
    until_ready(&server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_that_is_tried_out_leaves_the_live_outbox_alone() {
    try_out_beside_an_outbox(Installation::on_sqlite(), Installation::on_sqlite()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_that_is_tried_out_leaves_the_live_outbox_alone() {
    try_out_beside_an_outbox(Installation::new(), Installation::new()).await;
}

async fn try_out_beside_an_outbox(original: Installation, copy: Installation) {
    let application = Database::required().unwrap();
    let schema = Installation::success(&mut original.command(&["outbox", "schema"])).await;
    application.query(&schema).unwrap();
    let insert = r#"INSERT INTO tidings_outbox (organization_id, event) SELECT 'demo', '{"type": "live"}'
                    FROM generate_series(1, 20)"#;
    application.query(insert).unwrap();

    // The server is stopped first. Its lease would otherwise be in a dump, and keep the copy idle
    // whether held or not.
    let server = original.spawn(&mut serve(&original, &[])).await;
    server.terminate().await;
    server.exit_status().await;
    load(&save(&original).await, &copy).await;

    let flags = ["--outbox-url", &application.url()];
    let tried = copy.spawn(&mut serve(&copy, &flags)).await;
    let production = original.spawn(&mut serve(&original, &flags)).await;
    let arrived = async || production.demo().list("/api/events?type=live").await.len();
    eventually("the outbox to drain", async || {
        (arrived().await == 20).then_some(())
    })
    .await;
    assert!(tried.demo().list("/api/events?type=live").await.is_empty());
}

#[tokio::test]
async fn a_backup_that_is_put_in_place_by_hand_is_held_too() {
    let (original, copy) = (Installation::on_sqlite(), Installation::on_sqlite());
    let _server = original.spawn(&mut serve(&original, &[])).await;
    Installation::success(&mut original.command(&["backup", "backup"])).await;
    fs::create_dir(copy.path("tidings-data")).unwrap();
    fs::copy(
        original.path("backup"),
        copy.path("tidings-data/tidings.db"),
    )
    .unwrap();
    copy.spawn(&mut serve(&copy, &[]))
        .await
        .operator
        .get("/readyz")
        .await
        .is_problem(503, "restored");
}
