//! The commands that manage an organization's resources and sources.

use serde_json::json;

use super::shell::Shell;
use crate::harness::{SECRET, TestServer, as_str, field_values};

#[tokio::test]
async fn a_resource_is_announced_unless_it_is_asked_not_to_be() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);

    let created = shell
        .run_json(r#"resources create a --name Shop --attributes {"z":1,"city":"Oslo"}"#)
        .await;
    assert_eq!(created, server.acme.get("/api/resources/a").await.json);
    assert_eq!(server.count_published(), 1);
    shell.run_json("resources create b --no-publish").await;
    assert_eq!(server.count_published(), 1);

    let output = shell.run("resources create b --no-publish").await;
    output.expect_code(1).expect_text("exists");
    shell
        .run("resources update c --name C")
        .await
        .expect_code(4);
    let changed = shell.run_json("resources update a --name ").await;
    assert_eq!(changed, shell.run_json("resources get a").await);
    let table = r#"ID  CREATED                   NAME  ATTRIBUTES
b   2026-07-18T10:00:00.000Z  b     {}
a   2026-07-18T10:00:00.000Z  a     {"z":1,"city":"Oslo"}
"#;
    assert_eq!(shell.run("resources list").await.stdout, table);

    let output = shell.run("resources delete b --no-publish").await;
    output.expect_code(0);
    assert_eq!(server.count_published(), 1);
    shell.run("resources delete a").await.expect_code(0);
    assert_eq!(server.count_published(), 2);
    assert!(server.acme.list("/api/resources").await.is_empty());
}

#[tokio::test]
async fn a_sources_secret_is_printed_only_if_it_was_generated() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server).with_env("TIDINGS_SIGNING_SECRET", SECRET);

    let generated = shell
        .run_json("sources create --scheme standard --name Shop --source urn:shop")
        .await;
    assert!(as_str(&generated["secret"]).starts_with("whsec_"));
    assert_ne!(generated["secret"], SECRET);
    assert_eq!(generated["source"], "urn:shop");

    let create_own = "sources create --scheme skribly --own-secret";
    let output = shell.run(create_own).await;
    output.expect_code(0).expect_no_text("whsec_");
    let too_short = shell.with_env("TIDINGS_SIGNING_SECRET", "whsec_AAAA");
    let output = too_short.run(create_own).await;
    output.expect_code(1).expect_text("secret");
    let output = shell.run("sources create --scheme ed25519").await;
    output.expect_code(2).expect_text("skribly");

    let id = as_str(&generated["id"]);
    let output = shell.run(&format!("sources get {id}")).await;
    output.expect_text("Shop").expect_no_text("whsec_");
    let output = shell.run("sources list").await;
    output.expect_text(as_str(&generated["url"]));

    let output = shell.run(&format!("sources delete {id}")).await;
    output.expect_code(0);
    let listed = shell.run_json_lines("sources list").await;
    assert_eq!(field_values(&listed, "scheme"), json!(["skribly"]));
}
