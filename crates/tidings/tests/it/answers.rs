//! What Tidings makes of the ways that receivers answer.

use std::collections::HashSet;

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::rig::{Receiver, Reply, Rig, text};

/// Subscribes `a` to a bare socket, for answers that an HTTP server would not give.
async fn bare_receiver(rig: &Rig) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    rig.acme
        .subscribe(
            "a",
            &format!("http://{}/", listener.local_addr().unwrap()),
            json!({}),
        )
        .await;
    listener
}

async fn read_request(stream: &mut TcpStream) {
    let mut request = Vec::new();
    while !request.ends_with(b"\"data\":{}}") {
        assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
    }
}

async fn answer_with(listener: &TcpListener, bytes: &[u8]) -> TcpStream {
    let mut stream = listener.accept().await.unwrap().0;
    read_request(&mut stream).await;
    stream.write_all(bytes).await.unwrap();
    stream
}

#[tokio::test]
async fn any_2xx_is_success_and_anything_else_is_not() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    for code in [200, 202, 204, 299, 304, 400, 404, 429, 500] {
        receiver.reply(Reply::Status(code));
        rig.acme.publish("t").await;
        assert_eq!(
            rig.acme
                .delivery("a", if code < 300 { "success" } else { "failed" }, 1)
                .await["responseCode"],
            code
        );
    }
}

