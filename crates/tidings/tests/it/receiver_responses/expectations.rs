//! The headers that receivers and their firewalls expect of a request.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer};

#[tokio::test]
async fn a_request_accepts_any_type_and_asks_for_no_compression() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    server.acme.publish("t").await;

    let request = receiver.nth_request(1).await;
    assert_eq!(request.header("accept"), "*/*");
    assert_eq!(request.header("accept-encoding"), "identity");
    assert!(!request.headers.contains_key("webhook-request-origin"));

    let fields = json!({"authHeader": {"name": "Accept", "value": "application/json"}});
    server.acme.update_endpoint("a", fields).await;
    server.acme.publish("t").await;

    let request = receiver.nth_request(2).await;
    let values: Vec<_> = request.headers.get_all("accept").iter().collect();
    assert_eq!(values, ["application/json"]);
}

#[tokio::test]
async fn a_cloud_event_names_the_installation_as_its_origin() {
    for (settings, origin) in [
        (
            "public_url = 'https://events.example:8443/tidings'",
            "events.example",
        ),
        ("brand = 'Acme'", "acme"),
    ] {
        let server = TestServer::start(settings).await;
        let receiver = Receiver::start(Reply::Status(204)).await;
        let fields = json!({"format": "cloudevents"});
        let url = receiver.url("/");
        server.acme.create_endpoint("a", &url, fields).await;
        server.acme.publish("t").await;

        let request = receiver.nth_request(1).await;
        assert_eq!(request.header("webhook-request-origin"), origin);
    }
}
