//! Receivers that hang keep no other organization's deliveries waiting.

use futures_util::future::join_all;
use serde_json::json;
use socket2::SockRef;
use tokio::net::TcpListener;

use crate::harness::{Installation, Receiver, Reply, SECRET};

/// Together their events are larger than all the memory for deliveries.
const HANGING_ORGANIZATIONS: usize = 100;

#[tokio::test]
async fn a_large_event_goes_out_while_many_organizations_hang_on_large_events() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;
    let filler = "-".repeat((1 << 20) - 100);
    let event = json!({"type": "t", "data": filler}).to_string();

    // Nothing is read from this listener's connections at first. With segments of a real network's
    // size, the server's socket takes only a little of each request.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    SockRef::from(&listener).set_tcp_mss(1400).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let hanging = join_all((0..HANGING_ORGANIZATIONS).map(async |number| {
        let id = format!("hanging{number}");
        let api = server.operator.create_organization(&id).await;
        let patient = json!({"retry": {"timeoutSeconds": 60}});
        api.create_endpoint("e", &url, patient).await;
        api
    }))
    .await;
    let mut connections = Vec::new();
    for api in &hanging {
        api.publish_raw(event.clone()).await.expect_status(202);
        connections.push(listener.accept().await.unwrap());
    }

    let receiver = Receiver::start(Reply::Status(204)).await;
    let api = server.operator.create_organization("other").await;
    api.create_endpoint("e", &receiver.url("/"), json!({}))
        .await;
    let text: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(900_000)
        .collect();
    api.publish_event(json!({"type": "t", "data": text})).await;

    let request = receiver.nth_request(1).await;
    assert!(request.json()["data"] == text);
    assert!(request.is_signed_with(SECRET));
    let first = hanging[0].list_deliveries("e", "").await;
    assert_eq!(first[0]["attemptCount"], 0, "an attempt had timed out");

    // The last of the hanging attempts had no memory left for it, and still sends all of its body.
    let (connection, _) = connections.pop().unwrap();
    receiver.adopt(connection);
    let request = receiver.nth_request(2).await;
    assert!(request.json()["data"] == filler);
    assert!(request.is_signed_with(SECRET));
}
