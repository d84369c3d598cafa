//! `--proxy`, with a real one.

use serde_json::json;
use tidings_testbed::Tinyproxy;

use crate::rig::{Authority, Installation, Receiver, Reply, Rig, SECRET, text};

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_proxy_is_given_the_checked_address_and_tls_goes_through_to_the_name() {
    let (proxy, authority) = (Tinyproxy::start("me", "p.w").unwrap(), Authority::new());
    let url = format!("http://me:p%2Ew@127.0.0.1:{}", proxy.port);
    let rig = Rig::start(&format!(
        "proxy = '{url}'\nca_file = '{}'",
        authority.path()
    ))
    .await;
    let (secure, plain) = (
        Receiver::start_tls(&authority, "hooks.example").await,
        rig.receiver("plain", Reply::Status(204)).await,
    );
    rig.names.set("hooks.example", &["127.0.0.1"]);
    rig.acme
        .subscribe("secure", &secure.url_named("hooks.example"), json!({}))
        .await;
    for count in 1..=3 {
        rig.acme.publish("t").await;
        for id in ["secure", "plain"] {
            rig.acme.count_reaches(id, "success", count).await;
        }
    }
    for receiver in [&secure, &plain] {
        let request = receiver.request(1).await;
        assert!(
            request.is_signed_with(SECRET) && !request.headers.contains_key("proxy-authorization")
        );
        assert_eq!(
            proxy
                .log()
                .unwrap()
                .matches(&format!("CONNECT {} ", receiver.address))
                .count(),
            1
        );
    }
    assert!(!proxy.log().unwrap().contains("hooks.example"));
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_proxys_own_address_needs_no_allowance_and_a_destination_still_does() {
    let proxy = Tinyproxy::start("me", "hunter2").unwrap();
    let allowed = Receiver::bind(([127, 0, 0, 2], 0).into(), None, Reply::Status(204)).await;
    let settings = format!(
        "proxy = 'http://me:hunter2@127.0.0.1:{}'\nallow_network = ['127.0.0.2']",
        proxy.port
    );
    let rig = Rig::start(&settings).await;
    rig.names.set("moving.example", &["127.0.0.2"]);
    rig.acme
        .subscribe("a", &allowed.url_named("moving.example"), json!({}))
        .await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "success", 1).await;

    let rig = rig.restart(&settings.replace("hunter2", "hunter3")).await;
    rig.acme.publish("t").await;
    let refused = rig.acme.delivery("a", "failed", 1).await;
    assert!(
        text(&refused["lastError"]).contains("proxy answered 40")
            && !refused.to_string().contains("hunter"),
        "{refused}"
    );

    rig.names.set("moving.example", &["127.0.0.3"]);
    rig.acme.publish("t").await;
    assert_eq!(
        rig.acme.delivery("a", "exhausted", 1).await["errorCode"],
        "unsafe_destination"
    );
    assert!(allowed.count() == 1 && !proxy.log().unwrap().contains("127.0.0.3"));
}

#[tokio::test]
async fn a_proxy_that_is_no_http_url_stops_the_start_and_is_not_shown() {
    for url in [
        "socks5://me:hunter2@127.0.0.1:1",
        "me:hunter2@127.0.0.1:1",
        "http://me:hunter2@127.0.0.1:1/path",
    ] {
        let said =
            Installation::refusal(&mut Installation::on_sqlite().serve(&["--proxy", url])).await;
        assert!(
            said.contains("--proxy") && !said.contains("hunter2"),
            "{said}"
        );
    }
}
