//! The first start, and the starts that must be refused.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Installation, MASTER_KEY};

const OTHER_MASTER_KEY: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";

#[tokio::test]
async fn the_demo_delivers_verifies_retries_pulls_and_exits() {
    let output = Installation::new()
        .command(&["demo", "--once"])
        .output()
        .await
        .unwrap();

    assert!(output.status.success(), "{output:?}");
    let stdout = String::from_utf8_lossy(&output.stdout);
    let count = |words| stdout.matches(words).count();
    assert_eq!(count("signature verified, answered 204"), 9);
    assert_eq!(count("answered 503 on purpose"), 1);
    assert_eq!(count("pulled with its token, acknowledged"), 1);
    assert_eq!(count("REJECTED"), 0);
}

#[tokio::test]
async fn the_first_start_generates_private_keys_says_where_and_keeps_them() {
    let installation = Installation::on_sqlite();
    let mut command = installation.serve_command(&[]);
    command.env_remove("TIDINGS_OPERATOR_KEY");

    let server = installation.spawn(&mut command).await;

    let key_file = fs::read_to_string(installation.path("tidings-data/operator.key")).unwrap();
    let key = key_file.trim();
    server
        .operator
        .with_bearer(key)
        .create_organization("acme")
        .await;
    for name in ["tidings-data/operator.key", "tidings-data/master.key"] {
        let metadata = fs::metadata(installation.path(name)).unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
        assert!(server.output().contains(name));
    }
    assert!(!server.output().contains(key));

    server.kill().await;
    let server = installation.spawn(&mut command).await;

    let operator = server.operator.with_bearer(key);
    operator
        .get("/api/organizations/acme")
        .await
        .expect_status(200);
}

#[tokio::test]
async fn a_second_server_on_one_directory_is_refused() {
    let installation = Installation::on_sqlite();
    let first = installation.start(&[]).await;

    let error = Installation::expect_failure(&mut installation.serve_command(&[])).await;

    assert!(error.contains("another server is using"));
    first.operator.get("/readyz").await.expect_status(200);
}

#[tokio::test]
async fn a_master_key_that_is_wrong_malformed_or_missing_stops_the_start() {
    let installation = Installation::on_sqlite();
    let mut command = installation.serve_command(&[]);
    command.env("TIDINGS_MASTER_KEY", MASTER_KEY);
    installation.spawn(&mut command).await.kill().await;

    for (key, expected_error) in [
        (Some(OTHER_MASTER_KEY), "does not fit"),
        (Some("short"), "base64 of 32 bytes"),
        (None, "is not set"),
    ] {
        let mut command = installation.serve_command(&[]);
        if let Some(key) = key {
            command.env("TIDINGS_MASTER_KEY", key);
        }

        let error = Installation::expect_failure(&mut command).await;

        assert!(error.contains(expected_error), "{error}");
        assert!(!error.contains(OTHER_MASTER_KEY), "{error}");
    }
    assert!(!installation.path("tidings-data/master.key").exists());

    // The right key is accepted from a file, even with a byte order mark and a Windows line ending.
    let key_file = format!("\u{feff}{MASTER_KEY}\r\n");
    fs::write(installation.path("key"), key_file).unwrap();
    let mut command = installation.serve_command(&[]);
    command.env("TIDINGS_MASTER_KEY_FILE", "key");
    installation.spawn(&mut command).await;
}

#[tokio::test]
async fn a_database_from_a_newer_version_is_refused_untouched() {
    let installation = Installation::on_sqlite();
    installation.start(&[]).await.kill().await;
    let path = installation.path("tidings-data/tidings.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", 999)
        .unwrap();
    let before = fs::read(&path).unwrap();

    let error = Installation::expect_failure(&mut installation.serve_command(&[])).await;

    assert!(error.contains("version 999"), "{error}");
    assert!(error.contains("newer Tidings"), "{error}");
    assert!(fs::read(&path).unwrap() == before);
}
