//! `tidings listen`, which follows the stream and sends each event to a local receiver as an
//! endpoint would get it.

use std::{collections::HashSet, time::SystemTime};

use serde_json::json;
use tidings_core::{
    standard::{self, VerifyingKey},
    webhooks,
};
use tokio::net::TcpSocket;

use super::shell::Shell;
use crate::harness::{ReceivedRequest, Receiver, Reply, SECRET, TestServer};

/// The flags that forward every stored event and then exit.
const STORED_EVENTS: &str = "--after 0 --no-follow";

fn listen_command(receiver: &Receiver, flags: &str) -> String {
    let url = receiver.url("/hook?a=1");
    format!("listen --forward-to {url} {flags}").trim().into()
}

/// A request without the parts that differ between any two deliveries of one event.
#[derive(Debug, PartialEq)]
struct NormalizedRequest {
    headers: Vec<String>,
    body: Vec<u8>,
}

fn normalize(request: &ReceivedRequest) -> NormalizedRequest {
    let mut headers = Vec::new();
    for (name, value) in &request.headers {
        let name = name.as_str();
        let value_varies =
            name.starts_with("webhook-") || name.ends_with("-signature") || name == "host";
        if value_varies {
            headers.push(name.to_owned());
        } else {
            headers.push(format!("{name}: {value:?}"));
        }
    }
    headers.sort();

    let id = request.header("webhook-id");
    let body = match str::from_utf8(&request.body) {
        Ok(text) => text.replace(id, "ID").into_bytes(),
        Err(_) => request.body.to_vec(),
    };

    NormalizedRequest { headers, body }
}

