//! The settings that an installation remembers from one start to the next.

use std::fs;

use serde_json::json;

use crate::harness::{
    Installation, MASTER_KEY, Receiver, Reply, ServerProcess, TestServer, as_str, eventually,
};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

const CONFIG_FILE: &str =
    "default_plan = 'free'\n[plans.free]\nmax_endpoints = 1\n[event_types.own]\naudit = true";

async fn restart(
    installation: &Installation,
    server: ServerProcess,
    flags: &[&str],
) -> ServerProcess {
    server.terminate().await;
    server.exit_status().await;
    installation.start(flags).await
}

/// Returns what `tidings config` prints for one setting: its origin and its value. The command runs
/// with `TIDINGS_TIMEOUT` set, so that one setting comes from a variable.
async fn origin_and_value(installation: &Installation, flags: &[&str], name: &str) -> String {
    let mut command = installation.command(&[&["config"], flags].concat());
    if let Some(url) = installation.store.database_url() {
        command.env("TIDINGS_DATABASE_URL", url);
    }
    command.env("TIDINGS_TIMEOUT", "9s");
    let output = Installation::expect_success(&mut command).await;

    let line = output
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{name} ")))
        .unwrap();
    let columns: Vec<_> = line.split_whitespace().collect();
    columns.join(" ")
}

/// Publishes an event, and waits until retention has removed all but `kept` of those that were
/// published.
async fn publish_and_keep(server: &TestServer, kept: u32) {
    server.acme.publish("t").await;
    server.wait_for_readers().await;
    until_published(server, kept).await;
}

/// Waits until `count` published events are left. Each poll lets a minute pass, which gives the
/// sweep a new round.
async fn until_published(server: &TestServer, count: u32) {
    eventually("retention", async || {
        server.advance_secs(60);
        (server.count_published() == count).then_some(())
    })
    .await;
}

