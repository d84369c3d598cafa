use serde_json::{Value, json};

use super::shell::Shell;
use crate::rig::{Receiver, Reply, Rig, SECRET, text};

#[tokio::test]
async fn an_organization_is_created_changed_and_erased_only_on_purpose() {
    let rig = Rig::start("[plans.free]").await;
    let shell = Shell::of(&rig);
    assert_eq!(
        shell
            .json("organizations create new --name New --slug n --plan free")
            .await["planId"],
        "free"
    );
    shell
        .run("organizations create new --name Other")
        .await
        .is(1)
        .says("exists");
    shell
        .run("organizations update typo --name Other")
        .await
        .is(4);
    shell.run("organizations update new").await.is(2);
    let changed = shell
        .json("organizations update new --plan  --suspended true")
        .await;
    assert_eq!(
        json!(["name", "slug", "planId", "suspended"].map(|it| &changed[it])),
        json!(["New", "n", null, true])
    );
    assert_eq!(
        shell.json("organizations get new").await,
        rig.operator.get("/api/organizations/new").await.json
    );

    shell
        .run("organizations delete new")
        .await
        .is(2)
        .says("--yes");
    assert_eq!(
        shell
            .run("organizations delete new --yes --json")
            .await
            .is(0)
            .out,
        ""
    );
    shell.run("organizations get new").await.is(4);
}

#[tokio::test]
async fn a_table_is_aligned_and_shows_control_characters_as_text() {
    let rig = Rig::start("").await;
    rig.operator
        .put(
            "/api/organizations/longer-id",
            json!({"name": "a\x1b[31m\tb\nc"}),
        )
        .await
        .is(201);
    let shell = Shell::of(&rig);
    let table = "\
ID         PLAN  SUSPENDED  CREATED                   NAME
longer-id  -     false      2026-07-18T10:00:00.000Z  a\\u{1b}[31m\\tb\\nc
acme       -     false      2026-07-18T10:00:00.000Z  acme
";
    assert_eq!(shell.run("organizations list").await.is(0).out, table);
    shell
        .run("organizations get longer-id")
        .await
        .is(0)
        .says("name       a\\u{1b}[31m\\tb\\nc\n");
}

#[tokio::test]
async fn a_key_works_within_its_scopes_until_it_is_revoked() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    for whose in ["--organization acme", "--operator"] {
        let create = format!(
            "keys create {whose} --scopes event:publish,event:read --name ci --expires 2099-01-01T00:00:00Z"
        );
        let key = shell.json(&create).await;
        let (id, holder) = (
            text(&key["id"]),
            shell.with("TIDINGS_KEY", text(&key["key"])),
        );
        holder.run("send --type t").await.is(0);
        holder
            .run("endpoints list")
            .await
            .is(3)
            .says("webhook:read");
        shell
            .run(&format!("keys list {whose}"))
            .await
            .says(id)
            .says("event:publish,event:read")
            .hides(text(&key["key"]));
        assert_eq!(
            shell.json(&format!("keys {whose} get {id}")).await["expiresAt"],
            "2099-01-01T00:00:00.000Z"
        );
        shell.run(&format!("keys revoke {id} {whose}")).await.is(0);
        holder.run("send --type t").await.is(3);
    }
    shell
        .without("TIDINGS_ORGANIZATION")
        .run("keys list")
        .await
        .is(2)
        .says("--operator");
}

#[tokio::test]
async fn every_setting_of_an_endpoint_can_be_given_and_cleared() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let (shell, url) = (
        Shell::of(&rig).with("TIDINGS_AUTH_HEADER_VALUE", "hunter2"),
        receiver.url("/"),
    );
    let has = async |wanted: Value| {
        let endpoint = shell.json("endpoints get a").await;
        wanted
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| assert_eq!(&endpoint[name], value, "{name}"));
    };
    rig.acme.put("/api/resources/shop", json!({})).await.is(201);
    let flags = "--id a --resource shop --type a.* --type b --description mine --format raw --signatures ed25519,skribly \
        --auth-header X-Key --active false --paused true --ordered true --max-concurrency 3 --rate-limit 5 \
        --filter {\"/data/n\":[1]} --retry {\"delaysSeconds\":[9],\"timeoutSeconds\":2}";
    shell
        .run(&format!("endpoints create {url} {flags}"))
        .await
        .is(0)
        .says("whsec_")
        .hides("hunter2");
    has(json!({
        "url": url, "resourceId": "shop", "eventTypes": ["a.*", "b"], "description": "mine", "format": "raw",
        "signatures": ["ed25519", "skribly"], "authHeaderName": "X-Key", "active": false, "paused": true, "ordered": true,
        "maxConcurrency": 3, "rateLimitPerSecond": 5, "filter": {"/data/n": [1]},
        "retry": {"delaysSeconds": [9], "timeoutSeconds": 2},
    }))
    .await;
    shell.run("endpoints test a").await.is(0);
    assert_eq!(receiver.request(1).await.header("x-key"), "hunter2");

    let cleared = "--description  --auth-header  --rate-limit  --filter  --retry ";
    shell
        .run(&format!(
            "endpoints update a --destination {url}new {cleared}"
        ))
        .await
        .is(0);
    has(json!({
        "url": format!("{url}new"), "description": null, "authHeaderName": null, "rateLimitPerSecond": null,
        "filter": null, "retry": null, "eventTypes": ["a.*", "b"], "paused": true,
    }))
    .await;
    shell
        .run("endpoints update a --max-concurrency 0")
        .await
        .is(1)
        .says("maxConcurrency must be from 1");
    shell
        .run(&format!("endpoints create {url}"))
        .await
        .is(2)
        .says("--type");
    assert_eq!(
        shell.list("endpoints list --all-organizations").await[0]["organizationId"],
        "acme"
    );
    assert!(
        shell
            .list("endpoints list --all-organizations --failing")
            .await
            .is_empty()
    );
    shell.run("endpoints delete a").await.is(0);
    assert_eq!(
        shell
            .run("endpoints list")
            .await
            .is(0)
            .says("There are none")
            .out,
        ""
    );
}

