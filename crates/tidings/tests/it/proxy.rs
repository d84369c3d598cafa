//! Sending through `--proxy`, tested against a real proxy.

use serde_json::json;
use tidings_testbed::Tinyproxy;

use crate::harness::{
    CertificateAuthority, Installation, Receiver, Reply, SECRET, TestServer, as_str,
};

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_proxy_is_given_the_checked_address_and_tls_goes_through_to_the_name() {
    let proxy = Tinyproxy::start("me", "p.w").unwrap();
    let authority = CertificateAuthority::new();
    let proxy_url = format!("http://me:p%2Ew@127.0.0.1:{}", proxy.port);
    let settings = format!(
        "proxy = '{proxy_url}'\nca_file = '{}'",
        authority.certificate_path()
    );
    let server = TestServer::start(&settings).await;
    let secure = Receiver::start_tls(&authority, "hooks.example").await;
    let plain = server.add_receiver("plain", Reply::Status(204)).await;
    server.hosts.set("hooks.example", &["127.0.0.1"]);
    let secure_url = secure.url_with_host("hooks.example");
    server
        .acme
        .create_endpoint("secure", &secure_url, json!({}))
        .await;

    for count in 1..=3 {
        server.acme.publish("t").await;
        for id in ["secure", "plain"] {
            server.acme.wait_for_deliveries(id, "success", count).await;
        }
    }

    let log = proxy.log().unwrap();
    for receiver in [&secure, &plain] {
        let request = receiver.nth_request(1).await;
        assert!(request.is_signed_with(SECRET));
        assert!(!request.headers.contains_key("proxy-authorization"));

        // One tunnel carried all three deliveries.
        let connect = format!("CONNECT {} ", receiver.address);
        assert_eq!(log.matches(&connect).count(), 1);
    }
    assert!(!log.contains("hooks.example"));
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
    let server = TestServer::start(&settings).await;
    server.hosts.set("moving.example", &["127.0.0.2"]);
    let url = allowed.url_with_host("moving.example");
    server.acme.create_endpoint("a", &url, json!({})).await;

    server.acme.publish("t").await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    // A wrong password fails the attempt, and the error does not show it.
    let wrong_password = settings.replace("hunter2", "hunter3");
    let server = server.restart(&wrong_password).await;
    server.acme.publish("t").await;
    let failed = server.acme.wait_for_delivery("a", "failed", 1).await;
    let error = as_str(&failed["lastError"]);
    assert!(error.contains("proxy answered 40"), "{failed}");
    assert!(!failed.to_string().contains("hunter"), "{failed}");

    // An address that is not allowed never reaches the proxy.
    server.hosts.set("moving.example", &["127.0.0.3"]);
    server.acme.publish("t").await;
    let exhausted = server.acme.wait_for_delivery("a", "exhausted", 1).await;
    assert_eq!(exhausted["errorCode"], "unsafe_destination");
    assert_eq!(allowed.count(), 1);
    assert!(!proxy.log().unwrap().contains("127.0.0.3"));
}

#[tokio::test]
async fn a_proxy_that_is_no_http_url_stops_the_start_and_is_not_shown() {
    for url in [
        "socks5://me:hunter2@127.0.0.1:1",
        "me:hunter2@127.0.0.1:1",
        "http://me:hunter2@127.0.0.1:1/path",
    ] {
        let installation = Installation::on_sqlite();

        let error =
            Installation::expect_failure(&mut installation.serve_command(&["--proxy", url])).await;

        assert!(error.contains("--proxy"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
