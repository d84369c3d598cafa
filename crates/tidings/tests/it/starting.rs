//! The first start, and the starts that must be refused.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::rig::{Installation, MASTER_KEY};

const OTHER_MASTER_KEY: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";

#[tokio::test]
async fn the_demo_delivers_verifies_retries_and_exits() {
    let output = Installation::new()
        .command(&["demo", "--once"])
        .output()
        .await
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    let count = |words| said.matches(words).count();
    assert_eq!(
        (
            count("signature verified, answered 204"),
            count("answered 503 on purpose"),
            count("REJECTED")
        ),
        (9, 1, 0)
    );
}

#[tokio::test]
async fn the_first_start_generates_private_keys_says_where_and_keeps_them() {
    let installation = Installation::on_sqlite();
    let mut command = installation.serve(&[]);
    let server = installation
        .spawn(command.env_remove("TIDINGS_OPERATOR_KEY"))
        .await;
    let key = fs::read_to_string(installation.path("tidings-data/operator.key")).unwrap();
    server
        .operator
        .bearer(key.trim())
        .organization("acme")
        .await;
    for name in ["tidings-data/operator.key", "tidings-data/master.key"] {
        assert_eq!(
            fs::metadata(installation.path(name))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
        assert!(server.output().contains(name));
    }
    assert!(!server.output().contains(key.trim()));
    server.kill().await;

    let server = installation.spawn(&mut command).await;
    server
        .operator
        .bearer(key.trim())
        .get("/api/organizations/acme")
        .await
        .is(200);
}

#[tokio::test]
async fn a_second_server_on_one_directory_is_refused() {
    let installation = Installation::on_sqlite();
    let first = installation.start(&[]).await;
    assert!(
        Installation::refusal(&mut installation.serve(&[]))
            .await
            .contains("another server is using")
    );
    first.operator.get("/readyz").await.is(200);
}

#[tokio::test]
async fn a_master_key_that_is_wrong_malformed_or_missing_stops_the_start() {
    let installation = Installation::on_sqlite();
    installation
        .spawn(
            installation
                .serve(&[])
                .env("TIDINGS_MASTER_KEY", MASTER_KEY),
        )
        .await
        .kill()
        .await;
    for (key, words) in [
        (Some(OTHER_MASTER_KEY), "does not fit"),
        (Some("short"), "base64 of 32 bytes"),
        (None, "is not set"),
    ] {
        let said = Installation::refusal(
            installation
                .serve(&[])
                .envs(key.map(|key| ("TIDINGS_MASTER_KEY", key))),
        )
        .await;
        assert!(
            said.contains(words) && !said.contains(OTHER_MASTER_KEY),
            "{said}"
        );
    }
    assert!(!installation.path("tidings-data/master.key").exists());

    fs::write(
        installation.path("key"),
        format!("\u{feff}{MASTER_KEY}\r\n"),
    )
    .unwrap();
    installation
        .spawn(
            installation
                .serve(&[])
                .env("TIDINGS_MASTER_KEY_FILE", "key"),
        )
        .await;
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

    let said = Installation::refusal(&mut installation.serve(&[])).await;
    assert!(
        said.contains("version 999") && said.contains("newer Tidings"),
        "{said}"
    );
    assert!(fs::read(&path).unwrap() == before);
}
