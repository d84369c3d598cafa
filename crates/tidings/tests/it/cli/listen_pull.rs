//! `tidings listen --endpoint`, which forwards a pull endpoint's deliveries. Every test has only the
//! endpoint's pull token.

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

use super::shell::Shell;
use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str, eventually, field_values};

/// Starts a server with the pull endpoint `a`, and returns it with the shell of that one's worker.
async fn start(settings: &str) -> (TestServer, Shell) {
    let server = TestServer::start(settings).await;
    let worker = server.acme.create_pull_endpoint("a", json!({})).await;
    let shell = Shell::for_worker(&server, &worker);
    (server, shell)
}

fn listen_command(url: &str, flags: &str) -> String {
    format!("listen --endpoint a --forward-to {url} {flags}")
        .trim()
        .into()
}

/// Moves the server's clock on by more than a lease of two seconds, a second at a time, and sees
/// that the lease is extended after each.
async fn outlast_the_lease(server: &TestServer) {
    let lease_end = async || {
        let delivery = server.acme.list_deliveries("a", "").await.remove(0);
        let path = format!("/api/webhooks/a/deliveries/{}", as_str(&delivery["id"]));
        server.acme.get(&path).await["leaseEndsAt"].clone()
    };
    for _ in 0..3 {
        let before = lease_end().await;
        server.advance_secs(1);
        eventually("an extension", async || {
            let after = lease_end().await;
            (after != before && after != Value::Null).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_request_is_what_a_webhook_gets_in_every_format() {
    for format in ["standard", "cloudevents", "tracker", "raw"] {
        let server = TestServer::start("").await;
        let acme = &server.acme;
        let webhook = Receiver::start(Reply::Status(204)).await;
        let local = Receiver::start(Reply::Status(204)).await;
        let fields = json!({"format": format, "ordered": true});
        let worker = acme.create_pull_endpoint("a", fields.clone()).await;
        acme.create_endpoint("b", &webhook.url("/"), fields).await;
        for data in [
            "\"data\": {\r\n \"b\": 1.10, \"a\": [1e99, \"\\u0000\\/\u{9b}\"]\n}",
            r#""data": null"#,
            r#""specversion": "1.0", "source": "s", "id": "1", "data_base64": "/wCA""#,
        ] {
            let event = format!(r#"{{"type": "tracker.issue.created", {data}}}"#);
            acme.publish_raw(event).await.expect_status(202);
        }

        let shell = Shell::for_worker(&server, &worker).with_env("TIDINGS_SIGNING_SECRET", SECRET);
        let listen = listen_command(&local.url("/"), "--no-follow --organization acme");
        let outcomes = shell.run_json_lines(&listen).await;

        let mut deliveries = acme.wait_for_deliveries("a", "success", 3).await;
        deliveries.reverse();
        assert_eq!(
            field_values(&outcomes, "id"),
            field_values(&deliveries, "id")
        );
        let all_sent = webhook.wait_for_requests(3).await;
        for (index, forwarded) in local.received().iter().enumerate() {
            let sent = &all_sent[index];
            let id = forwarded.header("webhook-id");
            assert_eq!(id, deliveries[index]["id"]);
            assert!(forwarded.is_signed_with(SECRET));

            let expected_body = match str::from_utf8(&sent.body) {
                Ok(text) => text.replace(sent.header("webhook-id"), id).into_bytes(),
                Err(_) => sent.body.to_vec(),
            };
            assert_eq!(forwarded.body, expected_body, "{format}");
            for name in [
                "content-type",
                "x-tidings-event",
                "x-tidings-sequence",
                "x-tidings-organization",
            ] {
                assert_eq!(forwarded.header(name), sent.header(name), "{format}");
            }
        }
    }
}

#[tokio::test]
async fn any_answer_but_a_2xx_rejects_the_delivery_with_the_reason() {
    for status in [500, 503] {
        let (server, shell) = start("").await;
        let receiver = Receiver::start(Reply::Body(status, "no database".into())).await;
        server.acme.publish_many(2).await;

        let output = shell
            .run(&listen_command(&receiver.url("/"), "--no-follow"))
            .await;

        output.expect_code(1).expect_text("refused 2 events");
        assert_eq!(output.stderr.contains("slowed down"), status == 503);
        assert_eq!(receiver.count(), 2);
        let request = receiver.nth_request(1).await;
        assert!(!request.headers.contains_key("x-tidings-organization"));
        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        let reason = format!("The receiver answered {status}: no database");
        assert!(
            as_str(&delivery["lastError"]).contains(&reason),
            "{delivery}"
        );
    }
}

#[tokio::test]
async fn a_receiver_that_hangs_up_rejects_the_delivery() {
    let (server, shell) = start("").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    server.acme.publish("t").await;

    let listen = shell.start(&listen_command(&url, "--no-follow"));
    let (connection, _) = listener.accept().await.unwrap();
    connection.readable().await.unwrap();
    drop(connection);

    listen.finish().await.expect_code(1);
    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert!(as_str(&delivery["lastError"]).contains("did not answer"));
}

#[tokio::test]
async fn a_receiver_that_is_down_and_then_slow_costs_no_attempt() {
    let (server, shell) = start("").await;
    // The socket is bound but does not listen, so connections to its port are refused.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", reserved.local_addr().unwrap());
    server.acme.publish("t").await;

    let listen = shell.start(&listen_command(&url, "--lease 2s"));
    listen.wait_for_output("waits for the receiver").await;
    outlast_the_lease(&server).await;

    let receiver = Receiver::on_listener(reserved.listen(16).unwrap(), None, Reply::Hang);
    receiver.nth_request(1).await;
    outlast_the_lease(&server).await;
    receiver.set_reply(Reply::Status(204));

    server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(receiver.count(), 1);
    listen.interrupt().await.expect_code(0);
}

#[tokio::test]
async fn a_delivery_that_has_ended_otherwise_is_no_longer_waited_for() {
    let (server, shell) = start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    server.acme.publish("t").await;
    let listen = shell.start(&listen_command(
        &receiver.url("/"),
        "--lease 1s --no-follow",
    ));
    receiver.nth_request(1).await;

    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;

    listen.finish().await.expect_code(0).expect_text("is lost");
}

#[tokio::test]
async fn an_acknowledgement_waits_out_a_restart_of_the_server() {
    // The server has an address of its own, so that no other test takes its port while it is down.
    let (server, shell) = start("listen = '127.0.0.78:0'").await;
    let address = server.operator.base_url.trim_start_matches("http://");
    let on_same_address = format!("listen = '{address}'");
    let receiver = Receiver::start(Reply::Hang).await;
    let listen = shell.start(&listen_command(&receiver.url("/"), ""));
    listen.wait_for_output("Pulling").await;
    server.acme.publish("before").await;
    receiver.nth_request(1).await;

    let stopped = server.pause().await;
    receiver.set_reply(Reply::Status(204));
    listen.wait_for_output("Waiting to try again").await;
    let server = stopped.resume(&on_same_address).await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    // This restart comes while `listen` waits for a delivery.
    let server = server.restart(&on_same_address).await;
    server.acme.publish("after").await;
    server.acme.wait_for_deliveries("a", "success", 2).await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn ctrl_c_gives_the_delivery_back_for_the_next_run() {
    let (server, shell) = start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    server.acme.publish_many(2).await;
    let listen = shell.start(&listen_command(&receiver.url("/"), ""));
    let cut_short = receiver.nth_request(1).await;

    listen.interrupt().await.expect_code(0);

    receiver.set_reply(Reply::Status(204));
    let again = listen_command(&receiver.url("/"), "--no-follow");
    shell.run(&again).await.expect_code(0);
    let repeated = receiver.nth_request(2).await;
    assert_eq!(
        repeated.header("webhook-id"),
        cut_short.header("webhook-id")
    );
    let never_leased = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(
        receiver.nth_request(3).await.header("webhook-id"),
        never_leased["id"]
    );
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_anything_is_leased() {
    let (server, shell) = start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    server.acme.publish("t").await;

    for flag in [
        "--type t",
        "--resource r",
        "--after 0",
        "--format raw",
        "--resource-name n",
        "--time-zone UTC",
    ] {
        let output = shell.run(&listen_command(&url, flag)).await;
        output.expect_code(2).expect_text("cannot be used with");
    }
    for (command, missing) in [
        ("listen --endpoint a".into(), "--forward-to"),
        (
            format!("listen --forward-to {url} --lease 5s"),
            "--endpoint",
        ),
        (format!("listen --forward-to {url} --no-follow"), "--after"),
    ] {
        shell
            .run(&command)
            .await
            .expect_code(2)
            .expect_text(missing);
    }

    let other_endpoint = format!("listen --endpoint b --forward-to {url}");
    shell.run(&other_endpoint).await.expect_code(4);
    let wrong_token = shell.with_env("TIDINGS_KEY", "tdp_wrong");
    wrong_token
        .run(&listen_command(&url, ""))
        .await
        .expect_code(3);

    // A variable that is set for the server is no conflict.
    let shell = shell.with_env("TIDINGS_TIME_ZONE", "Europe/Warsaw");
    shell
        .run(&listen_command(&url, "--no-follow"))
        .await
        .expect_code(0);
    server.acme.wait_for_delivery("a", "success", 1).await;
}
