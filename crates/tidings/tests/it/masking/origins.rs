//! Someone who may edit an endpoint, but not read its secrets, cannot get its auth header by
//! pointing the URL at a server of their own.

use serde_json::json;

use super::{TOKEN, fields_with_token};
use crate::harness::{Receiver, Reply, TestServer};

// Nothing is sent to these two origins.
const FIRST_ORIGIN: &str = "http://127.0.0.1:1/";
const OTHER_ORIGIN: &str = "http://127.0.0.1:2/";

#[tokio::test]
async fn a_header_does_not_follow_the_url_to_another_origin() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let other_receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    server
        .acme
        .create_endpoint("a", &url, fields_with_token())
        .await;
    server.hosts.set("other.example", &["127.0.0.1"]);
    let admin = server.operator.client_for_user("u", "admin").await;

    let other_port = other_receiver.url("/");
    let other_host = receiver.url_with_host("other.example");
    let other_scheme = url.replace("http:", "https:");
    for new_url in [&other_port, &other_host, &other_scheme] {
        let change = json!({"url": new_url});
        let answer = admin.patch("/api/webhooks/a", change).await;
        answer.expect_invalid("authHeader");
    }

    // Sending the whole endpoint back, with its header's name, does not count as giving the header.
    let mut endpoint = admin.get_endpoint("a").await;
    endpoint["url"] = json!(other_port);
    let answer = admin.patch("/api/webhooks/a", endpoint).await;
    answer.expect_invalid("authHeader");

    // Within the origin, the header follows the URL.
    let same_origin = receiver.url("/moved").replace("http:", "HTTP:");
    admin
        .update_endpoint("a", json!({"url": same_origin}))
        .await;
    server.acme.publish("t").await;
    let request = receiver.nth_request(1).await;
    assert_eq!(request.header("authorization"), format!("Bearer {TOKEN}"));

    // The origin may change if the header is replaced, is removed, or was not there.
    let new_header = json!({"name": "Authorization", "value": "Bearer another"});
    for change in [
        json!({"url": other_port, "authHeader": new_header}),
        json!({"url": url, "authHeader": null}),
        json!({"url": other_port}),
    ] {
        admin.update_endpoint("a", change).await;
    }
}

#[tokio::test]
async fn a_header_follows_the_url_for_secret_read_and_under_the_broodnet_preset() {
    for (settings, scopes, status) in [
        ("", &["webhook:manage", "secret:read"][..], 200),
        ("preset = 'broodnet'", &["webhook:manage"], 200),
        ("preset = 'skribly'", &["webhook:manage"], 422),
        ("brand = 'Broodnet'", &["webhook:manage"], 422),
    ] {
        let server = TestServer::start(settings).await;
        let acme = &server.acme;
        acme.create_endpoint("a", FIRST_ORIGIN, fields_with_token())
            .await;
        let key = server.operator.client_with_new_key("acme", scopes).await;

        let change = json!({"url": OTHER_ORIGIN});
        key.patch("/api/webhooks/a", change)
            .await
            .expect_status(status);

        assert_eq!(
            acme.get_endpoint("a").await["authHeaderName"],
            "Authorization"
        );
    }
}

#[tokio::test]
async fn racing_requests_cannot_bring_a_header_to_another_origin() {
    let server = TestServer::start("").await;
    let admin = server.operator.client_for_user("u", "admin").await;
    let mut add_header = fields_with_token();
    add_header["url"] = FIRST_ORIGIN.into();

    for round in 0..20 {
        let id = round.to_string();
        let path = format!("/api/webhooks/{id}");
        server
            .acme
            .create_endpoint(&id, FIRST_ORIGIN, json!({}))
            .await;

        tokio::join!(
            admin.patch(&path, add_header.clone()),
            admin.patch(&path, json!({"url": OTHER_ORIGIN}))
        );

        // Either the move came first and was undone, or it came second and was rejected.
        assert_eq!(server.acme.get_endpoint(&id).await["url"], FIRST_ORIGIN);
    }
}
