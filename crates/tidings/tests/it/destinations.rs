//! The address guard, DNS and TLS. No test here lets an attempt reach an address that is not its
//! own receiver's.

mod many_addresses;
mod name_servers;
mod tls_failures;

use std::time::Duration;

use serde_json::json;
use tidings_transport::Resolve;

use crate::harness::{
    CertificateAuthority, DnsServer, Installation, OPERATOR_KEY, Receiver, Reply, SECRET,
    TestServer, as_str, eventually,
};

/// Undoes the test server's allowances for `http://` and for loopback addresses.
const STRICT: &str = "allow_http = false\nallow_network = []";

#[tokio::test]
async fn only_https_to_public_addresses_is_accepted() {
    let server = TestServer::start(STRICT).await;
    for name in ["public.example", "xn--bcher-kva.example", "my_app.example"] {
        server.hosts.set(name, &["11.0.0.1", "2600::1"]);
    }
    server.hosts.set("mixed.example", &["11.0.0.1", "10.0.0.1"]);
    server.hosts.set("nat64.example", &["64:ff9b::7f00:1"]);
    let inactive = json!({"active": false});

    for (url, message) in [
        ("http://public.example/", "https://"),
        ("https://user:hunter2@public.example/", "authHeader"),
        ("https://absent.example/", "did not resolve"),
        ("https://mixed.example/", "private"),
        ("https://nat64.example/", "loopback"),
        ("https://127.0.0.1/", "loopback"),
        ("https://2130706433/", "loopback"),
        ("https://[::ffff:10.0.0.1]/", "private"),
    ] {
        let answer = server
            .acme
            .try_create_endpoint("a", url, inactive.clone())
            .await;

        let error = answer.expect_invalid("url");
        assert!(error.contains(message), "{url} {error}");
        assert!(!error.contains("hunter2"), "{url} {error}");
    }

    for (id, url) in [
        ("a", "https://public.example/"),
        ("b", "https://bücher.example/"),
        ("c", "https://my_app.example/"),
    ] {
        let endpoint = server.acme.create_endpoint(id, url, inactive.clone()).await;
        assert_eq!(endpoint["url"], url);
    }
}

#[tokio::test]
async fn a_name_that_turns_private_is_exhausted_at_once_with_no_connection() {
    let server = TestServer::start(STRICT).await;
    let receiver = Receiver::start_tls(&CertificateAuthority::new(), "turns.example").await;
    server.hosts.set("turns.example", &["11.0.0.1"]);
    let url = receiver.url_with_host("turns.example");
    server.acme.create_endpoint("a", &url, json!({})).await;

    server.hosts.set("turns.example", &["127.0.0.1"]);
    server.acme.publish("t").await;

    // The server does not trust the receiver's certificate, so a connection would have given the
    // code `tls`.
    let delivery = server.acme.wait_for_delivery("a", "exhausted", 1).await;
    assert_eq!(delivery["errorCode"], "unsafe_destination");
}

#[tokio::test]
async fn a_stricter_policy_applies_to_endpoints_made_before_it() {
    for stricter_settings in ["allow_http = false", "allow_network = []"] {
        let server = TestServer::start("").await;
        let receiver = server.add_receiver("a", Reply::Status(204)).await;

        let server = server.restart(stricter_settings).await;
        server.acme.publish("t").await;

        let delivery = server.acme.wait_for_delivery("a", "exhausted", 1).await;
        assert_eq!(delivery["errorCode"], "unsafe_destination");
        assert_eq!(receiver.count(), 0);
    }
}

#[tokio::test]
async fn a_failed_look_up_is_retried_on_the_schedule() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    server.hosts.set("flaky.example", &["127.0.0.1"]);
    let url = receiver.url_with_host("flaky.example");
    server.acme.create_endpoint("a", &url, json!({})).await;

    server.hosts.set("flaky.example", &[]);
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(delivery["errorCode"], "dns");

    server.hosts.set("flaky.example", &["127.0.0.1"]);
    server.advance_secs(33);
    let retry = receiver.nth_request(1).await;
    let port = receiver.address.port();
    assert_eq!(retry.header("host"), format!("flaky.example:{port}"));
}

