//! The settings that an installation remembers from one start to the next.

use std::fs;

use serde_json::json;

use crate::rig::{Installation, MASTER_KEY, Process, Receiver, Reply, Rig, eventually, text};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

const FILE: &str =
    "default_plan = 'free'\n[plans.free]\nmax_endpoints = 1\n[event_types.own]\naudit = true";

async fn restart(installation: &Installation, server: Process, flags: &[&str]) -> Process {
    server.terminate().await;
    server.exit_status().await;
    installation.start(flags).await
}

/// What `tidings config` says of one setting: its origin and its value.
async fn setting(installation: &Installation, flags: &[&str], name: &str) -> String {
    let mut command = installation.command(&[&["config"], flags].concat());
    command
        .envs(
            installation
                .0
                .url()
                .map(|url| ("TIDINGS_DATABASE_URL", url)),
        )
        .env("TIDINGS_TIMEOUT", "9s");
    let said = Installation::success(&mut command).await;
    let line = said
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{name} ")))
        .unwrap();
    Vec::from_iter(line.split_whitespace()).join(" ")
}

/// Publishes an event, and waits until retention has removed all but `kept` of those that were
/// published.
async fn publish_and_keep(rig: &Rig, kept: u32) {
    rig.acme.publish("t").await;
    rig.until_read().await;
    until_published(rig, kept).await;
}

/// Each look gives the sweep a new round.
async fn until_published(rig: &Rig, count: u32) {
    eventually("retention", async || {
        rig.advance(60);
        (rig.published() == count).then_some(())
    })
    .await;
}

