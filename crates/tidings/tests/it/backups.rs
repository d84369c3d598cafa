//! `tidings backup` and `tidings restore`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use serde_json::json;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Installation, Receiver, Reply, SECRET, eventually};

/// Runs a `tidings` command that must succeed, and returns its output.
async fn run(installation: &Installation, arguments: &[&str]) -> String {
    Installation::expect_success(&mut installation.command(arguments)).await
}

/// Runs a `tidings` command that must fail, and checks that its error includes `message`.
async fn assert_fails_with(installation: &Installation, arguments: &[&str], message: &str) {
    let error = Installation::expect_failure(&mut installation.command(arguments)).await;
    assert!(error.contains(message), "{arguments:?}: {error}");
}

#[tokio::test]
async fn a_backup_taken_under_load_is_restored_whole_and_goes_on_sending() {
    let original = Installation::on_sqlite();
    let restored = Installation::on_sqlite();
    let server = original.start(&["--dev"]).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let demo = server.demo();
    let busy = server.operator.create_organization("busy").await;
    demo.create_endpoint("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    demo.publish_event(json!({"type": "t", "id": "kept", "data": "needle"}))
        .await;
    busy.publish_many(10).await;

    // Take the backup while `busy` keeps publishing batches of ten.
    let load = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            busy.publish_many(10).await;
        }
    }));
    let backup = restored.path("a backup's name.db");
    let backup = backup.to_str().unwrap();
    run(&original, &["backup", backup]).await;
    assert!(!load.is_finished(), "publishing failed meanwhile");
    demo.publish("too.late").await;
    drop(load);
    server.kill().await;

    // Restore it elsewhere. The server there starts only once it has the original master key.
    fs::write(restored.path("tidings.toml"), "data_dir = 'restored'").unwrap();
    let restore = ["restore", "--config", "tidings.toml", "--resume", backup];
    run(&restored, &restore).await;
    let mut serve = restored.serve_command(&["--dev", "--config", "tidings.toml"]);
    let error = Installation::expect_failure(&mut serve).await;
    assert!(error.contains("master key"));
    let master_key = original.path("tidings-data/master.key");
    fs::copy(master_key, restored.path("restored/master.key")).unwrap();
    let server = restored.spawn(&mut serve).await;

    // The backup has only whole batches, and nothing that was published after it.
    let demo = server.demo();
    let busy = server.operator.with_header("x-organization-id", "busy");
    let event_count = busy.list_all("/api/events?limit=200&type=t").await.len();
    assert!(event_count >= 10 && event_count % 10 == 0, "{event_count}");
    assert!(demo.list("/api/events?type=too.late").await.is_empty());

    let found = eventually("the search index", async || {
        demo.list("/api/search?q=needle").await.pop()
    })
    .await;
    assert_eq!(found["id"], "kept");
    assert_eq!(
        demo.get("/api/audit/verify").await.expect_status(200)["valid"],
        true
    );

    demo.update_endpoint("a", json!({"paused": false})).await;
    assert!(receiver.nth_request(1).await.is_signed_with(SECRET));
}

#[tokio::test]
async fn neither_backup_nor_restore_overwrites_anything_or_leaves_half_a_file() {
    let installation = Installation::on_sqlite();
    let backup = ["backup", "a.db"];
    assert_fails_with(&installation, &backup, "no installation").await;

    let server = installation.start(&[]).await;
    run(&installation, &backup).await;
    assert_fails_with(&installation, &backup, "exists").await;
    assert_fails_with(&installation, &["backup", "absent/a.db"], "absent/a.db").await;
    let backup_postgres = [
        "backup",
        "b.db",
        "--database-url",
        "postgres://db.example/x",
    ];
    assert_fails_with(&installation, &backup_postgres, "pg_dump").await;

    let restore = ["restore", "a.db"];
    assert_fails_with(&installation, &restore, "another server is using").await;
    server.kill().await;
    assert_fails_with(&installation, &restore, "tidings.db exists").await;
    fs::remove_file(installation.path("tidings-data/tidings.db")).unwrap();
    assert_fails_with(&installation, &restore, "tidings.db-wal exists").await;

    let intact = fs::read(installation.path("a.db")).unwrap();
    for (bytes, message) in [
        (&intact[..intact.len() / 2], "malformed"),
        (b"", "another program's"),
        (&[7; 512], "not a database"),
    ] {
        fs::write(installation.path("bad.db"), bytes).unwrap();

        let restore = ["restore", "bad.db", "--data-dir", "new"];
        assert_fails_with(&installation, &restore, message).await;

        let files_left = fs::read_dir(installation.path("new")).unwrap().count();
        assert_eq!(files_left, 1, "there is more than the lock");
    }
}