/// Returns the bodies of events that between them use every field and every kind of data.
fn varied_events() -> [String; 6] {
    let fields = [
        "\"data\": {\r\n \"b\": 1.10, \"a\": [1e999, \"\\u0000\\/\u{9b}\"]\n}, \
         \"resourceId\": \"shop\"",
        r#""subject": "s", "time": "2026-01-05T12:00:00.123456-03:00",
           "actor": {"id": "7", "name": "Ann"}"#,
        r#""data": null, "actor": {"type": "system"}, "recipients": ["bo"]"#,
        r#""specversion": "1.0", "source": "s", "id": "1",
           "dataschema": "https://a.example/s", "n": 7, "actortype": "user", "data": 1"#,
        r#""specversion": "1.0", "source": "s", "id": "2",
           "datacontenttype": "text/csv", "data": "a,b\n""#,
        r#""specversion": "1.0", "source": "s", "id": "3",
           "datacontenttype": "image/png", "data_base64": "/wCA""#,
    ];
    fields.map(|fields| format!(r#"{{"type": "tracker.issue.created", {fields}}}"#))
}

#[tokio::test]
async fn a_request_is_what_an_endpoint_gets_in_every_format() {
    let settings = "brand = 'Acme'\nresource_name = 'project'\ntime_zone = 'Europe/Warsaw'";
    let settings_as_flags = "--brand Acme --resource-name project --time-zone Europe/Warsaw";
    let server = TestServer::start(settings).await;
    let acme = &server.acme;
    let shell = Shell::for_server(&server)
        .with_env("TIDINGS_SIGNING_SECRET", SECRET)
        .with_env("TIDINGS_AUTH_HEADER_VALUE", "Bearer it");
    shell.write_file("tidings.toml", settings);
    let resource = json!({"attributes": {"z": "ż", "a": 1.5}});
    acme.put("/api/resources/shop?publish=false", resource)
        .await
        .expect_status(201);

    let mut endpoints = Vec::new();
    for format in ["standard", "cloudevents", "tracker", "raw"] {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let fields = json!({
            "format": format,
            "ordered": true,
            "signatures": ["standard", "skribly"],
            "authHeader": {"name": "Authorization", "value": "Bearer it"},
        });
        acme.create_endpoint(format, &receiver.url("/"), fields)
            .await;
        endpoints.push((format, receiver));
    }
    let events = varied_events();
    for event in &events {
        acme.publish_raw(event.as_str()).await.expect_status(202);
    }

    for (format, endpoint) in &endpoints {
        for settings_flags in [settings_as_flags, "--config tidings.toml"] {
            let local = Receiver::start(Reply::Status(204)).await;
            let flags = format!(
                "{STORED_EVENTS} --signatures standard,skribly --auth-header Authorization \
                 --format {format} {settings_flags}"
            );

            let output = shell.run(&listen_command(&local, &flags)).await;

            output.expect_code(0).expect_no_text(SECRET);
            let all_forwarded = local.received();
            let all_delivered = endpoint.wait_for_requests(events.len()).await;
            assert_eq!(all_forwarded.len(), all_delivered.len());
            for (forwarded, delivered) in all_forwarded.iter().zip(&all_delivered) {
                assert_eq!(
                    normalize(forwarded),
                    normalize(delivered),
                    "{format}: {:?} and {:?}",
                    forwarded.body,
                    delivered.body
                );
                assert_eq!(forwarded.target, "/hook?a=1");
                assert!(forwarded.is_signed_with(SECRET));
                webhooks::verify_webhook_request(&forwarded.body, &forwarded.headers, SECRET)
                    .unwrap();
            }
        }
    }
}

#[tokio::test]
async fn an_event_keeps_its_webhook_id_over_restarts_and_shares_it_with_no_other() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for name in ["one", "other"] {
        let organization = server.operator.create_organization(name).await;
        let events = json!([{"type": "t", "id": "1"}, {"type": "t", "id": "2"}]);
        organization
            .post("/api/events", events)
            .await
            .expect_status(202);
    }

    let listen = listen_command(&receiver, STORED_EVENTS);
    for name in ["one", "one", "other"] {
        let shell = Shell::for_server(&server).with_env("TIDINGS_ORGANIZATION", name);
        shell.run(&listen).await.expect_code(0);
    }

    let requests = receiver.received();
    let ids: Vec<_> = requests
        .iter()
        .map(|request| request.header("webhook-id"))
        .collect();
    assert_eq!(ids[0..2], ids[2..4]);
    let distinct_ids: HashSet<_> = ids.iter().collect();
    assert_eq!(distinct_ids.len(), 4);
}

#[tokio::test]
async fn keys_that_are_not_given_are_made_up_and_shown() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let receiver = Receiver::start(Reply::Status(204)).await;
    server.acme.publish("t").await;

    let flags = format!("{STORED_EVENTS} --signatures standard,ed25519");
    let output = shell.run(&listen_command(&receiver, &flags)).await;

    let printed_key = |prefix| {
        let mut words = output.stderr.split_whitespace();
        words.find(|word| word.starts_with(prefix)).unwrap()
    };
    let secret = VerifyingKey::from_secret(printed_key("whsec_")).unwrap();
    let public_key = VerifyingKey::from_public_key(printed_key("whpk_")).unwrap();
    let request = receiver.nth_request(1).await;
    for key in [secret, public_key] {
        standard::verify(&[key], &request.headers, &request.body, SystemTime::now()).unwrap();
    }
    output.expect_code(0).expect_no_text("whsk_");
}

