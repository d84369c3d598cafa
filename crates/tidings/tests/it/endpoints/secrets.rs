//! An endpoint's auth header and signing secret: how they are sent, changed and kept out of sight.

use http::Method;
use serde_json::json;

use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str};

const ROTATE: &str = "/api/webhooks/a/rotate-secret";

#[tokio::test]
async fn the_auth_header_is_sent_kept_replaced_and_removed_but_never_shown() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Body(200, "got destination-token".into())).await;
    let header = json!({"name": "Authorization", "value": "Bearer destination-token"});
    let created = acme
        .create_endpoint("a", &receiver.url("/"), json!({"authHeader": header}))
        .await;
    assert_eq!(created["authHeaderName"], "Authorization");
    let headers_of_next_delivery = async || {
        let earlier_requests = receiver.count();
        acme.publish("t").await;
        receiver.nth_request(earlier_requests + 1).await.headers
    };

    // An edit that leaves the header out keeps it.
    let endpoint = acme
        .update_endpoint("a", json!({"description": "Kept"}))
        .await;
    let headers = headers_of_next_delivery().await;
    assert_eq!(endpoint["authHeaderName"], "Authorization");
    assert_eq!(headers["authorization"], "Bearer destination-token");

    // Its value is in neither the history, the API's answer nor the store.
    let delivery = acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(delivery["attempts"][0]["responseBody"], "got [hidden]");
    assert!(!created.to_string().contains("destination-token"));
    assert!(!server.store.contains_text("destination-token"));

    // Another header replaces it.
    let header = json!({"name": "X-Api-Key", "value": "second"});
    let endpoint = acme
        .update_endpoint("a", json!({"authHeader": header}))
        .await;
    let headers = headers_of_next_delivery().await;
    assert_eq!(endpoint["authHeaderName"], "X-Api-Key");
    assert_eq!(headers["x-api-key"], "second");
    assert_eq!(headers.get("authorization"), None);

    // Null removes it.
    let endpoint = acme.update_endpoint("a", json!({"authHeader": null})).await;
    let headers = headers_of_next_delivery().await;
    assert_eq!(endpoint["authHeaderName"], json!(null));
    assert_eq!(headers.get("x-api-key"), None);
}

#[tokio::test]
async fn an_echoed_auth_header_is_hidden_however_it_is_written() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;

    for (value, echo) in [
        ("Bearer long-token ", "long-token"),
        ("ab/cd+ef==", r"ab\/cd+ef=="),
        ("Key short", "Key short"),
    ] {
        let change = json!({"authHeader": {"name": "X-Key", "value": value}});
        server.acme.update_endpoint("a", change).await;
        receiver.set_reply(Reply::Body(200, format!("<{echo}>")));

        server.acme.publish("t").await;

        let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
        assert_eq!(delivery["attempts"][0]["responseBody"], "<[hidden]>");
    }
}

#[tokio::test]
async fn a_rotated_secret_signs_the_next_retry() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    acme.publish("t").await;
    acme.wait_for_delivery("a", "failed", 1).await;

    // A request with no body has Tidings generate the secret.
    let no_content_type = acme.with_header("content-type", "");
    let rotated = no_content_type
        .send(Method::POST, ROTATE, "")
        .await
        .expect_status(200);
    server.advance_secs(33);
    let retry = receiver.nth_request(2).await;
    assert!(retry.is_signed_with(as_str(&rotated["secret"])));
    assert!(!retry.is_signed_with(SECRET));

    let chosen = "my own secret, not base64";
    let rotated = acme
        .post(ROTATE, json!({"secret": chosen}))
        .await
        .expect_status(200);
    assert_eq!(rotated["secret"], chosen);
    acme.publish("t").await;
    assert!(receiver.nth_request(3).await.is_signed_with(chosen));

    let answer = acme.post(ROTATE, json!({"secret": "short"})).await;
    answer.expect_invalid("secret");
}

#[tokio::test]
async fn a_rotation_also_reaches_deliveries_that_are_already_in_their_lane() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    let fields = json!({"maxConcurrency": 1});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    server.acme.publish_many(2).await;
    receiver.wait_for_requests(1).await;

    let rotated = server.acme.post(ROTATE, json!({})).await.expect_status(200);
    receiver.set_reply(Reply::Status(204));

    let second = receiver.nth_request(2).await;
    assert!(second.is_signed_with(as_str(&rotated["secret"])));
}
