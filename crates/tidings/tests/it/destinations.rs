//! The address guard, DNS and TLS. No test here lets an attempt reach an address that is not its
//! own receiver's.

use serde_json::json;
use tidings::Resolve;

use crate::rig::{Authority, Installation, Receiver, Reply, Rig, SECRET, Zone, eventually, text};

const STRICT: &str = "allow_http = false\nallow_network = []";

#[tokio::test]
async fn only_https_to_public_addresses_is_accepted() {
    let rig = Rig::start(STRICT).await;
    for name in ["public.example", "xn--bcher-kva.example", "my_app.example"] {
        rig.names.set(name, &["11.0.0.1", "2600::1"]);
    }
    rig.names.set("mixed.example", &["11.0.0.1", "10.0.0.1"]);
    rig.names.set("nat64.example", &["64:ff9b::7f00:1"]);
    for (url, words) in [
        ("http://public.example/", "https://"),
        ("https://user:hunter2@public.example/", "authHeader"),
        ("https://absent.example/", "did not resolve"),
        ("https://mixed.example/", "private"),
        ("https://nat64.example/", "loopback"),
        ("https://127.0.0.1/", "loopback"),
        ("https://2130706433/", "loopback"),
        ("https://[::ffff:10.0.0.1]/", "private"),
    ] {
        let what = rig
            .acme
            .try_subscribe("a", url, json!({"active": false}))
            .await
            .is_invalid("url");
        assert!(
            what.contains(words) && !what.contains("hunter2"),
            "{url} {what}"
        );
    }
    for (id, url) in [
        ("a", "https://public.example/"),
        ("b", "https://bücher.example/"),
        ("c", "https://my_app.example/"),
    ] {
        assert_eq!(
            rig.acme.subscribe(id, url, json!({"active": false})).await["url"],
            url
        );
    }
}

#[tokio::test]
async fn a_name_that_turns_private_is_exhausted_at_once_with_no_connection() {
    let (rig, receiver) = (
        Rig::start(STRICT).await,
        Receiver::start_tls(&Authority::new(), "turns.example").await,
    );
    rig.names.set("turns.example", &["11.0.0.1"]);
    rig.acme
        .subscribe("a", &receiver.url_named("turns.example"), json!({}))
        .await;
    rig.names.set("turns.example", &["127.0.0.1"]);
    rig.acme.publish("t").await;
    // A connection would have ended as `tls`.
    assert_eq!(
        rig.acme.delivery("a", "exhausted", 1).await["errorCode"],
        "unsafe_destination"
    );
}

#[tokio::test]
async fn a_stricter_policy_applies_to_endpoints_made_before_it() {
    for settings in ["allow_http = false", "allow_network = []"] {
        let rig = Rig::start("").await;
        let receiver = rig.receiver("a", Reply::Status(204)).await;
        let rig = rig.restart(settings).await;
        rig.acme.publish("t").await;
        assert_eq!(
            rig.acme.delivery("a", "exhausted", 1).await["errorCode"],
            "unsafe_destination"
        );
        assert_eq!(receiver.count(), 0);
    }
}

#[tokio::test]
async fn a_failed_look_up_is_retried_on_the_schedule() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.names.set("flaky.example", &["127.0.0.1"]);
    rig.acme
        .subscribe("a", &receiver.url_named("flaky.example"), json!({}))
        .await;
    rig.names.set("flaky.example", &[]);
    rig.acme.publish("t").await;
    assert_eq!(
        rig.acme.delivery("a", "failed", 1).await["errorCode"],
        "dns"
    );

    rig.names.set("flaky.example", &["127.0.0.1"]);
    rig.advance(33);
    assert_eq!(
        receiver.request(1).await.header("host"),
        format!("flaky.example:{}", receiver.address.port())
    );
}

#[tokio::test]
async fn real_dns_gives_both_families_and_takes_punycode_and_underscores() {
    let zone = Zone::start().await;
    let rig = Rig::resolving("", Some(zone.resolver())).await;
    zone.names.set("xn--bcher-kva.example", &["127.0.0.1"]);
    zone.names.set("my_app.example", &["127.0.0.1"]);
    zone.names.set("mixed.example", &["127.0.0.1", "fd00::1"]);
    rig.acme
        .subscribe("a", "https://bücher.example/", json!({}))
        .await;
    rig.acme
        .subscribe("b", "https://my_app.example/", json!({}))
        .await;
    for (url, words) in [
        ("https://mixed.example/", "private"),
        ("https://absent.example/", "no such name"),
    ] {
        let what = rig
            .acme
            .try_subscribe("c", url, json!({}))
            .await
            .is_invalid("url");
        assert!(what.contains(words), "{what}");
    }
}

