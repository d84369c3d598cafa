use std::{collections::HashSet, time::SystemTime};

use serde_json::json;
use tidings_core::{
    standard::{self, VerifyingKey},
    webhooks,
};
use tokio::net::TcpSocket;

use super::shell::Shell;
use crate::rig::{Received, Receiver, Reply, Rig, SECRET};

const SETTINGS: &str = "brand = 'Acme'\nresource_name = 'project'\ntime_zone = 'Europe/Warsaw'";

fn listen(receiver: &Receiver, flags: &str) -> String {
    format!("listen --forward-to {} {flags}", receiver.url("/hook?a=1"))
        .trim()
        .into()
}

/// Without what differs between any two deliveries.
fn lasting(request: &Received) -> (Vec<String>, Vec<u8>) {
    let id = request.header("webhook-id");
    let varies =
        |name: &str| name.starts_with("webhook-") || name.ends_with("-signature") || name == "host";
    let headers = request.headers.iter().filter(|(name, _)| *name != "accept");
    let mut headers = Vec::from_iter(headers.map(|(name, value)| {
        if varies(name.as_str()) {
            name.to_string()
        } else {
            format!("{name}: {value:?}")
        }
    }));
    headers.sort();
    (
        headers,
        str::from_utf8(&request.body)
            .map_or(request.body.to_vec(), |text| text.replace(id, "ID").into()),
    )
}

#[tokio::test]
async fn a_request_is_what_an_endpoint_gets_in_every_format() {
    let rig = Rig::start(SETTINGS).await;
    let shell = Shell::of(&rig)
        .with("TIDINGS_SIGNING_SECRET", SECRET)
        .with("TIDINGS_AUTH_HEADER_VALUE", "Bearer it");
    let attributes = json!({"attributes": {"z": "ż", "a": 1.5}});
    rig.acme
        .put("/api/resources/shop?publish=false", attributes)
        .await
        .is(201);
    let mut endpoints = Vec::new();
    for format in ["standard", "cloudevents", "tracker", "raw"] {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let fields = json!({
            "format": format, "ordered": true, "signatures": ["standard", "skribly"],
            "authHeader": {"name": "Authorization", "value": "Bearer it"},
        });
        rig.acme.subscribe(format, &receiver.url("/"), fields).await;
        endpoints.push((format, receiver));
    }
    let cloud = r#""specversion": "1.0", "source": "s", "id""#;
    let events = [
        "\"data\": {\r\n \"b\": 1.10, \"a\": [1e999, \"\\u0000\\/\u{9b}\"]\n}, \"resourceId\": \"shop\"".into(),
        r#""subject": "s", "time": "2026-01-05T12:00:00.123456-03:00", "actor": {"id": "7", "name": "Ann"}"#.into(),
        r#""data": null, "actor": {"type": "system"}, "recipients": ["bo"]"#.into(),
        format!(r#"{cloud}: "1", "dataschema": "https://a.example/s", "n": 7, "actortype": "user", "data": 1"#),
        format!(r#"{cloud}: "2", "datacontenttype": "text/csv", "data": "a,b\n""#),
        format!(r#"{cloud}: "3", "datacontenttype": "image/png", "data_base64": "/wCA""#),
    ];
    for event in &events {
        rig.acme
            .publish_text(format!(r#"{{"type": "tracker.issue.created", {event}}}"#))
            .await
            .is(202);
    }

    shell.save("tidings.toml", SETTINGS);
    let by_flags = "--brand Acme --resource-name project --time-zone Europe/Warsaw";
    for ((format, endpoint), settings) in endpoints
        .iter()
        .flat_map(|it| [(it, by_flags), (it, "--config tidings.toml")])
    {
        let local = Receiver::start(Reply::Status(204)).await;
        let flags =
            "--after 0 --no-follow --signatures standard,skribly --auth-header Authorization";
        shell
            .run(&listen(
                &local,
                &format!("{flags} --format {format} {settings}"),
            ))
            .await
            .is(0)
            .hides(SECRET);
        let (got, wanted) = (local.received(), endpoint.wait_for(events.len()).await);
        assert_eq!(got.len(), wanted.len());
        for (got, wanted) in got.iter().zip(&wanted) {
            assert_eq!(
                lasting(got),
                lasting(wanted),
                "{format}: {:?} and {:?}",
                got.body,
                wanted.body
            );
            assert!(got.is_signed_with(SECRET) && got.target == "/hook?a=1");
            webhooks::verify_webhook_request(&got.body, &got.headers, SECRET).unwrap();
        }
    }
}

#[tokio::test]
async fn an_event_keeps_its_webhook_id_over_restarts_and_shares_it_with_no_other() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for name in ["one", "other"] {
        let organization = rig.operator.organization(name).await;
        organization
            .post(
                "/api/events",
                json!([{"type": "t", "id": "1"}, {"type": "t", "id": "2"}]),
            )
            .await
            .is(202);
    }
    for name in ["one", "one", "other"] {
        let shell = Shell::of(&rig).with("TIDINGS_ORGANIZATION", name);
        shell
            .run(&listen(&receiver, "--after 0 --no-follow"))
            .await
            .is(0);
    }

    let requests = receiver.received();
    let ids: Vec<_> = requests
        .iter()
        .map(|request| request.header("webhook-id"))
        .collect();
    assert_eq!(ids[0..2], ids[2..4]);
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 4);
}

#[tokio::test]
async fn keys_that_are_not_given_are_made_up_and_shown() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme.publish("t").await;
    let ended = Shell::of(&rig)
        .run(&listen(
            &receiver,
            "--after 0 --no-follow --signatures standard,ed25519",
        ))
        .await;
    let shown = |prefix| {
        ended
            .err
            .split_whitespace()
            .find(|word| word.starts_with(prefix))
            .unwrap()
    };
    let request = receiver.request(1).await;
    for key in [
        VerifyingKey::from_secret(shown("whsec_")),
        VerifyingKey::from_public_key(shown("whpk_")),
    ] {
        standard::verify(
            &[key.unwrap()],
            &request.headers,
            &request.body,
            SystemTime::now(),
        )
        .unwrap();
    }
    ended.is(0).hides("whsk_");
}

#[tokio::test]
async fn it_gets_the_events_that_such_an_endpoint_would() {
    let rig = Rig::start("resource_name = 'project'").await;
    rig.operator
        .put(
            "/api/event-types/a.private",
            json!({"organizationOnly": true}),
        )
        .await
        .is(201);
    rig.operator.key("acme", &["event:read"]).await;
    rig.acme.put("/api/resources/shop", json!({})).await.is(201);
    for (name, resource) in [
        ("a.own", Some("shop")),
        ("a.private", Some("shop")),
        ("tracker.issue.created", None),
    ] {
        rig.acme
            .emit(json!({"type": name, "resourceId": resource}))
            .await;
    }
    for (flags, types) in [
        (
            "--format raw",
            &[
                "project_created",
                "a.own",
                "a.private",
                "tracker.issue.created",
            ][..],
        ),
        (
            "--type a.own --type system.key.*",
            &["system.key.created", "a.own"],
        ),
        ("--resource shop --preset skribly", &["a.own"]),
        (
            "--format tracker --type issue.*",
            &["tracker.issue.created"],
        ),
    ] {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let outcomes = Shell::of(&rig)
            .list(&listen(
                &receiver,
                &format!("--after 0 --no-follow {flags}"),
            ))
            .await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(|outcome| &outcome["eventType"])),
            types
        );
        assert_eq!(receiver.count(), types.len());
        assert_eq!(
            receiver
                .request(1)
                .await
                .header("user-agent")
                .starts_with("Skribly"),
            flags.contains("skribly")
        );
    }
}

