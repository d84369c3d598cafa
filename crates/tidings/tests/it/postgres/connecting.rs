//! TLS, poolers, and the starts that must be refused.

use serde_json::json;
use tidings_testbed::{PgBouncer, Postgres};

use super::{customers, until_shared_by, within};
use crate::rig::{Authority, Installation, Place, Receiver, Reply};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_checks_what_it_says() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (certificate, key) = authority.issue("db.example");
    let files = [
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        (
            "root.crt",
            std::fs::read_to_string(authority.path()).unwrap(),
        ),
        (
            "pg_hba.conf",
            "hostssl all postgres all trust\nhostssl all known all trust clientcert=verify-ca"
                .into(),
        ),
    ];
    let files = files.each_ref().map(|(name, text)| (*name, text.as_str()));
    let postgres =
        Postgres::start(&["ssl=on", "ssl_ca_file=root.crt", "fsync=off"], &files).unwrap();
    let installation = Installation(Place::on(Some(postgres.database().unwrap())));
    installation
        .0
        .database()
        .query("CREATE ROLE known LOGIN SUPERUSER")
        .unwrap();
    let (certificate, key) = authority.issue("known");
    std::fs::write(
        installation.path("client.pem"),
        certificate.pem() + &key.serialize_pem(),
    )
    .unwrap();

    let (ours, theirs) = (authority.path(), stranger.path());
    for (who, query, refusal) in [
        (
            "postgres@db.example",
            format!("sslmode=verify-full&sslrootcert={ours}"),
            None,
        ),
        (
            "postgres@other.example",
            format!("sslmode=verify-full&sslrootcert={ours}"),
            Some("not valid for name"),
        ),
        (
            "postgres@db.example",
            format!("sslmode=verify-full&sslrootcert={theirs}"),
            Some("invalid peer certificate"),
        ),
        (
            "postgres@db.example",
            "sslmode=verify-full".into(),
            Some("UnknownIssuer"),
        ),
        (
            "postgres@other.example",
            format!("sslmode=verify-ca&sslrootcert={ours}"),
            None,
        ),
        (
            "postgres@db.example",
            format!("sslmode=require&sslrootcert={theirs}"),
            Some("invalid peer certificate"),
        ),
        ("postgres@other.example", "sslmode=require".into(), None),
        ("postgres@other.example", String::new(), None),
        (
            "postgres@db.example",
            "sslmode=disable".into(),
            Some("no encryption"),
        ),
        (
            "known@db.example",
            "sslcert=client.pem&sslkey=client.pem".into(),
            None,
        ),
        (
            "known@db.example",
            String::new(),
            Some("client certificate"),
        ),
    ] {
        // With `hostaddr`, the name is only checked, and never looked up.
        let name = &installation.0.database().name;
        let url = format!(
            "postgres://{who}:{}/{name}?hostaddr=127.0.0.1&password=hunter2&{query}",
            postgres.port
        );
        let mut command = installation.serve(&["--database-url", &url]);
        let said = match refusal {
            Some(_) => Installation::refusal(&mut command).await,
            None => installation.spawn(&mut command).await.output(),
        };
        assert!(
            said.contains(refusal.unwrap_or("listening")) && !said.contains("hunter2"),
            "{query}: {said}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_nodes_work_through_pgbouncer_in_transaction_mode() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let bouncer = PgBouncer::start(installation.0.database()).unwrap();
    let flags = ["--dev", "--database-url", &bouncer.url];
    let nodes: [_; 2] = tokio::join!(installation.start(&flags), installation.start(&flags)).into();
    until_shared_by(&installation.0, 2).await;
    customers(&nodes[0].operator, 4, &receiver).await;
    for number in 0..40 {
        within(&nodes[number / 4 % 2].operator, number % 4)
            .publish("t")
            .await;
    }
    for number in 0..4 {
        within(&nodes[1].operator, number)
            .count_reaches("a", "success", 10)
            .await;
    }
    assert_eq!(receiver.count(), 40);
    assert!(
        nodes
            .iter()
            .all(|node| node.output().contains("by polling") && !node.output().contains("ERROR"))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_needs_both_keys_the_right_master_key_and_a_format_that_it_knows() {
    let installation = Installation::new();
    for name in ["TIDINGS_OPERATOR_KEY", "TIDINGS_MASTER_KEY"] {
        assert!(
            Installation::refusal(installation.serve(&[]).env_remove(name))
                .await
                .contains(name)
        );
    }
    assert_eq!(
        installation
            .0
            .number("SELECT COUNT(*) FROM pg_namespace WHERE nspname = 'tidings'"),
        0
    );

    installation.start(&[]).await.kill().await;
    let other_key = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";
    let said =
        Installation::refusal(installation.serve(&[]).env("TIDINGS_MASTER_KEY", other_key)).await;
    assert!(said.contains("does not fit"), "{said}");
    installation
        .0
        .database()
        .query("UPDATE format SET version = 999")
        .unwrap();
    let said = Installation::refusal(&mut installation.serve(&[])).await;
    assert!(
        said.contains("version 999") && said.contains("newer Tidings"),
        "{said}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_owns_only_the_schema_is_enough() {
    let installation = Installation::new();
    let (database, role) = (installation.0.database(), &installation.0.database().name);
    database
        .query(&format!(
            "CREATE ROLE {role} LOGIN; CREATE SCHEMA tidings AUTHORIZATION {role}"
        ))
        .unwrap();
    let url = database.url().replace("postgres@", &format!("{role}@"));
    let node = installation.start(&["--dev", "--database-url", &url]).await;
    node.demo()
        .post("/api/events", json!({"type": "t"}))
        .await
        .is(202);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_accepts_and_says_nothing_is_passed_over() {
    let (installation, silent) = (
        Installation::new(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let url = installation
        .0
        .database()
        .url()
        .replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let node = installation
        .start(&[
            "--dev",
            "--database-url",
            &format!("{url}?connect_timeout=1"),
        ])
        .await;
    node.demo().publish("t").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_table_can_be_part_of_a_publication() {
    let installation = Installation::new();
    installation.start(&[]).await.kill().await;
    let sql = "SELECT relname FROM pg_class WHERE relnamespace = 'tidings'::regnamespace AND relkind = 'r'
               AND relpersistence = 'p' AND relreplident = 'd'
               AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(installation.0.database().query(sql).unwrap(), "");
}