#[tokio::test]
async fn a_redirect_fails_and_is_not_followed() {
    let (rig, elsewhere) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(200)).await,
    );
    let receiver = rig.receiver("a", Reply::Hang).await;
    for code in [301, 307] {
        receiver.reply(Reply::Redirect(code, elsewhere.url("/")));
        rig.acme.publish("t").await;
        let delivery = rig.acme.delivery("a", "failed", 1).await;
        assert!(
            delivery["responseCode"] == code
                && text(&delivery["lastError"]).contains("redirects are not followed")
        );
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn the_timeout_covers_a_body_that_trickles() {
    let rig = Rig::start("").await;
    let listener = bare_receiver(&rig).await;
    rig.acme.publish("t").await;
    let mut stream =
        answer_with(&listener, b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n").await;
    for _ in 0..3 {
        stream.write_all(b"a").await.unwrap();
        rig.settle().await;
        rig.advance(5);
    }
    let delivery = rig.acme.delivery("a", "failed", 1).await;
    assert_eq!(
        (
            &delivery["errorCode"],
            &delivery["attempts"][0]["responseBody"]
        ),
        (&json!("timeout"), &json!("aaa"))
    );
    assert_eq!(
        stream.read(&mut [0]).await.unwrap_or(0),
        0,
        "the socket is closed"
    );
}

#[tokio::test]
async fn of_an_endless_answer_only_the_start_is_read_and_kept() {
    let rig = Rig::start("").await;
    let listener = bare_receiver(&rig).await;
    rig.acme.publish("t").await;
    let mut stream = answer_with(&listener, b"HTTP/1.1 200 OK\r\n\r\n\xff\0").await;
    while stream.write_all(&[b'a'; 8192]).await.is_ok() {}
    let delivery = rig.acme.delivery("a", "success", 1).await;
    assert_eq!(
        delivery["attempts"][0]["responseBody"],
        format!("\u{fffd}\0{}", "a".repeat(4094))
    );
}

#[tokio::test]
async fn a_refused_closed_or_garbled_connection_says_which_it_was() {
    let rig = Rig::start("").await;
    let listener = bare_receiver(&rig).await;
    let fails_with = async |words| {
        let delivery = rig.acme.delivery("a", "failed", 1).await;
        assert!(
            delivery["errorCode"] == "connection" && text(&delivery["lastError"]).contains(words),
            "{delivery}"
        );
    };
    for (answer, words) in [
        (&b""[..], "without answering"),
        (b"220 mail ready\r\n\r\n", "not valid HTTP"),
    ] {
        rig.acme.publish("t").await;
        drop(answer_with(&listener, answer).await);
        fails_with(words).await;
    }
    // Bound and not listening, so that the port is refused and is nobody else's.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    rig.acme
        .patch(
            "/api/webhooks/a",
            json!({"url": format!("http://{}/", socket.local_addr().unwrap())}),
        )
        .await
        .is(200);
    rig.acme.publish("t").await;
    fails_with("refused").await;
}

#[tokio::test]
async fn connections_are_used_again() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    for reply in [
        Reply::Status(204),
        Reply::Body(200, "ok".into()),
        Reply::Body(200, "a".repeat(30_000)),
        Reply::Status(200),
    ] {
        receiver.reply(reply);
        rig.acme.publish("t").await;
        rig.acme.delivery("a", "success", 1).await;
    }
    assert_eq!(
        receiver
            .received()
            .iter()
            .map(|request| request.peer)
            .collect::<HashSet<_>>()
            .len(),
        1
    );
}

#[tokio::test]
async fn a_kept_connection_that_closes_as_it_is_used_costs_no_attempt() {
    const ANSWER: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
    let rig = Rig::start("").await;
    let listener = bare_receiver(&rig).await;
    rig.acme.publish("t").await;
    let mut kept = answer_with(&listener, ANSWER).await;
    rig.acme.delivery("a", "success", 1).await;

    rig.acme.publish("t").await;
    read_request(&mut kept).await;
    drop(kept);
    let mut fresh = answer_with(&listener, ANSWER).await;
    rig.acme.delivery("a", "success", 1).await;

    // One that closes later had the request, and that is an attempt.
    rig.acme.publish("t").await;
    read_request(&mut fresh).await;
    rig.advance(1);
    drop(fresh);
    rig.acme.delivery("a", "failed", 1).await;
}

#[tokio::test]
async fn a_hanging_receiver_holds_up_nobody_else() {
    let rig = Rig::start("").await;
    let (hanging, healthy) = (
        rig.receiver("hanging", Reply::Hang).await,
        rig.receiver("healthy", Reply::Status(204)).await,
    );
    rig.acme
        .post("/api/events", json!(vec![json!({"type": "t"}); 1000]))
        .await
        .is(202);
    // The clock stands still, so no hanging attempt ever ends.
    healthy.wait_for(1000).await;
    assert_eq!(hanging.wait_for(8).await.len(), 8);
}

#[tokio::test]
async fn a_2xx_with_untidy_headers_is_success() {
    let rig = Rig::start("").await;
    let listener = bare_receiver(&rig).await;
    for header in ["X-A : b", "X-A: b\r\n  c", "no colon"] {
        rig.acme.publish("t").await;
        let answer = format!("HTTP/1.1 204 No Content\r\n{header}\r\nconnection: close\r\n\r\n");
        answer_with(&listener, answer.as_bytes()).await;
        rig.acme.delivery("a", "success", 1).await;
    }
}

#[tokio::test]
async fn a_receiver_that_answers_before_it_reads_gets_the_whole_body() {
    let (rig, socket) = (Rig::start("").await, TcpSocket::new_v4().unwrap());
    socket.set_recv_buffer_size(4096).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    rig.acme
        .subscribe(
            "a",
            &format!("http://{}/", listener.local_addr().unwrap()),
            json!({}),
        )
        .await;
    for (id, header) in [("1", "connection: close\r\n"), ("2", "")] {
        // As JSON it is six times as long, which is more than the sockets hold.
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-id", id),
            ("ce-source", "s"),
            ("ce-type", "t"),
        ];
        let api = attributes
            .iter()
            .fold(rig.acme.with("content-type", "text/plain"), |api, it| {
                api.with(it.0, it.1)
            });
        api.publish_text(vec![1; 1 << 20]).await.is(202);
        let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        stream.read_buf(&mut request).await.unwrap();
        stream
            .write_all(format!("HTTP/1.1 204 No Content\r\n{header}\r\n").as_bytes())
            .await
            .unwrap();
        rig.settle().await;
        while !request.ends_with(br#"\u0001"}"#) {
            assert_ne!(
                stream.read_buf(&mut request).await.unwrap(),
                0,
                "cut off after {}",
                request.len()
            );
        }
        rig.acme.delivery("a", "success", 1).await;
    }
}
