//! Responses that break HTTP's rules after their status line, or that are compressed unasked.

use std::io::Write;

use flate2::{
    Compression,
    write::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{answer_with, bare_receiver, read_request};
use crate::harness::{CertificateAuthority, TestServer, as_str};

#[tokio::test]
async fn a_2xx_is_a_success_whatever_follows_its_status_line() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    let many_headers = "X-A: b\r\n".repeat(5000);
    let huge_header = format!("X-A: {}\r\n", "b".repeat(100_000));
    let mut answers: Vec<(String, &str)> = Vec::new();

    for headers in [
        "Content-Length:\r\n",
        "Content-Length: -1\r\n",
        "Content-Length: two\r\n",
        "Content-Length: 99999999999999999999999\r\n",
        "Content-Length: 2\r\nContent-Length: 2\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n",
        "Content-Length: 100\r\n",
        "Transfer-Encoding: chunked\r\n",
        "Transfer-Encoding: identity\r\n",
        "X-A : b\r\nX-A: b\r\n  c\r\nno colon\r\n: b\r\nX-\u{e4}: \0\r\n",
        " X-A: b\r\n",
        &many_headers,
        &huge_header,
    ] {
        answers.push((format!("HTTP/1.1 200 OK\r\n{headers}\r\nok"), "ok"));
    }
    for (answer, body) in [
        ("HTTP/1.1 200\r\n\r\nok", "ok"),
        ("HTTP/1.0 200 \u{1}D\u{e4}nke\n\nok", "ok"),
        ("\r\nHTTP/2  200 OK\r\n\r\nok", "ok"),
        ("HTTP/1.1 200 OK", ""),
        ("HTTP/1.1 200 OK\r\nContent-Le", ""),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n\
             HTTP/1.1 200 OK\r\n\r\nok",
            "ok",
        ),
        (
            "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\nok\n0\n\n",
            "ok",
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nokay\r\n",
            "ok",
        ),
    ] {
        answers.push((answer.into(), body));
    }

    for (answer, body) in answers {
        server.acme.publish("t").await;
        drop(answer_with(&listener, answer.as_bytes()).await);

        let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
        assert_eq!(delivery["responseCode"], 200, "{answer:.80}");
        let attempt = &delivery["attempts"][0];
        assert_eq!(attempt["responseBody"], body, "{answer:.80}");
    }
}

#[tokio::test]
async fn a_2xx_with_endless_headers_is_a_success() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    server.acme.publish("t").await;

    let mut stream = answer_with(&listener, b"HTTP/1.1 200 OK\r\n").await;
    let headers = "X-A: b\r\n".repeat(1000);
    while stream.write_all(headers.as_bytes()).await.is_ok() {}

    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn a_response_whose_end_is_not_marked_is_not_waited_for_until_the_timeout() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;

    // The clock stands still, so no attempt can time out.
    for (rest, body) in [
        ("", ""),
        ("\r\nContent-Length:\r\n\r\nok", "ok"),
        ("\r\nX-A: b\r\n\r\nok", "ok"),
        ("\r\nTransfer-Encoding: chunked\r\n\r\nAccepted", "Accepted"),
    ] {
        server.acme.publish("t").await;
        let answer = format!("HTTP/1.1 200 OK{rest}");
        let _open_connection = answer_with(&listener, answer.as_bytes()).await;

        let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
        assert_eq!(delivery["attempts"][0]["responseBody"], body);
    }
}

#[tokio::test]
async fn a_malformed_failure_keeps_its_status_body_and_retry_after() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    server.acme.publish("t").await;

    let answer = b"HTTP/1.1 429 Slow\r\nContent-Length: x\r\nRetry-After: 600\r\n\r\nlater";
    drop(answer_with(&listener, answer).await);

    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(delivery["errorCode"], "http_status");
    assert_eq!(delivery["attempts"][0]["responseBody"], "later");
    assert!(as_str(&delivery["nextRetryAt"]).starts_with("2026-07-18T10:10:00"));
}

#[tokio::test]
async fn a_2xx_over_tls_needs_no_close_notify() {
    let authority = CertificateAuthority::new();
    let server = TestServer::start(&format!("ca_file = '{}'", authority.certificate_path())).await;
    let listener = bare_receiver(&server).await;
    let url = format!("https://{}/", listener.local_addr().unwrap());
    server.acme.update_endpoint("a", json!({"url": url})).await;
    server.acme.publish("t").await;

    let (stream, _) = listener.accept().await.unwrap();
    let acceptor = authority.acceptor("127.0.0.1");
    let mut stream = acceptor.accept(stream).await.unwrap();
    read_request(&mut stream).await;
    let answer = b"HTTP/1.0 200 OK\r\n\r\nok";
    stream.write_all(answer).await.unwrap();
    stream.flush().await.unwrap();
    drop(stream);

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(delivery["attempts"][0]["responseBody"], "ok");
}

#[tokio::test]
async fn a_compressed_body_is_kept_as_text_with_its_secrets_hidden() {
    let server = TestServer::start("").await;
    let listener = bare_receiver(&server).await;
    let fields = json!({"authHeader": {"name": "X-Key", "value": "a-long-token"}});
    server.acme.update_endpoint("a", fields).await;

    let text = format!("bad key a-long-token{}", "!".repeat(1 << 20));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut deflate = DeflateEncoder::new(Vec::new(), Compression::fast());
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut deflate] {
        encoder.write_all(text.as_bytes()).unwrap();
    }
    let gzip = gzip.finish().unwrap();
    let readable = "bad key [hidden]!!!";

    for (encoding, body, expected) in [
        ("gzip", gzip.clone(), readable),
        ("identity", gzip[..gzip.len() / 2].into(), readable),
        ("deflate", zlib.finish().unwrap(), readable),
        ("Deflate", deflate.finish().unwrap(), readable),
        ("gzip", b"not compressed".into(), "not compressed"),
        (
            "br",
            b"\x8b\x00\x80ok\x03".into(),
            "[The body is compressed with br, and cannot be shown]",
        ),
    ] {
        server.acme.publish("t").await;
        let head = format!("HTTP/1.0 401 No\r\nContent-Encoding: {encoding}\r\n\r\n");
        drop(answer_with(&listener, &[head.as_bytes(), &body].concat()).await);

        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        let kept = as_str(&delivery["attempts"][0]["responseBody"]);
        assert!(kept.starts_with(expected), "{encoding}: {kept:.80}");
        assert!(kept.len() <= 4096);
    }
}
