//! The commands that set up pull endpoints, order by key and batches, and those of a worker.

use serde_json::json;

use super::shell::Shell;
use crate::harness::{SECRET, TestServer, as_str, field_values};

#[tokio::test]
async fn a_pull_endpoint_needs_no_url_and_its_token_is_shown_once() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server).with_env("TIDINGS_SIGNING_SECRET", SECRET);

    let created = shell.run("endpoints create --pull --id a --type *").await;
    created
        .expect_code(0)
        .expect_text("tdp_")
        .expect_text("the pull token now");

    for command in [
        "endpoints get a",
        "endpoints list",
        "endpoints list --all-organizations",
    ] {
        let output = shell.run(command).await;
        output.expect_code(0).expect_text(" pull");
        output.expect_no_text("tdp_").expect_no_text("null");
    }

    let rotated = shell.run("endpoints rotate-secret a --own-secret").await;
    rotated
        .expect_code(0)
        .expect_text("tdp_")
        .expect_no_text(SECRET);
    rotated.expect_text("Keep the pull token now");

    for flags in ["--type *", "--type * --pull http://127.0.0.1:9/"] {
        let output = shell.run(&format!("endpoints create {flags}")).await;
        output.expect_code(2).expect_text("DESTINATION");
    }
}

#[tokio::test]
async fn order_by_key_and_batches_are_set_and_cleared() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let batch = json!({"maxEvents": 50, "maxWaitSeconds": 5});

    let create = format!(
        "endpoints create http://127.0.0.1:9/ --id a --type * --order-by subject --batch {batch}"
    );
    let created = shell.run_json(&create).await;
    assert_eq!(created["orderBy"], "subject");
    assert_eq!(created["batch"], batch);

    let changed = shell
        .run_json("endpoints update a --order-by resource")
        .await;
    assert_eq!(changed["orderBy"], "resource");
    assert_eq!(changed["batch"], batch);

    let cleared = shell
        .run_json("endpoints update a --order-by= --batch=")
        .await;
    assert!(cleared["orderBy"].is_null() && cleared["batch"].is_null());

    let output = shell.run("endpoints update a --order-by type").await;
    output.expect_code(2).expect_text("subject");
}

#[tokio::test]
async fn a_worker_receives_and_settles_with_the_pull_token_or_with_a_key() {
    for uses_token in [true, false] {
        let server = TestServer::start("").await;
        let acme = &server.acme;
        let worker = acme.create_pull_endpoint("a", json!({})).await;
        let shell = if uses_token {
            Shell::for_worker(&server, &worker)
        } else {
            Shell::for_server(&server)
        };
        let output = shell.run("deliveries receive a").await;
        output.expect_code(0).expect_text("None is due");
        acme.publish("t").await;

        let first = shell
            .run_json("deliveries receive a --max 1 --wait 5s --lease 2m")
            .await;
        assert_eq!(first["leaseEndsAt"], "2026-07-18T10:02:00.000Z");
        let old_receipt = as_str(&first["receipt"]);

        let extend = format!("deliveries extend a {old_receipt} --lease 1h");
        assert_eq!(shell.run_json(&extend).await, json!({"stale": []}));
        let leased = acme.wait_for_delivery("a", "pending", 0).await;
        assert_eq!(leased["leaseEndsAt"], "2026-07-18T11:00:00.000Z");

        let nack = format!("deliveries nack a {old_receipt} --error busy --delay 0s");
        shell.run(&nack).await.expect_code(0);
        let second = shell.run("deliveries receive a").await;
        second.expect_code(0).expect_text("payload");
        let receipt = second.stdout.split_whitespace().nth(1).unwrap();

        // The stale receipt fails the command, and the other one counts.
        let output = shell
            .run(&format!("deliveries ack a {old_receipt} {receipt} --json"))
            .await;
        output
            .expect_code(1)
            .expect_text("1 receipt changed nothing");
        assert_eq!(output.json(), json!({"stale": [old_receipt]}));

        let delivery = acme.wait_for_delivery("a", "success", 2).await;
        let errors = field_values(delivery["attempts"].as_array().unwrap(), "error");
        assert!(as_str(&errors[0]).contains("busy"), "{errors}");
    }
}
