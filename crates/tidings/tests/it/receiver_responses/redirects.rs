//! What the history says of a redirect.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer, as_str};

#[tokio::test]
async fn a_redirect_says_where_it_led_and_shows_no_secret() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    let url = receiver.url("/api/hook?code=opensesame");
    let fields = json!({"authHeader": {"name": "X-Key", "value": "swordfish"}});
    server.acme.create_endpoint("a", &url, fields).await;
    let long_url = format!("https://b.example{}", "/in".repeat(2000));

    for (location, shown) in [
        ("/api/hook/", receiver.url("/api/hook/")),
        ("../v2/hook", receiver.url("/v2/hook")),
        ("#top", receiver.url("/api/hook?code=***#***")),
        ("//www.b.example/a b", "http://www.b.example/a%20b".into()),
        (
            "https://me:hunter2@b.example/in/Zk3Qm9Xr7Lw2?session=new",
            "https://b.example/in/***?session=***".into(),
        ),
        (
            "https://opensesame.example/?swordfish=",
            "https://[hidden].example/?[hidden]=".into(),
        ),
        (&long_url, format!("{}…", &long_url[..500])),
    ] {
        receiver.set_reply(Reply::Redirect(308, location.into()));
        server.acme.publish("t").await;

        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        let expected = format!(
            "The endpoint answered 308 Permanent Redirect; redirects are not followed. \
             It led to {shown}"
        );
        assert_eq!(delivery["attempts"][0]["error"], expected);
    }

    for location in ["javascript:alert(1)", "http://["] {
        receiver.set_reply(Reply::Redirect(302, location.into()));
        server.acme.publish("t").await;

        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        assert!(as_str(&delivery["lastError"]).ends_with("redirects are not followed"));
    }
}