#[tokio::test]
async fn listen_forwards_the_events_that_an_endpoint_with_its_flags_would_get() {
    let server = TestServer::start("resource_name = 'project'").await;
    let shell = Shell::for_server(&server);
    let private_type = json!({"organizationOnly": true});
    server
        .operator
        .put("/api/event-types/a.private", private_type)
        .await
        .expect_status(201);
    server
        .operator
        .client_with_new_key("acme", &["event:read"])
        .await;
    server
        .acme
        .put("/api/resources/shop", json!({}))
        .await
        .expect_status(201);
    for (event_type, resource) in [
        ("a.own", Some("shop")),
        ("a.private", Some("shop")),
        ("tracker.issue.created", None),
    ] {
        let event = json!({"type": event_type, "resourceId": resource});
        server.acme.publish_event(event).await;
    }

    let cases: [(&str, &[&str]); 4] = [
        (
            "--format raw",
            &[
                "project_created",
                "a.own",
                "a.private",
                "tracker.issue.created",
            ],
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
    ];
    for (flags, expected_types) in cases {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let listen = listen_command(&receiver, &format!("{STORED_EVENTS} {flags}"));

        let outcomes = shell.run_json_lines(&listen).await;

        let types: Vec<_> = outcomes
            .iter()
            .map(|outcome| &outcome["eventType"])
            .collect();
        assert_eq!(types, expected_types);
        assert_eq!(receiver.count(), expected_types.len());
        let request = receiver.nth_request(1).await;
        let user_agent = request.header("user-agent");
        assert_eq!(user_agent.starts_with("Skribly"), flags.contains("skribly"));
    }
}

#[tokio::test]
async fn a_receiver_that_is_down_or_busy_is_waited_for() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    // The socket is bound but does not listen, so connections to its port are refused.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reserved.local_addr().unwrap();
    let listen = shell.start(&format!("listen --forward-to http://{address}/"));
    listen.wait_for_output("Following").await;

    let first = server.acme.publish_event(json!({"type": "a"})).await;
    let last = server.acme.publish_event(json!({"type": "last"})).await;
    listen.wait_for_output("waits for the receiver").await;

    // The same socket begins to listen, because a port that is given up may be taken at once.
    let receiver = Receiver::on_listener(reserved.listen(16).unwrap(), None, Reply::Status(503));
    let first_attempt = receiver.nth_request(1).await;
    receiver.set_reply(Reply::Status(200));
    listen.wait_for_output("last").await;

    let mut sequences = receiver.sequences();
    sequences.dedup();
    assert_eq!(sequences, [first, last]);
    let retry = receiver.nth_request(2).await;
    assert_eq!(
        first_attempt.header("webhook-id"),
        retry.header("webhook-id")
    );
}

#[tokio::test]
async fn a_rejection_is_shown_and_holds_nothing_back() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let receiver = Receiver::start(Reply::Body(500, "no\x1b[2Jpe".into())).await;
    server.acme.publish_many(2).await;

    let output = shell.run(&listen_command(&receiver, STORED_EVENTS)).await;

    output.expect_code(1).expect_text(r"no\u{1b}[2Jpe");
    output.expect_text("refused 2 events");
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn listen_misses_nothing_across_a_restart_of_the_server_or_of_itself() {
    // The server has an address of its own, so that no other test takes its port while it is down.
    let server = TestServer::start("listen = '127.0.0.77:0'").await;
    let address = server.operator.base_url.trim_start_matches("http://");
    let on_same_address = format!("listen = '{address}'");
    let shell = Shell::for_server(&server);
    let receiver = Receiver::start(Reply::Status(204)).await;
    server.acme.publish("before").await;

    let listen = shell.start(&listen_command(&receiver, ""));
    listen.wait_for_output("Following").await;
    let first = server.acme.publish_event(json!({"type": "first"})).await;
    listen.wait_for_output("first").await;

    // An event is published while the server is on another port, where `listen` cannot reach it.
    let stopped = server.pause().await;
    listen.wait_for_output("Waiting to try again").await;
    let server = stopped.resume("").await;
    server.acme.publish("unseen").await;
    let server = server.restart(&on_same_address).await;
    listen.wait_for_output("unseen").await;

    // `listen` is interrupted in the middle of a request, and is run again as it advises.
    receiver.set_reply(Reply::Hang);
    server.acme.publish("cut_short").await;
    receiver.nth_request(3).await;
    let output = listen.interrupt().await;
    let resume_flag = format!("--after {}", first + 1);
    output.expect_code(0).expect_text(&resume_flag);

    receiver.set_reply(Reply::Status(204));
    let resume = listen_command(&receiver, &format!("{resume_flag} --no-follow"));
    shell.run(&resume).await.expect_code(0);

    assert_eq!(
        receiver.sequences(),
        [first, first + 1, first + 2, first + 2]
    );
}
