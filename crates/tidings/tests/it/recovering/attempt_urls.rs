//! Each attempt shows the URL that it went to, without the query.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer, field_values};

fn attempt_urls(delivery: &Value) -> Value {
    field_values(delivery["attempts"].as_array().unwrap(), "url")
}

#[tokio::test]
async fn each_attempt_keeps_the_url_of_its_time_without_its_secrets() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let acme = &server.acme;
    acme.create_endpoint("a", &receiver.url("/first?token=hunter2"), json!({}))
        .await;
    acme.publish("t").await;
    acme.wait_for_delivery("a", "success", 1).await;

    // Pausing and resuming advances the generation too, but leaves the URL.
    acme.update_endpoint("a", json!({"paused": true})).await;
    acme.update_endpoint("a", json!({"paused": false})).await;
    let with_token = receiver.url("/second/x7Kq2mZ9pLw4Rt8vNc3Bd6Fh");
    acme.update_endpoint("a", json!({"url": with_token})).await;
    let delivery = acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(attempt_urls(&delivery), json!([receiver.url("/first")]));

    acme.resend("a", &delivery).await.expect_status(202);
    acme.wait_for_delivery("a", "success", 2).await;
    acme.update_endpoint("a", json!({"url": receiver.url("/third?code=1")}))
        .await;
    acme.start_replay("a", json!({"include": ["success"]}))
        .await;

    let delivery = acme.wait_for_delivery("a", "success", 3).await;
    let expected = ["/first", "/second/***", "/third"].map(|path| receiver.url(path));
    assert_eq!(attempt_urls(&delivery), json!(expected));
    let test = acme.post("/api/webhooks/a/test", json!({})).await;
    assert_eq!(test.expect_status(200)["url"], receiver.url("/third"));
}

#[tokio::test]
async fn an_attempt_in_flight_during_a_change_shows_the_url_that_it_began_with() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;
    server.acme.publish("t").await;
    receiver.wait_for_requests(1).await;

    server
        .acme
        .update_endpoint("a", json!({"url": receiver.url("/new")}))
        .await;
    receiver.set_reply(Reply::Status(204));

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(attempt_urls(&delivery), json!([receiver.url("/")]));
}
