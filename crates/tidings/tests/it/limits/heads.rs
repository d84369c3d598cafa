//! A request's head is refused before it reaches a route, and is still answered with a problem.

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{TestServer, as_str};

const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_URL_BYTES: usize = 65_534;
const CLOSE: &str = "connection: close\r\n";

fn request(url: &str, headers: &str) -> String {
    format!("GET {url} HTTP/1.1\r\n{headers}\r\n")
}

fn head_of_size(bytes: usize) -> String {
    let with_filler = |filler: &str| request("/healthz", &format!("{CLOSE}filler: {filler}\r\n"));
    with_filler(&"a".repeat(bytes - with_filler("").len()))
}

fn head_with_url_of_size(bytes: usize) -> String {
    request(&format!("/{}", "a".repeat(bytes - 1)), CLOSE)
}

fn head_with_headers(count: usize) -> String {
    request("/healthz", &("a: b\r\n".repeat(count - 1) + CLOSE))
}

/// Sends the text on a new connection, and returns all that the server writes until it closes.
async fn exchange(server: &TestServer, text: &str) -> String {
    let address = &server.operator.base_url["http://".len()..];
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();

    let mut responses = String::new();
    stream.read_to_string(&mut responses).await.unwrap();
    responses
}

/// Asserts that the text is one response with this problem, and returns the problem's `detail`.
#[track_caller]
fn expect_problem(response: &str, status: u16, code: &str) -> String {
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
    for header in [
        "content-type: application/problem+json",
        &format!("content-length: {}\r\n", body.len()),
        "cache-control: no-store",
        "x-request-id: ",
    ] {
        assert!(head.contains(header), "{head}");
    }

    let problem: Value = serde_json::from_str(body).unwrap();
    assert_eq!(problem["status"], status);
    assert_eq!(problem["code"], code);
    as_str(&problem["detail"]).into()
}

#[tokio::test]
async fn a_head_at_a_limit_is_served_and_one_past_it_is_refused_by_name() {
    let server = TestServer::start("").await;

    for (head, status) in [
        (head_of_size(MAX_HEAD_BYTES), 200),
        (head_with_url_of_size(MAX_URL_BYTES), 404),
        (head_with_headers(100), 200),
    ] {
        let response = exchange(&server, &head).await;
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status} ")),
            "{response}"
        );
    }

    for (head, status, limit) in [
        (head_of_size(MAX_HEAD_BYTES + 1), 431, "128 KiB"),
        (head_of_size(140 << 10), 431, "128 KiB"),
        (head_of_size(10 << 20), 431, "128 KiB"),
        (head_with_url_of_size(MAX_URL_BYTES + 1), 414, "65,534"),
        (head_with_url_of_size(1 << 20), 431, "with its URL"),
        (head_with_headers(101), 431, "100 headers"),
    ] {
        let response = exchange(&server, &head).await;
        let detail = expect_problem(&response, status, "too_large");
        assert!(detail.contains(limit), "{detail}");
    }

    let series = r#"http_responses_total{code="431"}"#;
    assert_eq!(server.operator.metric(series).await, 5.0);
}

#[tokio::test]
async fn a_malformed_head_gets_a_problem_after_the_responses_that_came_before_it() {
    let server = TestServer::start("").await;
    let good = request("/healthz", "") + &request("/openapi.json", "");

    for bad in [
        request("/a b", ""),
        request("/healthz", "no colon\r\n"),
        request("/healthz", "content-length: many\r\n"),
    ] {
        expect_problem(&exchange(&server, &bad).await, 400, "unreadable_request");

        let responses = exchange(&server, &format!("{good}{bad}")).await;
        let (earlier, last) = responses.split_at(responses.rfind("HTTP/1.1 400").unwrap());
        assert_eq!(earlier.matches("HTTP/1.1 200 OK\r\n").count(), 2);
        assert!(earlier.ends_with('}'));
        expect_problem(last, 400, "unreadable_request");
    }
}