#[tokio::test]
async fn a_name_is_looked_up_as_it_is_given_and_ipv6_is_not_waited_out() {
    let zone = Zone::start().await;
    let resolver = zone.resolver();
    for name in [
        "app.cluster.example",
        "absent.example.cluster.example",
        "mute.example",
    ] {
        zone.names.set(name, &["127.0.0.1"]);
    }
    assert_eq!(
        resolver
            .resolve("absent.example")
            .await
            .unwrap_err()
            .to_string(),
        "there is no such name"
    );
    assert_eq!(resolver.resolve("app").await.unwrap().len(), 1);
    // The resolver itself gives up after 15 s.
    let found = tokio::time::timeout(
        std::time::Duration::from_secs(10),
        resolver.resolve("mute.example"),
    )
    .await;
    assert_eq!(found.unwrap().unwrap().len(), 1);
}

/// Other systems have only 127.0.0.1 on loopback.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_changed_record_is_followed_after_its_ttl_while_the_connection_stays_busy() {
    let (zone, old) = (
        Zone::start().await,
        Receiver::start(Reply::Status(204)).await,
    );
    let new = Receiver::bind(
        ([127, 0, 0, 2], old.address.port()).into(),
        None,
        Reply::Status(204),
    )
    .await;
    let rig = Rig::resolving("", Some(zone.resolver())).await;
    zone.names.set("moves.example", &["127.0.0.1"]);
    rig.acme
        .subscribe("a", &old.url_named("moves.example"), json!({}))
        .await;
    rig.acme.publish("t").await;
    old.wait_for(1).await;

    zone.names.set("moves.example", &["127.0.0.2"]);
    eventually("the new address to be used", async || {
        rig.acme.publish("t").await;
        new.received().pop()
    })
    .await;
}

#[tokio::test]
async fn a_private_authority_fails_as_tls_until_its_file_is_given() {
    let (rig, authority) = (Rig::start("").await, Authority::new());
    let receiver = Receiver::start_tls(&authority, "secure.example").await;
    for (id, name) in [("right", "secure.example"), ("wrong", "other.example")] {
        rig.names.set(name, &["127.0.0.1"]);
        rig.acme
            .subscribe(id, &receiver.url_named(name), json!({}))
            .await;
    }
    rig.acme.publish("t").await;
    rig.acme.delivery("wrong", "failed", 1).await;
    let untrusted = rig.acme.delivery("right", "failed", 1).await;
    assert!(
        untrusted["errorCode"] == "tls"
            && text(&untrusted["lastError"]).contains("trusted authority"),
        "{untrusted}"
    );

    let rig = rig
        .restart(&format!("ca_file = '{}'", authority.path()))
        .await;
    rig.advance(33);
    assert!(receiver.request(1).await.is_signed_with(SECRET));
    let misnamed = rig.acme.delivery("wrong", "failed", 2).await;
    assert!(
        misnamed["errorCode"] == "tls" && text(&misnamed["lastError"]).contains("other.example"),
        "{misnamed}"
    );
}

#[tokio::test]
async fn proxy_variables_are_ignored_and_no_secret_is_logged() {
    let (installation, authority) = (Installation::new(), Authority::new());
    let (receiver, proxy) = (
        Receiver::start_tls(&authority, "127.0.0.1").await,
        Receiver::start(Reply::Status(502)).await,
    );
    let mut command = installation.serve(&["--dev", "--ca-file", authority.path()]);
    command.envs(["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, proxy.url(""))));
    let server = installation
        .spawn(command.env("TIDINGS_LOG", "trace"))
        .await;
    let demo = server.operator.with("x-organization-id", "demo");

    demo.try_subscribe("a", "https://user:hunter2@127.0.0.1/", json!({}))
        .await
        .is_invalid("url");
    let header = json!({"name": "X-Api-Key", "value": "header-value"});
    demo.subscribe(
        "a",
        &receiver.url("/?token=in-the-query"),
        json!({"authHeader": header}),
    )
    .await;
    demo.publish("t").await;
    demo.delivery("a", "success", 1).await;
    assert_eq!((receiver.count(), proxy.count()), (1, 0));

    let log = server.output();
    assert!(log.contains("attempt"), "{log}");
    for secret in [
        "hunter2",
        "header-value",
        "in-the-query",
        &SECRET[6..],
        crate::rig::OPERATOR_KEY,
    ] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}
