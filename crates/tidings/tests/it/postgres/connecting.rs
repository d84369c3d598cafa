//! Connecting to PostgreSQL: TLS, connection poolers, and the starts that must be refused.

use serde_json::json;
use tidings_testbed::{PgBouncer, Postgres};

use super::{create_organizations, in_organization, proxy::LimitedProxy, until_shared_by};
use crate::harness::{CertificateAuthority, Installation, Receiver, Reply, TestStore};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_checks_what_it_says() {
    let authority = CertificateAuthority::new();
    let stranger = CertificateAuthority::new();
    let (certificate, key) = authority.issue("db.example");
    let files = [
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        (
            "root.crt",
            std::fs::read_to_string(authority.certificate_path()).unwrap(),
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

    let installation = Installation::with_store(TestStore::with_database(Some(
        postgres.create_database().unwrap(),
    )));
    installation
        .store
        .expect_postgres()
        .query("CREATE ROLE known LOGIN SUPERUSER")
        .unwrap();

    let (certificate, key) = authority.issue("known");
    std::fs::write(
        installation.path("client.pem"),
        certificate.pem() + &key.serialize_pem(),
    )
    .unwrap();

    let ours = authority.certificate_path();
    let theirs = stranger.certificate_path();
    for (user_and_host, query, expected_error) in [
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
        let name = &installation.store.expect_postgres().name;
        let url = format!(
            "postgres://{user_and_host}:{}/{name}?hostaddr=127.0.0.1&password=hunter2&{query}",
            postgres.port
        );
        let mut command = installation.serve_command(&["--database-url", &url]);

        let output = match expected_error {
            Some(_) => Installation::expect_failure(&mut command).await,
            None => installation.spawn(&mut command).await.output(),
        };

        let expected = expected_error.unwrap_or("listening");
        assert!(output.contains(expected), "{query}: {output}");
        assert!(!output.contains("hunter2"), "{query}: {output}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_nodes_work_through_pgbouncer_in_transaction_mode() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let bouncer = PgBouncer::start(installation.store.expect_postgres()).unwrap();
    let flags = ["--dev", "--database-url", &bouncer.url];
    let nodes: [_; 2] = tokio::join!(installation.start(&flags), installation.start(&flags)).into();
    until_shared_by(&installation.store, 2).await;

    create_organizations(&nodes[0].operator, 4, &receiver).await;

    // The nodes take turns at publishing one event for each of the four organizations.
    for number in 0..40 {
        let node = &nodes[number / 4 % 2];
        in_organization(&node.operator, number % 4)
            .publish("t")
            .await;
    }

    for number in 0..4 {
        in_organization(&nodes[1].operator, number)
            .wait_for_deliveries("a", "success", 10)
            .await;
    }
    assert_eq!(receiver.count(), 40);
    for node in &nodes {
        let output = node.output();
        assert!(output.contains("by polling"));
        assert!(!output.contains("ERROR"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_needs_both_keys_the_right_master_key_and_a_format_that_it_knows() {
    let installation = Installation::new();

    for name in ["TIDINGS_OPERATOR_KEY", "TIDINGS_MASTER_KEY"] {
        let error =
            Installation::expect_failure(installation.serve_command(&[]).env_remove(name)).await;
        assert!(error.contains(name));
    }
    let count_schemas = "SELECT COUNT(*) FROM pg_namespace WHERE nspname = 'tidings'";
    assert_eq!(installation.store.query_number(count_schemas), 0);

    installation.start(&[]).await.kill().await;
    let other_key = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";
    let error = Installation::expect_failure(
        installation
            .serve_command(&[])
            .env("TIDINGS_MASTER_KEY", other_key),
    )
    .await;
    assert!(error.contains("does not fit"), "{error}");

    installation
        .store
        .expect_postgres()
        .query("UPDATE format SET version = 999")
        .unwrap();
    let error = Installation::expect_failure(&mut installation.serve_command(&[])).await;
    assert!(error.contains("version 999"), "{error}");
    assert!(error.contains("newer Tidings"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_owns_only_the_schema_is_enough() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    let role = &database.name;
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
        .expect_status(202);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_accepts_and_says_nothing_is_passed_over() {
    let installation = Installation::new();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_host_first = format!("@{},", silent.local_addr().unwrap());
    let url = installation
        .store
        .expect_postgres()
        .url()
        .replace('@', &silent_host_first);
    let url = format!("{url}?connect_timeout=1");

    let node = installation.start(&["--dev", "--database-url", &url]).await;

    node.demo().publish("t").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pooler_may_refuse_startup_options_in_any_way() {
    for refusal in [Some("0A000"), Some("XX000"), None] {
        let installation = Installation::new();
        let proxy = LimitedProxy::start(installation.store.expect_postgres(), refusal).await;
        let flags = ["--dev", "--database-url", &proxy.url];
        let node = installation.start(&flags).await;
        let receiver = Receiver::start(Reply::Status(204)).await;
        let demo = node.demo();
        demo.create_endpoint("a", &receiver.url("/"), json!({}))
            .await;

        demo.publish("t").await;

        demo.wait_for_delivery("a", "success", 1).await;
        assert!(node.output().contains("by polling"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn libpqs_other_parameters_are_taken_and_those_in_the_query_win() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    let url = format!(
        "postgres://nobody@127.0.0.1:1/other?host=127.0.0.1&port={}&user=postgres&dbname={}\
         &keepalives_count=3&client_encoding=utf8&fallback_application_name=hooks\
         &load_balance_hosts=random&options=-c%20search_path%3Dpublic",
        database.port, database.name
    );

    let node = installation.start(&["--dev", "--database-url", &url]).await;

    node.demo().publish("t").await;
    assert!(!node.output().contains("by polling"));
    let count_named = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'hooks'";
    assert_ne!(installation.store.query_number(count_named), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_may_not_create_is_told_what_it_needs() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    let role = &database.name;
    let url = database.url().replace("postgres@", &format!("{role}@"));

    // At first there is no schema, and then there is one that belongs to another role.
    for sql in [
        &format!("CREATE ROLE {role} LOGIN"),
        "CREATE SCHEMA tidings",
    ] {
        database.query(sql).unwrap();

        let mut serve = installation.serve_command(&["--database-url", &url]);
        let error = Installation::expect_failure(&mut serve).await;

        assert!(error.contains("needs to own the schema"), "{error}");
    }
}
