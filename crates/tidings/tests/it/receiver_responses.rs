//! How Tidings treats each way that a receiver can answer an attempt, or fail to answer it.

mod expectations;
mod odd;
mod redirects;

use std::collections::HashSet;

use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::harness::{Receiver, Reply, TestServer, as_str};

/// Points the endpoint `a` at a bare socket, so that a test can give answers that an HTTP server
/// would not.
async fn bare_receiver(server: &TestServer) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    server.acme.create_endpoint("a", &url, json!({})).await;
    listener
}

/// Reads one request, whose event must have empty data.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) {
    let mut request = Vec::new();
    while !request.ends_with(b"\"data\":{}}") {
        let bytes_read = stream.read_buf(&mut request).await.unwrap();
        assert_ne!(bytes_read, 0);
    }
}

/// Accepts a connection, reads its request and writes `answer`. Returns the open connection.
async fn answer_with(listener: &TcpListener, answer: &[u8]) -> TcpStream {
    let (mut stream, _) = listener.accept().await.unwrap();
    read_request(&mut stream).await;
    stream.write_all(answer).await.unwrap();
    stream
}

#[tokio::test]
async fn any_2xx_is_success_and_anything_else_is_not() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;

    for code in [200, 202, 204, 299, 304, 400, 404, 429, 500] {
        receiver.set_reply(Reply::Status(code));
        server.acme.publish("t").await;

        let status = if code < 300 { "success" } else { "failed" };
        let delivery = server.acme.wait_for_delivery("a", status, 1).await;
        assert_eq!(delivery["responseCode"], code);
    }
}

#[tokio::test]
async fn a_redirect_fails_and_is_not_followed() {
    let server = TestServer::start("").await;
    let redirect_target = Receiver::start(Reply::Status(200)).await;
    let receiver = server.add_receiver("a", Reply::Hang).await;

    for code in [301, 307] {
        receiver.set_reply(Reply::Redirect(code, redirect_target.url("/")));
        server.acme.publish("t").await;

        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        assert_eq!(delivery["responseCode"], code);
        assert!(as_str(&delivery["lastError"]).contains("redirects are not followed"));
    }
    assert_eq!(redirect_target.count(), 0);
}

#[tokio::test]
async fn a_body_that_trickles_is_cut_at_the_timeout_and_its_status_stands() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    server.acme.publish("t").await;

    let head = b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n";
    let mut stream = answer_with(&listener, head).await;
    for _ in 0..3 {
        stream.write_all(b"a").await.unwrap();
        server.wait_for_due_work().await;
        server.advance_secs(5);
    }

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(delivery["attempts"][0]["responseBody"], "aaa");
    let bytes_read = stream.read(&mut [0]).await.unwrap_or(0);
    assert_eq!(bytes_read, 0, "the socket is closed");
}

#[tokio::test]
async fn only_the_start_of_an_endless_answer_is_read_and_kept() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    server.acme.publish("t").await;

    let mut stream = answer_with(&listener, b"HTTP/1.1 200 OK\r\n\r\n\xff\0").await;
    // The body goes on until Tidings closes the connection.
    while stream.write_all(&[b'a'; 8192]).await.is_ok() {}

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    let first_4096_bytes = format!("\u{fffd}\0{}", "a".repeat(4094));
    assert_eq!(delivery["attempts"][0]["responseBody"], first_4096_bytes);
}

#[tokio::test]
async fn a_refused_closed_or_garbled_connection_says_which_it_was() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    let assert_fails_with = async |message| {
        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        assert_eq!(delivery["errorCode"], "connection", "{delivery}");
        assert!(
            as_str(&delivery["lastError"]).contains(message),
            "{delivery}"
        );
    };

    for (answer, message) in [
        (&b""[..], "without answering"),
        (b"220 mail ready\r\n\r\n", "not valid HTTP"),
    ] {
        server.acme.publish("t").await;
        let stream = answer_with(&listener, answer).await;
        drop(stream);

        assert_fails_with(message).await;
    }

    // This socket is bound but does not listen, so its port refuses connections and no other
    // program can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    server.acme.update_endpoint("a", json!({"url": url})).await;
    server.acme.publish("t").await;

    assert_fails_with("refused").await;
}

#[tokio::test]
async fn connections_are_reused() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;

    for reply in [
        Reply::Status(204),
        Reply::Body(200, "ok".into()),
        Reply::Body(200, "a".repeat(30_000)),
        Reply::Status(200),
    ] {
        receiver.set_reply(reply);
        server.acme.publish("t").await;
        server.acme.wait_for_delivery("a", "success", 1).await;
    }

    let requests = receiver.received();
    let peers: HashSet<_> = requests.iter().map(|request| request.peer).collect();
    assert_eq!(peers.len(), 1);
}

#[tokio::test]
async fn a_pooled_connection_that_closes_as_it_is_reused_costs_no_attempt() {
    const ANSWER: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    server.acme.publish("t").await;
    let mut pooled = answer_with(&listener, ANSWER).await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    // If the connection closes at once, the same attempt goes on over a new connection.
    server.acme.publish("t").await;
    read_request(&mut pooled).await;
    drop(pooled);
    let mut fresh = answer_with(&listener, ANSWER).await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    // If the connection closes later, the receiver had the request, so the attempt counts.
    server.acme.publish("t").await;
    read_request(&mut fresh).await;
    server.advance_secs(1);
    drop(fresh);
    server.acme.wait_for_delivery("a", "failed", 1).await;
}

#[tokio::test]
async fn a_hanging_receiver_holds_up_nobody_else() {
    let server = TestServer::start("").await;
    let hanging = server.add_receiver("hanging", Reply::Hang).await;
    let healthy = server.add_receiver("healthy", Reply::Status(204)).await;

    server.acme.publish_many(1000).await;

    // The clock stands still, so no hanging attempt ever ends.
    healthy.wait_for_requests(1000).await;
    assert_eq!(hanging.wait_for_requests(8).await.len(), 8);
}

#[tokio::test]
async fn a_receiver_that_answers_before_it_reads_gets_the_whole_body() {
    let server = TestServer::start("").await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    server.acme.create_endpoint("a", &url, json!({})).await;

    for (id, header) in [("1", "connection: close\r\n"), ("2", "")] {
        let publisher = server
            .acme
            .with_header("content-type", "text/plain")
            .with_header("ce-specversion", "1.0")
            .with_header("ce-id", id)
            .with_header("ce-source", "s")
            .with_header("ce-type", "t");
        // JSON escapes each of these bytes as six, which makes a body larger than the sockets'
        // buffers.
        let control_characters = vec![1; 1 << 20];
        publisher
            .publish_raw(control_characters)
            .await
            .expect_status(202);

        // The receiver answers when it has read only the start of the request.
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        stream.read_buf(&mut request).await.unwrap();
        let answer = format!("HTTP/1.1 204 No Content\r\n{header}\r\n");
        stream.write_all(answer.as_bytes()).await.unwrap();
        server.wait_for_due_work().await;

        while !request.ends_with(br#"\u0001"}"#) {
            let bytes_read = stream.read_buf(&mut request).await.unwrap();
            assert_ne!(bytes_read, 0, "cut off after {}", request.len());
        }
        server.acme.wait_for_delivery("a", "success", 1).await;
    }
}