#[tokio::test]
async fn the_secret_in_the_environment_is_used_only_when_asked_for() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let shell = Shell::of(&rig).with("TIDINGS_SIGNING_SECRET", SECRET);
    shell
        .run(&format!(
            "endpoints create {} --id a --type * --own-secret",
            receiver.url("/")
        ))
        .await
        .is(0)
        .hides(SECRET);
    let rotated = shell.json("endpoints rotate-secret a --grace 1h").await;
    assert_ne!(rotated["secret"], SECRET);
    for (number, has_old) in [(1, true), (2, false)] {
        shell.run("endpoints test a --type t").await.is(0);
        let request = receiver.request(number).await;
        assert_eq!(
            (
                request.is_signed_with(text(&rotated["secret"])),
                request.is_signed_with(SECRET)
            ),
            (true, has_old)
        );
        rig.advance(3600);
    }
    receiver.reply(Reply::Status(500));
    shell
        .run("endpoints test a")
        .await
        .is(1)
        .says("answered 500");
}

#[tokio::test]
async fn a_failed_delivery_is_found_resent_and_replayed() {
    let rig = Rig::start("retry_delays = []").await;
    let (shell, receiver) = (
        Shell::of(&rig),
        rig.receiver("a", Reply::Body(500, "\x1b]0;oops".into()))
            .await,
    );
    rig.acme
        .publish_text(r#"{"type": "t", "data": [1.10]}"#)
        .await
        .is(202);
    rig.acme.delivery("a", "exhausted", 1).await;
    let failed = shell
        .json("deliveries list a --status exhausted --type t --since 2026-07-18T10:00:00Z")
        .await;
    for other in [
        "--status success",
        "--type u",
        "--until 2026-07-18T10:00:00Z",
        "--since 2026-07-18T10:00:01Z",
    ] {
        assert!(
            shell
                .list(&format!("deliveries list a {other}"))
                .await
                .is_empty(),
            "{other}"
        );
    }
    let id = text(&failed["id"]);
    shell
        .run(&format!("deliveries get a {id}"))
        .await
        .is(0)
        .says("[1.10]")
        .says("attempt 1")
        .says(r"\u{1b}]0;oops");
    shell.run(&format!("deliveries resend a {id}")).await.is(0);
    rig.acme.delivery("a", "exhausted", 2).await;

    receiver.reply(Reply::Status(204));
    let replay = shell
        .json("replays start a --since 36500d --until 2099-01-01T00:00:00Z --include exhausted")
        .await;
    let id = text(&replay["id"]);
    rig.acme.delivery("a", "success", 3).await;
    assert_eq!(
        (
            &replay["include"],
            &shell.json(&format!("replays get a {id}")).await["queued"]
        ),
        (&json!(["exhausted"]), &json!(1))
    );
    shell.run("replays list a").await.is(0).says(id);
}

#[tokio::test]
async fn a_long_list_is_paged_and_a_long_replay_is_cancelled() {
    let rig = Rig::start("").await;
    let (shell, receiver) = (Shell::of(&rig), Receiver::start(Reply::Status(204)).await);
    for _ in 0..6 {
        rig.acme.publish_many(1000).await;
    }
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    rig.acme.publish_many(250).await;
    for (flags, count, has_more) in [
        ("", 50, true),
        (" --limit 201", 201, true),
        (" --all", 250, false),
    ] {
        let ended = shell.run(&format!("deliveries list a{flags}")).await.is(0);
        assert_eq!(
            (
                ended.out.lines().count(),
                ended.err.contains("There are more")
            ),
            (count + 1, has_more)
        );
    }
    let replay = shell
        .json("replays start a --since 2000-01-01T00:00:00Z --include missing")
        .await;
    shell
        .run(&format!("replays cancel a {}", text(&replay["id"])))
        .await
        .is(0);
    assert_eq!(shell.json("replays list a").await["status"], "cancelled");
}