#[tokio::test]
async fn real_dns_gives_both_families_and_takes_punycode_and_underscores() {
    let zone = DnsServer::start().await;
    let server = TestServer::start_with_resolver("", Some(zone.resolver())).await;
    zone.hosts.set("xn--bcher-kva.example", &["127.0.0.1"]);
    zone.hosts.set("my_app.example", &["127.0.0.1"]);
    zone.hosts.set("mixed.example", &["127.0.0.1", "fd00::1"]);

    for (id, url) in [
        ("a", "https://bücher.example/"),
        ("b", "https://my_app.example/"),
    ] {
        server.acme.create_endpoint(id, url, json!({})).await;
    }

    for (url, message) in [
        ("https://mixed.example/", "private"),
        ("https://absent.example/", "no such name"),
    ] {
        let answer = server.acme.try_create_endpoint("c", url, json!({})).await;
        let error = answer.expect_invalid("url");
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn a_name_is_looked_up_as_it_is_given_and_ipv6_is_not_waited_out() {
    let zone = DnsServer::start().await;
    let resolver = zone.resolver();
    for name in [
        "app.cluster.example",
        "absent.example.cluster.example",
        "mute.example",
    ] {
        zone.hosts.set(name, &["127.0.0.1"]);
    }

    // The search domain, `cluster.example`, is added only to a name that has no dot.
    let error = resolver.resolve("absent.example").await.unwrap_err();
    assert_eq!(error.to_string(), "there is no such name");
    assert_eq!(resolver.resolve("app").await.unwrap().len(), 1);

    // The zone never answers the IPv6 query for this name. The resolver itself would give up on
    // that query only after 15 s.
    let look_up = resolver.resolve("mute.example");
    let in_time = tokio::time::timeout(Duration::from_secs(10), look_up).await;
    let addresses = in_time.unwrap().unwrap();
    assert_eq!(addresses.len(), 1);
}

/// This test needs 127.0.0.2, and systems other than Linux have only 127.0.0.1 on loopback.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_changed_record_is_followed_after_its_ttl_while_the_connection_stays_busy() {
    let zone = DnsServer::start().await;
    let old_receiver = Receiver::start(Reply::Status(204)).await;
    let new_address = ([127, 0, 0, 2], old_receiver.address.port()).into();
    let new_receiver = Receiver::bind(new_address, None, Reply::Status(204)).await;
    let server = TestServer::start_with_resolver("", Some(zone.resolver())).await;
    zone.hosts.set("moves.example", &["127.0.0.1"]);
    let url = old_receiver.url_with_host("moves.example");
    server.acme.create_endpoint("a", &url, json!({})).await;
    server.acme.publish("t").await;
    old_receiver.wait_for_requests(1).await;

    zone.hosts.set("moves.example", &["127.0.0.2"]);

    eventually("the new address to be used", async || {
        server.acme.publish("t").await;
        new_receiver.received().pop()
    })
    .await;
}

#[tokio::test]
async fn a_private_authority_fails_as_tls_until_its_file_is_given() {
    let server = TestServer::start("").await;
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_tls(&authority, "secure.example").await;
    for (id, name) in [("right", "secure.example"), ("wrong", "other.example")] {
        server.hosts.set(name, &["127.0.0.1"]);
        let url = receiver.url_with_host(name);
        server.acme.create_endpoint(id, &url, json!({})).await;
    }

    server.acme.publish("t").await;

    server.acme.wait_for_delivery("wrong", "failed", 1).await;
    let untrusted = server.acme.wait_for_delivery("right", "failed", 1).await;
    assert_eq!(untrusted["errorCode"], "tls", "{untrusted}");
    let error = as_str(&untrusted["lastError"]);
    assert!(error.contains("trusted authority"), "{untrusted}");

    let settings = format!("ca_file = '{}'", authority.certificate_path());
    let server = server.restart(&settings).await;
    server.advance_secs(33);

    assert!(receiver.nth_request(1).await.is_signed_with(SECRET));
    let misnamed = server.acme.wait_for_delivery("wrong", "failed", 2).await;
    assert_eq!(misnamed["errorCode"], "tls", "{misnamed}");
    let error = as_str(&misnamed["lastError"]);
    assert!(error.contains("other.example"), "{misnamed}");
}

#[tokio::test]
async fn proxy_variables_are_ignored_and_no_secret_is_logged() {
    let installation = Installation::new();
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_tls(&authority, "127.0.0.1").await;
    let proxy = Receiver::start(Reply::Status(502)).await;
    let mut serve =
        installation.serve_command(&["--dev", "--ca-file", authority.certificate_path()]);
    for variable in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"] {
        serve.env(variable, proxy.url(""));
    }
    serve.env("TIDINGS_LOG", "trace");
    let server = installation.spawn(&mut serve).await;
    let demo = server.demo();

    let url_with_password = "https://user:hunter2@127.0.0.1/";
    let answer = demo
        .try_create_endpoint("a", url_with_password, json!({}))
        .await;
    answer.expect_invalid("url");
    let url_with_token = receiver.url("/?token=in-the-query");
    let fields = json!({"authHeader": {"name": "X-Api-Key", "value": "header-value"}});
    demo.create_endpoint("a", &url_with_token, fields).await;
    demo.publish("t").await;
    demo.wait_for_delivery("a", "success", 1).await;

    assert_eq!(receiver.count(), 1);
    assert_eq!(proxy.count(), 0);

    let log = server.output();
    assert!(log.contains("attempt"), "{log}");
    let signing_key = SECRET.strip_prefix("whsec_").unwrap();
    for secret in [
        "hunter2",
        "header-value",
        "in-the-query",
        signing_key,
        OPERATOR_KEY,
    ] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}