/// Waits until a round of retention has run at the present time. It creates a session that expires
/// at once, whose removal shows that the round has run.
async fn until_swept(server: &TestServer) {
    server.wait_for_readers().await;
    server
        .operator
        .post(
            "/api/organizations/acme/sessions",
            json!({"userId": "u", "ttlSeconds": 1}),
        )
        .await
        .expect_status(201);
    eventually("a round of retention", async || {
        server.advance_secs(60);
        (server.count_rows("credentials") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_restart_with_no_flags_keeps_the_preset_the_source_and_the_files_tables() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    fs::write(installation.path("tidings.toml"), CONFIG_FILE).unwrap();
    let flags = [
        "--dev",
        "--preset",
        "broodnet",
        "--source",
        "urn:mine",
        "--config",
        "tidings.toml",
    ];
    let server = installation.start(&flags).await;
    let demo = server.demo();
    demo.put("/api/resources/box?publish=false", json!({}))
        .await
        .expect_status(201);
    demo.create_endpoint("a", &receiver.url("/"), json!({"mailboxId": "box"}))
        .await;
    let event = json!({"type": "own", "id": "once"});
    demo.publish_event(event.clone()).await;

    let server = restart(&installation, server, &["--dev"]).await;
    let demo = server.demo();

    // The source is kept: the same id is still a duplicate.
    let repeated = demo.post("/api/events", event).await.expect_status(200);
    assert_eq!(repeated["duplicate"], true);

    // The preset is kept, with its event types, its headers and its name for a resource.
    let organization_only = json!({"type": "outbound_consent_denied", "mailboxId": "box"});
    let accepted = demo
        .post("/api/events", organization_only)
        .await
        .expect_status(202);
    assert_eq!(accepted["deliveries"], 0);
    demo.publish_event(json!({"type": "own", "mailboxId": "box"}))
        .await;
    let request = receiver.nth_request(1).await;
    assert_eq!(request.header("x-broodnet-event"), "own");
    assert_eq!(request.json()["mailbox"]["id"], "box");

    // The file's plan and its event type are kept.
    demo.try_create_endpoint("b", &receiver.url("/"), json!({}))
        .await
        .expect_problem(403, "endpoint_limit");
    installation.store.wait_for_readers().await;
    assert_eq!(demo.list("/api/audit?action=own").await.len(), 2);
}

#[tokio::test]
async fn permissions_are_never_stored() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;

    let server = restart(&installation, server, &[]).await;

    server
        .demo()
        .try_create_endpoint("a", "http://127.0.0.1:1/", json!({}))
        .await
        .expect_invalid("url");
}

#[tokio::test]
async fn each_value_shows_its_origin_and_a_stored_one_can_be_forgotten() {
    let installation = Installation::new();
    assert_eq!(
        origin_and_value(&installation, &[], "brand").await,
        "default Tidings"
    );

    let server = installation
        .start(&[
            "--preset",
            "broodnet",
            "--brand",
            "Mine",
            "--retention",
            "2160h",
        ])
        .await;
    let output = server.output();
    assert!(output.contains("made a new, empty store in "), "{output}");
    assert!(output.contains("a stored setting has changed"), "{output}");

    fs::write(installation.path("tidings.toml"), "source = 'urn:filed'").unwrap();
    let flags = ["--config", "tidings.toml", "--time-zone", "Asia/Tokyo"];
    for (name, expected) in [
        ("time-zone", "flag Asia/Tokyo"),
        ("timeout", "variable 9s"),
        ("source", "file urn:filed"),
        ("brand", "stored Mine"),
        ("retention", "stored 90d"),
        ("key-prefix", "preset brn_"),
        ("retry-delays", "default 30s,2m,10m,30m"),
    ] {
        assert_eq!(
            origin_and_value(&installation, &flags, name).await,
            expected
        );
    }

    assert_eq!(
        origin_and_value(&installation, &[], "source").await,
        "default urn:tidings"
    );

    let server = restart(&installation, server, &["--forget", "brand"]).await;
    let output = server.output();
    assert!(output.contains("retention=90d (stored)"), "{output}");
    assert!(output.contains("brand=Broodnet"), "{output}");
    assert!(!output.contains("new, empty"), "{output}");

    let server = restart(&installation, server, &["--forget", "preset"]).await;
    assert_eq!(
        origin_and_value(&installation, &[], "brand").await,
        "default Tidings"
    );
    assert!(server.operator.list("/api/event-types").await.is_empty());
}

#[tokio::test]
async fn a_start_that_fails_stores_nothing() {
    let installation = Installation::new();
    installation.start(&["--brand", "First"]).await.kill().await;

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut on_taken_port = installation.command(&["serve", "--brand", "Second"]);
    on_taken_port.env("TIDINGS_LISTEN", taken.local_addr().unwrap().to_string());
    if let Some(url) = installation.store.database_url() {
        on_taken_port
            .env("TIDINGS_DATABASE_URL", url)
            .env("TIDINGS_MASTER_KEY", MASTER_KEY);
    }
    on_taken_port.env("TIDINGS_OPERATOR_KEY", MASTER_KEY);
    let error = Installation::expect_failure(&mut on_taken_port).await;
    assert!(error.contains("listen"));

    for (flags, expected_error) in [
        (["--default-plan", "absent"], "[plans.absent]"),
        (["--forget", "listen"], "not a setting that is stored"),
        (["--forget", "brand"], "would store it again"),
    ] {
        let mut command = installation.serve_command(&flags);
        command.args(["--brand", "Second"]);
        let error = Installation::expect_failure(&mut command).await;
        assert!(error.contains(expected_error), "{error}");
    }

    assert_eq!(
        origin_and_value(&installation, &[], "brand").await,
        "stored First"
    );
}

#[tokio::test]
async fn a_restart_without_the_retention_deletes_nothing_more() {
    let server = TestServer::start("retention = '90d'").await;
    publish_and_keep(&server, 1).await;
    server.advance_secs(60 * DAY);

    let server = server.restart("").await;
    server.advance_secs(2 * DAY);
    until_swept(&server).await;
    assert_eq!(server.count_published(), 1);

    server.advance_secs(28 * DAY);
    until_published(&server, 0).await;
}

#[tokio::test]
async fn a_shorter_retention_waits_a_day_and_can_be_taken_back() {
    const SHORTER: &str = "retention = '1h'\naudit_retention = '1h'";
    let server = TestServer::start("retention = '90d'").await;
    publish_and_keep(&server, 1).await;
    let entries = server.count_rows("audit_entries");
    server.advance_secs(10 * DAY);

    let server = server.restart(SHORTER).await;
    server.advance_secs(12 * HOUR);
    until_swept(&server).await;
    assert_eq!(server.count_published(), 1);
    assert_eq!(server.count_rows("audit_entries"), entries);

    let server = server
        .restart("retention = '90d'\nforget = ['audit-retention']")
        .await;
    server.advance_secs(2 * DAY);
    until_swept(&server).await;
    assert_eq!(server.count_published(), 1);
    assert_eq!(server.count_rows("audit_entries"), entries);

    // A restart does not start the day of waiting over, and a server that is running sees it end.
    let server = server.restart(SHORTER).await;
    let end = server.now() + std::time::Duration::from_secs(DAY);
    server.advance_secs(12 * HOUR);
    let server = server.restart(SHORTER).await;
    server.advance_to(end);
    eventually("the shorter retention", async || {
        server.advance_secs(1);
        (server.count_published() == 0 && server.count_rows("audit_entries") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_log_says_what_a_shorter_retention_puts_at_stake_and_shorten_now_deletes_it() {
    let installation = Installation::new();

    let server = installation.start(&["--dev"]).await;
    server.demo().publish_many(7).await;
    let stored = installation
        .store
        .query_number("SELECT COUNT(*) FROM events");

    let server = restart(&installation, server, &["--retention", "1s"]).await;
    let warning = format!("{stored} events are at stake");
    eventually("the warning", async || {
        server.output().contains(&warning).then_some(())
    })
    .await;

    let _server = restart(&installation, server, &["--shorten-now"]).await;
    eventually("retention", async || {
        (installation
            .store
            .query_number("SELECT COUNT(*) FROM events")
            == 0)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_files_table_changes_only_the_fields_of_a_presets_type_that_it_names() {
    let server =
        TestServer::start("preset = 'broodnet'\n[event_types.mailbox_created]\nsummary = 'Mine'")
            .await;

    let path = "/api/event-types/mailbox_created";
    let entry = server.operator.get(path).await.expect_status(200);
    assert_eq!(entry["summary"], "Mine");
    assert_eq!(entry["audit"], true);
    assert_eq!(entry["organizationOnly"], true);
    assert!(entry["schema"].is_object());
    assert!(as_str(&entry["description"]).contains("mailbox"));

    let server = server.restart("").await;
    assert_eq!(server.operator.get(path).await.expect_status(200), entry);
}

#[tokio::test]
async fn a_put_that_changes_nothing_leaves_a_type_and_a_plan_to_the_file() {
    let file = |number: u32| {
        format!(
            "[event_types.a]
            description = 'v{number}'
            schema = {{ type = 'object' }}
            [plans.a]
            max_endpoints = {number}"
        )
    };
    let server = TestServer::start(&file(1)).await;

    for path in ["/api/event-types/a", "/api/plans/a"] {
        let unchanged = server.operator.get(path).await.expect_status(200);
        server
            .operator
            .put(path, unchanged)
            .await
            .expect_status(200);
        server
            .operator
            .put(path, json!({}))
            .await
            .expect_status(200);
    }

    let server = server.restart(&file(2)).await;

    let event_type = server.operator.get("/api/event-types/a").await;
    assert_eq!(event_type["description"], "v2");
    assert_eq!(server.operator.get("/api/plans/a").await["maxEndpoints"], 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_joins_with_no_flags_goes_by_the_stored_retention() {
    let first = TestServer::start("retention = '90d'").await;
    publish_and_keep(&first, 1).await;
    first.advance_secs(60 * DAY);

    let second = first.start_peer("").await;
    first.stop().await;
    second.advance_secs(2 * DAY);
    until_swept(&second).await;

    assert_eq!(second.count_published(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn running_nodes_follow_what_a_later_start_gives() {
    let first = TestServer::start("brand = 'First'\nretry_delays = ['1h']").await;
    let receiver = first.add_receiver("a", Reply::Status(500)).await;
    first.acme.publish("t").await;
    let delivery = first.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(delivery["maxAttempts"], 2);

    let later = "brand = 'Later'
        retry_delays = ['1h', '1h']
        resource_name = 'shop'
        strict_catalog = true
        default_plan = 'one'
        [plans.one]
        max_endpoints = 1
        [event_types.t]";
    first.start_peer(later).await.stop().await;
    eventually("the first node to follow", async || {
        let answer = first
            .acme
            .post("/api/events", json!({"type": "unknown"}))
            .await;
        (answer.status == 422).then_some(())
    })
    .await;

    let sequence = first.acme.publish("t").await["sequence"].to_string();
    let delivery = first.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(delivery["maxAttempts"], 3);

    let request = receiver
        .received()
        .into_iter()
        .find(|request| {
            let header = request.headers.get("x-later-sequence");
            header.is_some_and(|value| *value == sequence)
        })
        .unwrap();
    assert_eq!(request.json().get("shop"), Some(&json!(null)));

    first
        .acme
        .try_create_endpoint("b", &receiver.url("/"), json!({}))
        .await
        .expect_problem(403, "endpoint_limit");
}

#[tokio::test]
async fn dev_is_refused_where_others_can_reach_the_server() {
    let installation = Installation::on_sqlite();

    for flags in [
        ["--listen", "0.0.0.0:0"],
        ["--listen", "[::]:0"],
        ["--public-url", "https://hooks.example"],
    ] {
        let mut command = installation.command(&["serve", "--dev"]);
        command.args(flags);

        let error = Installation::expect_failure(&mut command).await;

        for flag in [flags[0], "--allow-http", "--allow-network"] {
            assert!(error.contains(flag), "{error}");
        }
    }

    assert!(!installation.path("tidings-data").exists());

    installation
        .start(&["--dev", "--public-url", "http://localhost:9"])
        .await;
}