#[tokio::test]
async fn a_receiver_that_is_down_or_busy_is_waited_for() {
    let (rig, reserved) = (Rig::start("").await, TcpSocket::new_v4().unwrap());
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reserved.local_addr().unwrap();
    let listening = Shell::of(&rig).start(&format!("listen --forward-to http://{address}/"));
    listening.until_it_says("Following").await;
    let sequences = [
        rig.acme.emit(json!({"type": "a"})).await,
        rig.acme.emit(json!({"type": "last"})).await,
    ];
    listening.until_it_says("waits for the receiver").await;

    drop(reserved);
    let receiver = Receiver::bind(address, None, Reply::Status(503)).await;
    let first = receiver.request(1).await;
    receiver.reply(Reply::Status(200));
    listening.until_it_says("last").await;
    let mut got = receiver.sequences();
    got.dedup();
    assert_eq!(got, sequences);
    assert_eq!(
        first.header("webhook-id"),
        receiver.request(2).await.header("webhook-id")
    );
}

#[tokio::test]
async fn a_refusal_is_shown_and_holds_nothing_back() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Body(500, "no\x1b[2Jpe".into())).await,
    );
    rig.acme.publish_many(2).await;
    let ended = Shell::of(&rig)
        .run(&listen(&receiver, "--after 0 --no-follow"))
        .await;
    ended.is(1).says(r"no\u{1b}[2Jpe").says("refused 2 events");
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn it_misses_nothing_across_a_restart_of_the_server_or_of_itself() {
    // An address of its own, so that no other test takes the port meanwhile.
    let (rig, receiver) = (
        Rig::start("listen = '127.0.0.77:0'").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let (shell, again) = (
        Shell::of(&rig),
        format!(
            "listen = '{}'",
            rig.operator.base.trim_start_matches("http://")
        ),
    );
    rig.acme.publish("before").await;
    let listening = shell.start(&listen(&receiver, ""));
    listening.until_it_says("Following").await;
    let first = rig.acme.emit(json!({"type": "first"})).await;
    listening.until_it_says("first").await;

    let stopped = rig.pause().await;
    listening.until_it_says("Waiting to try again").await;
    let rig = stopped.resume("").await;
    rig.acme.publish("unseen").await;
    let rig = rig.restart(&again).await;
    listening.until_it_says("unseen").await;

    receiver.reply(Reply::Hang);
    rig.acme.publish("cut_short").await;
    receiver.request(3).await;
    listening
        .interrupt()
        .await
        .is(0)
        .says(&format!("--after {}", first + 1));
    receiver.reply(Reply::Status(204));
    shell
        .run(&listen(
            &receiver,
            &format!("--after {} --no-follow", first + 1),
        ))
        .await
        .is(0);
    assert_eq!(
        receiver.sequences(),
        [0, 1, 2, 2].map(|offset| first + offset)
    );
}