#[tokio::test]
async fn a_server_does_not_begin_empty_where_a_restore_was_interrupted() {
    let installation = Installation::on_sqlite();
    let server = installation.start(&["--dev"]).await;
    server.kill().await;
    run(&installation, &["backup", "a.db"]).await;
    let unfinished = installation.path("new/.tidings-unfinished-a");
    fs::create_dir(installation.path("new")).unwrap();
    fs::write(&unfinished, "half").unwrap();

    let error =
        Installation::expect_failure(&mut installation.serve_command(&["--data-dir", "new"])).await;
    assert!(error.contains("interrupted"));

    run(&installation, &["restore", "a.db", "--data-dir", "new"]).await;
    assert!(!unfinished.exists());
}

#[tokio::test]
async fn a_backup_that_is_truncated_or_has_one_byte_changed_is_rejected() {
    /// The offset of the last byte of `user_version` in SQLite's file header.
    const IN_THE_VERSION: usize = 63;
    /// A database that an earlier release wrote.
    const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/3/sqlite.db");

    let installation = Installation::on_sqlite();
    let server = installation.start(&["--dev"]).await;
    let event = json!({"type": "t", "data": "a needle"});
    server.demo().publish_event(event).await;
    run(&installation, &["backup", "a.db"]).await;
    let intact = fs::read(installation.path("a.db")).unwrap();
    let released = fs::read(RELEASED).unwrap();

    let in_an_event = intact
        .windows(6)
        .position(|bytes| bytes == b"needle")
        .unwrap();
    let end = intact.len();
    let changed = [in_an_event, IN_THE_VERSION, end - 40, end - 1].map(|offset| {
        let mut bytes = intact.clone();
        bytes[offset] ^= 7;
        bytes
    });
    let truncated = [
        &intact[..end - 1],
        &intact[..end - 48],
        &intact[..end - 49],
        &released[..released.len() - 1],
    ];
    for bytes in changed.iter().map(Vec::as_slice).chain(truncated) {
        fs::write(installation.path("bad.db"), bytes).unwrap();

        let restore = ["restore", "bad.db", "--data-dir", "new"];
        assert_fails_with(&installation, &restore, "damaged").await;

        assert!(!installation.path("new/tidings.db").exists());
    }

    // The earlier release's backups have no checksum, and an intact one can still be restored.
    fs::write(installation.path("released.db"), released).unwrap();
    let restore = ["restore", "released.db", "--data-dir", "new"];
    let output = run(&installation, &restore).await;
    assert!(output.contains("is held"), "{output}");
}

/// Runs a `tidings` command that must succeed, while it may not write to `directory` or its files.
async fn run_with_read_only(installation: &Installation, directory: &Path, arguments: &[&str]) {
    let set_modes = |directory_mode, file_mode| {
        for file in fs::read_dir(directory).unwrap() {
            fs::set_permissions(file.unwrap().path(), Permissions::from_mode(file_mode)).unwrap();
        }
        fs::set_permissions(directory, Permissions::from_mode(directory_mode)).unwrap();
    };

    // Root may write to any file until it gives up the capability for that.
    let is_root = directory.metadata().unwrap().uid() == 0;
    let mut command = Command::new("setpriv");
    if is_root {
        command.arg("--bounding-set=-dac_override");
    }
    command
        .arg(env!("CARGO_BIN_EXE_tidings"))
        .args(arguments)
        .current_dir(installation.path(""));

    set_modes(0o500, 0o400);
    let output = command.output().await.unwrap();
    set_modes(0o700, 0o600);
    assert!(output.status.success(), "{arguments:?}: {output:?}");
}

#[tokio::test]
async fn a_read_only_directory_is_backed_up_whole_whichever_files_it_has() {
    const NAME: &str = "a snapshot?100%";

    let installation = Installation::on_sqlite();
    let directory = installation.path(NAME);
    let count_events = |file: &str| -> u32 {
        let database = rusqlite::Connection::open(installation.path(file)).unwrap();
        let sql = "SELECT COUNT(*) FROM events WHERE event_type = 't'";
        database.query_one(sql, [], |row| row.get(0)).unwrap()
    };
    let assert_backup_has = async |file: &str, events: u32| {
        let backup = ["backup", file, "--data-dir", NAME];
        run_with_read_only(&installation, &directory, &backup).await;
        assert_eq!(count_events(file), events, "{file}");
    };

    let server = installation.start(&["--dev", "--data-dir", NAME]).await;
    server.demo().publish("t").await;
    assert_backup_has("running.db", 1).await;

    // After a crash, the last event is only in the log.
    server.demo().publish("t").await;
    server.kill().await;
    assert_backup_has("crashed.db", 2).await;
    fs::remove_file(directory.join("tidings.db-shm")).unwrap();
    assert_backup_has("log-alone.db", 2).await;

    let server = installation.start(&["--dev", "--data-dir", NAME]).await;
    server.terminate().await;
    server.exit_status().await;
    assert!(!directory.join("tidings.db-wal").exists());
    assert_backup_has("stopped.db", 2).await;

    // A stopped server's own file can be restored from there too.
    let file = format!("{NAME}/tidings.db");
    let restore = ["restore", &file, "--data-dir", "new"];
    run_with_read_only(&installation, &directory, &restore).await;
    assert_eq!(count_events("new/tidings.db"), 2);
}
