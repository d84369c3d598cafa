//! `tidings backup` and `tidings restore`.

use std::fs;

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Installation, Receiver, Reply, SECRET, eventually};

#[tokio::test]
async fn a_backup_taken_under_load_is_restored_whole_and_goes_on_sending() {
    let (original, elsewhere) = (Installation::on_sqlite(), Installation::on_sqlite());
    let (server, receiver) = (
        original.start(&["--dev"]).await,
        Receiver::start(Reply::Status(204)).await,
    );
    let (demo, busy) = (server.demo(), server.operator.organization("busy").await);
    demo.subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    demo.emit(json!({"type": "t", "id": "kept", "data": "needle"}))
        .await;
    busy.publish_many(10).await;
    let load = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            busy.publish_many(10).await;
        }
    }));
    let file = elsewhere.path("a backup's name.db");
    let file = file.to_str().unwrap();
    Installation::success(&mut original.command(&["backup", file])).await;
    assert!(!load.is_finished(), "publishing failed meanwhile");
    demo.publish("too.late").await;
    drop(load);
    server.kill().await;

    fs::write(elsewhere.path("tidings.toml"), "data_dir = 'restored'").unwrap();
    Installation::success(&mut elsewhere.command(&[
        "restore",
        "--config",
        "tidings.toml",
        "--resume",
        file,
    ]))
    .await;
    let mut serve = elsewhere.serve(&["--dev", "--config", "tidings.toml"]);
    assert!(
        Installation::refusal(&mut serve)
            .await
            .contains("master key")
    );
    fs::copy(
        original.path("tidings-data/master.key"),
        elsewhere.path("restored/master.key"),
    )
    .unwrap();
    let server = elsewhere.spawn(&mut serve).await;

    let (demo, busy) = (
        server.demo(),
        server.operator.with("x-organization-id", "busy"),
    );
    let events = busy.whole("/api/events?limit=200&type=t").await.len();
    assert!(events >= 10 && events % 10 == 0, "{events}");
    assert!(demo.list("/api/events?type=too.late").await.is_empty());
    assert_eq!(
        eventually("the search index", async || demo
            .list("/api/search?q=needle")
            .await
            .pop())
        .await["id"],
        "kept"
    );
    assert_eq!(demo.get("/api/audit/verify").await.is(200)["valid"], true);
    demo.edit("a", json!({"paused": false})).await;
    assert!(receiver.request(1).await.is_signed_with(SECRET));
}

#[tokio::test]
async fn neither_overwrites_anything_or_leaves_half_a_file() {
    let installation = Installation::on_sqlite();
    let refusal = async |arguments: &[&str]| {
        Installation::refusal(&mut installation.command(arguments)).await
    };
    assert!(
        refusal(&["backup", "a.db"])
            .await
            .contains("no installation")
    );
    let server = installation.start(&[]).await;
    Installation::success(&mut installation.command(&["backup", "a.db"])).await;
    assert!(refusal(&["backup", "a.db"]).await.contains("exists"));
    assert!(
        refusal(&["backup", "absent/a.db"])
            .await
            .contains("absent/a.db")
    );
    assert!(
        refusal(&[
            "backup",
            "b.db",
            "--database-url",
            "postgres://db.example/x"
        ])
        .await
        .contains("pg_dump")
    );
    assert!(
        refusal(&["restore", "a.db"])
            .await
            .contains("another server is using")
    );
    server.kill().await;
    assert!(
        refusal(&["restore", "a.db"])
            .await
            .contains("tidings.db exists")
    );
    fs::remove_file(installation.path("tidings-data/tidings.db")).unwrap();
    assert!(
        refusal(&["restore", "a.db"])
            .await
            .contains("tidings.db-wal exists")
    );

    let whole = fs::read(installation.path("a.db")).unwrap();
    for (bytes, words) in [
        (&whole[..whole.len() / 2], "malformed"),
        (b"", "another program's"),
        (&[7; 512], "not a database"),
    ] {
        fs::write(installation.path("bad.db"), bytes).unwrap();
        let said = refusal(&["restore", "bad.db", "--data-dir", "new"]).await;
        assert!(said.contains(words), "{said}");
        assert_eq!(
            fs::read_dir(installation.path("new")).unwrap().count(),
            1,
            "there is more than the lock"
        );
    }
}

#[tokio::test]
async fn a_server_does_not_begin_empty_where_a_restore_was_interrupted() {
    let installation = Installation::on_sqlite();
    installation.start(&["--dev"]).await.kill().await;
    Installation::success(&mut installation.command(&["backup", "a.db"])).await;
    let draft = installation.path("new/.tidings-unfinished-a");
    fs::create_dir(installation.path("new"))
        .and_then(|()| fs::write(&draft, "half"))
        .unwrap();
    assert!(
        Installation::refusal(&mut installation.serve(&["--data-dir", "new"]))
            .await
            .contains("interrupted")
    );
    Installation::success(&mut installation.command(&["restore", "a.db", "--data-dir", "new"]))
        .await;
    assert!(!draft.exists());
}

#[tokio::test]
async fn a_backup_that_is_cut_short_or_has_one_byte_changed_is_refused() {
    let installation = Installation::on_sqlite();
    let server = installation.start(&["--dev"]).await;
    server
        .demo()
        .emit(json!({"type": "t", "data": "a needle"}))
        .await;
    Installation::success(&mut installation.command(&["backup", "a.db"])).await;
    let whole = fs::read(installation.path("a.db")).unwrap();
    let released = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/3/sqlite.db"
    ))
    .unwrap();

    let in_an_event = whole
        .windows(6)
        .position(|bytes| bytes == b"needle")
        .unwrap();
    let (in_the_version, end) = (63, whole.len());
    let changed = [in_an_event, in_the_version, end - 40, end - 1].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 7;
        bytes
    });
    let cut = [
        &whole[..end - 1],
        &whole[..end - 48],
        &whole[..end - 49],
        &released[..released.len() - 1],
    ];
    for bytes in changed.iter().map(Vec::as_slice).chain(cut) {
        fs::write(installation.path("bad.db"), bytes).unwrap();
        let said = Installation::refusal(&mut installation.command(&[
            "restore",
            "bad.db",
            "--data-dir",
            "new",
        ]))
        .await;
        assert!(said.contains("damaged"), "{said}");
        assert!(!installation.path("new/tidings.db").exists());
    }

    // The release's backups have no checksum.
    fs::write(installation.path("released.db"), released).unwrap();
    let said = Installation::success(&mut installation.command(&[
        "restore",
        "released.db",
        "--data-dir",
        "new",
    ]))
    .await;
    assert!(said.contains("is held"), "{said}");
}