/// Waits until a round of retention has run at the present time, which shows in a session's
/// removal.
async fn until_swept(rig: &Rig) {
    rig.until_read().await;
    rig.operator
        .post(
            "/api/organizations/acme/sessions",
            json!({"userId": "u", "ttlSeconds": 1}),
        )
        .await
        .is(201);
    eventually("a round of retention", async || {
        rig.advance(60);
        (rig.rows("credentials") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_restart_with_no_flags_keeps_the_preset_the_source_and_the_files_tables() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    fs::write(installation.path("tidings.toml"), FILE).unwrap();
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
    server
        .demo()
        .put("/api/resources/box?publish=false", json!({}))
        .await
        .is(201);
    server
        .demo()
        .subscribe("a", &receiver.url("/"), json!({"mailboxId": "box"}))
        .await;
    server
        .demo()
        .emit(json!({"type": "own", "id": "once"}))
        .await;

    let server = restart(&installation, server, &["--dev"]).await;
    let demo = server.demo();
    assert_eq!(
        demo.post("/api/events", json!({"type": "own", "id": "once"}))
            .await
            .is(200)["duplicate"],
        true
    );
    let for_the_organization = json!({"type": "outbound_consent_denied", "mailboxId": "box"});
    assert_eq!(
        demo.post("/api/events", for_the_organization).await.is(202)["deliveries"],
        0
    );
    demo.emit(json!({"type": "own", "mailboxId": "box"})).await;
    let request = receiver.request(1).await;
    assert_eq!(request.header("x-broodnet-event"), "own");
    assert_eq!(request.json()["mailbox"]["id"], "box");
    demo.try_subscribe("b", &receiver.url("/"), json!({}))
        .await
        .is_problem(403, "endpoint_limit");
    installation.0.until_read().await;
    assert_eq!(demo.list("/api/audit?action=own").await.len(), 2);
}

#[tokio::test]
async fn permissions_are_never_stored() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;
    let server = restart(&installation, server, &[]).await;
    server
        .demo()
        .try_subscribe("a", "http://127.0.0.1:1/", json!({}))
        .await
        .is_invalid("url");
}

#[tokio::test]
async fn each_value_shows_its_origin_and_a_stored_one_can_be_forgotten() {
    let installation = Installation::new();
    assert_eq!(
        setting(&installation, &[], "brand").await,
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
    assert!(
        server.output().contains("made a new, empty store in "),
        "{}",
        server.output()
    );
    assert!(
        server.output().contains("a stored setting has changed"),
        "{}",
        server.output()
    );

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
        assert_eq!(setting(&installation, &flags, name).await, expected);
    }
    assert_eq!(
        setting(&installation, &[], "source").await,
        "default urn:tidings"
    );

    let server = restart(&installation, server, &["--forget", "brand"]).await;
    let said = server.output();
    assert!(
        said.contains("retention=90d (stored)") && said.contains("brand=Broodnet"),
        "{said}"
    );
    assert!(!said.contains("new, empty"), "{said}");
    let server = restart(&installation, server, &["--forget", "preset"]).await;
    assert_eq!(
        setting(&installation, &[], "brand").await,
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
    if let Some(url) = installation.0.url() {
        on_taken_port
            .env("TIDINGS_DATABASE_URL", url)
            .env("TIDINGS_MASTER_KEY", MASTER_KEY);
    }
    assert!(
        Installation::refusal(on_taken_port.env("TIDINGS_OPERATOR_KEY", MASTER_KEY))
            .await
            .contains("listen")
    );
    for (flags, words) in [
        (["--default-plan", "absent"], "[plans.absent]"),
        (["--forget", "listen"], "not a setting that is stored"),
        (["--forget", "brand"], "would store it again"),
    ] {
        let said =
            Installation::refusal(installation.serve(&flags).args(["--brand", "Second"])).await;
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(setting(&installation, &[], "brand").await, "stored First");
}

#[tokio::test]
async fn a_restart_without_the_retention_deletes_nothing_more() {
    let rig = Rig::start("retention = '90d'").await;
    publish_and_keep(&rig, 1).await;
    rig.advance(60 * DAY);
    let rig = rig.restart("").await;
    rig.advance(2 * DAY);
    until_swept(&rig).await;
    assert_eq!(rig.published(), 1);
    rig.advance(28 * DAY);
    until_published(&rig, 0).await;
}

#[tokio::test]
async fn a_shorter_retention_waits_a_day_and_can_be_taken_back() {
    const SHORTER: &str = "retention = '1h'\naudit_retention = '1h'";
    let rig = Rig::start("retention = '90d'").await;
    publish_and_keep(&rig, 1).await;
    let entries = rig.rows("audit_entries");
    rig.advance(10 * DAY);

    let rig = rig.restart(SHORTER).await;
    rig.advance(12 * HOUR);
    until_swept(&rig).await;
    assert_eq!((rig.published(), rig.rows("audit_entries")), (1, entries));
    let rig = rig
        .restart("retention = '90d'\nforget = ['audit-retention']")
        .await;
    rig.advance(2 * DAY);
    until_swept(&rig).await;
    assert_eq!((rig.published(), rig.rows("audit_entries")), (1, entries));

    // A restart does not begin the day again, and a running server sees it end.
    let rig = rig.restart(SHORTER).await;
    let end = rig.now() + std::time::Duration::from_secs(DAY);
    rig.advance(12 * HOUR);
    let rig = rig.restart(SHORTER).await;
    rig.move_to(end);
    eventually("the shorter retention", async || {
        rig.advance(1);
        (rig.published() == 0 && rig.rows("audit_entries") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_log_says_what_a_shorter_retention_puts_at_stake_and_shorten_now_deletes_it() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;
    server.demo().publish_many(7).await;
    let stored = installation.0.number("SELECT COUNT(*) FROM events");

    let server = restart(&installation, server, &["--retention", "1s"]).await;
    let warning = format!("{stored} events are at stake");
    eventually("the warning", async || {
        server.output().contains(&warning).then_some(())
    })
    .await;
    let _server = restart(&installation, server, &["--shorten-now"]).await;
    eventually("retention", async || {
        (installation.0.number("SELECT COUNT(*) FROM events") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_files_table_changes_only_the_fields_of_a_presets_type_that_it_names() {
    let rig =
        Rig::start("preset = 'broodnet'\n[event_types.mailbox_created]\nsummary = 'Mine'").await;
    let entry = rig
        .operator
        .get("/api/event-types/mailbox_created")
        .await
        .is(200);
    assert_eq!(entry["summary"], "Mine");
    assert_eq!(
        (&entry["audit"], &entry["organizationOnly"]),
        (&json!(true), &json!(true))
    );
    assert!(entry["schema"].is_object() && text(&entry["description"]).contains("mailbox"));
    let rig = rig.restart("").await;
    assert_eq!(
        rig.operator
            .get("/api/event-types/mailbox_created")
            .await
            .is(200),
        entry
    );
}

#[tokio::test]
async fn a_put_that_changes_nothing_leaves_a_type_and_a_plan_to_the_file() {
    let file = |number: u32| {
        format!(
            "[event_types.a]\ndescription = 'v{number}'\nschema = {{ type = 'object' }}\n[plans.a]\nmax_endpoints = {number}"
        )
    };
    let rig = Rig::start(&file(1)).await;
    for path in ["/api/event-types/a", "/api/plans/a"] {
        rig.operator
            .put(path, rig.operator.get(path).await.is(200))
            .await
            .is(200);
        rig.operator.put(path, json!({})).await.is(200);
    }
    let rig = rig.restart(&file(2)).await;
    assert_eq!(
        rig.operator.get("/api/event-types/a").await["description"],
        "v2"
    );
    assert_eq!(rig.operator.get("/api/plans/a").await["maxEndpoints"], 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_joins_with_no_flags_goes_by_the_stored_retention() {
    let first = Rig::start("retention = '90d'").await;
    publish_and_keep(&first, 1).await;
    first.advance(60 * DAY);
    let second = first.peer("").await;
    first.stop().await;
    second.advance(2 * DAY);
    until_swept(&second).await;
    assert_eq!(second.published(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn running_nodes_follow_what_a_later_start_gives() {
    let first = Rig::start("brand = 'First'\nretry_delays = ['1h']").await;
    let receiver = first.receiver("a", Reply::Status(500)).await;
    first.acme.publish("t").await;
    assert_eq!(
        first.acme.delivery("a", "failed", 1).await["maxAttempts"],
        2
    );

    let later = "brand = 'Later'\nretry_delays = ['1h', '1h']\nresource_name = 'shop'\nstrict_catalog = true
        default_plan = 'one'\n[plans.one]\nmax_endpoints = 1\n[event_types.t]";
    first.peer(later).await.stop().await;
    eventually("the first node to follow", async || {
        (first
            .acme
            .post("/api/events", json!({"type": "unknown"}))
            .await
            .status
            == 422)
            .then_some(())
    })
    .await;
    let sequence = first.acme.publish("t").await["sequence"].to_string();
    assert_eq!(
        first.acme.delivery("a", "failed", 1).await["maxAttempts"],
        3
    );
    let is_that_one = |request: &crate::rig::Received| {
        request
            .headers
            .get("x-later-sequence")
            .is_some_and(|it| *it == sequence)
    };
    let request = receiver.received().into_iter().find(is_that_one).unwrap();
    assert_eq!(request.json().get("shop"), Some(&json!(null)));
    first
        .acme
        .try_subscribe("b", &receiver.url("/"), json!({}))
        .await
        .is_problem(403, "endpoint_limit");
}

#[tokio::test]
async fn dev_is_refused_where_others_can_reach_the_server() {
    let installation = Installation::on_sqlite();
    for flags in [
        ["--listen", "0.0.0.0:0"],
        ["--listen", "[::]:0"],
        ["--public-url", "https://hooks.example"],
    ] {
        let said =
            Installation::refusal(installation.command(&["serve", "--dev"]).args(flags)).await;
        assert!(
            said.contains(flags[0])
                && said.contains("--allow-http")
                && said.contains("--allow-network"),
            "{said}"
        );
    }
    assert!(!installation.path("tidings-data").exists());
    installation
        .start(&["--dev", "--public-url", "http://localhost:9"])
        .await;
}
