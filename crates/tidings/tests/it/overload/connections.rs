//! What callers can tie up with connections on which they send or read too slowly.

use std::time::Duration;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{UNFINISHED_BODY, begin_many, read_status, until_accepted, until_rejected};
use crate::harness::{ApiClient, TestServer, eventually};

const HEALTH_REQUEST: &[u8] = b"GET /healthz HTTP/1.1\r\n\r\n";

/// Reads one whole response, and returns its status.
async fn read_response(connection: &mut BufReader<TcpStream>) -> u16 {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let read = connection.read_line(&mut head).await.unwrap();
        assert!(read > 0, "the connection was closed after {head:?}");
    }

    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    connection.read_exact(&mut body).await.unwrap();
    head.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Ends a request's headers, and adds a batch of one event that is padded to `bytes`.
fn batch_of_size(bytes: usize) -> String {
    let start = r#"[{"type":"t"}"#;
    let padding = " ".repeat(bytes - start.len() - 1);
    format!("content-length: {bytes}\r\n\r\n{start}{padding}]")
}

fn header_of_size(bytes: usize) -> String {
    format!("filler: {}\r\n", "a".repeat(bytes))
}

/// Begins to publish a body of this size, and returns once the server has room for it.
async fn announce_body(api: &ApiClient, bytes: usize) -> TcpStream {
    let announcement = format!("expect: 100-continue\r\ncontent-length: {bytes}\r\n\r\n");
    let mut connection = api.begin_request("POST /api/events", &announcement).await;

    let mut invitation = [0; "HTTP/1.1 100 Continue\r\n\r\n".len()];
    connection.read_exact(&mut invitation).await.unwrap();
    assert!(invitation.starts_with(b"HTTP/1.1 100 "));
    connection
}

async fn until_displaced(operator: &ApiClient, count: u32) {
    eventually("connections to be closed", async || {
        let displaced = operator.metric("http_connections_displaced_total").await;
        (displaced >= f64::from(count)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn large_unfinished_heads_are_closed_and_no_other_connection_is() {
    let server = TestServer::start("").await;
    let api = &server.acme;
    let large_request = batch_of_size(500_000);
    let mut idle = BufReader::new(api.begin_request("POST /api/events", &large_request).await);
    assert_eq!(read_response(&mut idle).await, 202);
    let mut slow = BufReader::new(api.begin_request("GET /healthz", "").await);

    let _flood = begin_many(api, 150, "GET /healthz", &header_of_size(120_000)).await;

    until_displaced(&server.operator, 50).await;
    idle.write_all(HEALTH_REQUEST).await.unwrap();
    assert_eq!(read_response(&mut idle).await, 200);
    slow.write_all(b"\r\n").await.unwrap();
    assert_eq!(read_response(&mut slow).await, 200);

    let with_large_head = header_of_size(120_000) + &batch_of_size(100);
    let mut new = api
        .begin_request("POST /api/events", &with_large_head)
        .await;
    assert_eq!(read_status(&mut new).await, "202");
}

#[tokio::test]
async fn unfinished_forms_of_strangers_are_closed_once_they_hold_too_much() {
    let server = TestServer::start("").await;
    let stranger = server.operator.anonymous();
    let unfinished_form = format!(
        "sec-fetch-site: same-origin\r\ncontent-length: 65000\r\n\r\n{}",
        "a".repeat(64_000)
    );

    let _flood = begin_many(
        &stranger,
        150,
        "POST /console/preferences",
        &unfinished_form,
    )
    .await;

    until_displaced(&server.operator, 20).await;
    server.acme.publish("t").await;
}

#[tokio::test]
async fn strangers_who_read_no_response_are_closed_once_they_hold_too_much() {
    let server = TestServer::start("").await;
    let stranger = server.operator.anonymous();
    let more_requests = "\r\nGET /openapi.json HTTP/1.1\r\n".repeat(50) + "\r\n";

    let _flood = begin_many(&stranger, 120, "GET /openapi.json", &more_requests).await;

    until_displaced(&server.operator, 1).await;
    stranger.get("/openapi.json").await.expect_status(200);
}

#[tokio::test]
async fn requests_are_understood_wherever_their_bytes_are_split() {
    let server = TestServer::start("").await;
    let mut connection = BufReader::new(server.acme.begin_request("GET /healthz", "\r\n").await);
    assert_eq!(read_response(&mut connection).await, 200);

    for split in 0..HEALTH_REQUEST.len() {
        // The start of a request comes with the whole of the one before it.
        let (start, rest) = HEALTH_REQUEST.split_at(split);
        for part in [[HEALTH_REQUEST, start].concat(), rest.to_vec()] {
            connection.write_all(&part).await.unwrap();
            assert_eq!(read_response(&mut connection).await, 200);
        }
    }

    let many = HEALTH_REQUEST.repeat(1000);
    connection.write_all(&many).await.unwrap();
    for _ in 0..1000 {
        assert_eq!(read_response(&mut connection).await, 200);
    }
}

#[tokio::test]
async fn a_body_that_no_route_reads_is_never_taken_for_a_request() {
    let server = TestServer::start("").await;
    let request_in_body = str::from_utf8(HEALTH_REQUEST).unwrap();
    let length = format!("content-length: {}\r\n\r\n", request_in_body.len());
    let mut connection = BufReader::new(server.acme.begin_request("POST /nowhere", &length).await);
    assert_eq!(read_response(&mut connection).await, 404);

    connection.write_all(HEALTH_REQUEST).await.unwrap();

    let mut rest = String::new();
    connection.read_to_string(&mut rest).await.unwrap();
    assert_eq!(rest, "");
}

#[tokio::test]
async fn large_heads_of_requests_in_progress_count_against_their_organization() {
    let server = TestServer::start("").await;
    let other = server.operator.create_organization("other").await;
    let filler = "a".repeat(100_000);
    let flooder = server.acme.with_header("filler", &filler);
    let read_with_large_head = async || flooder.get("/api/webhooks").await;

    let flood = begin_many(&flooder, 50, "POST /api/events", UNFINISHED_BODY).await;

    let detail = until_rejected(429, read_with_large_head).await;
    assert!(detail.contains("large heads"), "{detail}");
    server.acme.publish("t").await;
    other.with_header("filler", &filler).publish("t").await;

    drop(flood);
    until_accepted(200, read_with_large_head).await;
}

#[tokio::test]
async fn a_stalled_body_gives_way_to_one_that_waits_and_holds_up_no_smaller_one() {
    let server = TestServer::start("").await;
    let api = &server.acme;
    let mut stalled = announce_body(api, 16 << 20).await;

    let event = json!({"type": "t", "data": ".".repeat(600_000)});
    api.publish_event(event.clone()).await;
    let batch = json!([event, event]);
    api.post("/api/events", batch).await.expect_status(202);

    let mut rest = String::new();
    stalled.read_to_string(&mut rest).await.unwrap();
    assert!(rest.contains("HTTP/1.1 408 "), "{rest}");
}

#[tokio::test]
async fn a_paused_body_does_not_give_way_to_another_organizations_own_queue() {
    let server = TestServer::start("").await;
    let other = server.operator.create_organization("other").await;
    let request = batch_of_size(2 << 20);
    let (_, body) = request.split_once("\r\n\r\n").unwrap();
    let mut paused = announce_body(&other, body.len()).await;
    let mut stalled = announce_body(&server.acme, 16 << 20).await;

    let length = format!("content-length: {}\r\n\r\n", body.len());
    let _queued = server.acme.begin_request("POST /api/events", &length).await;

    assert_eq!(read_status(&mut stalled).await, "408");
    paused.write_all(body.as_bytes()).await.unwrap();
    assert_eq!(read_status(&mut paused).await, "202");
}

#[tokio::test]
async fn large_bodies_that_trickle_give_way_once_they_hold_all_the_room() {
    let server = TestServer::start("").await;
    let mut trickling = Vec::new();
    for name in ["a", "b", "c"] {
        let api = server.operator.create_organization(name).await;
        trickling.push(announce_body(&api, 16 << 20).await);
    }
    let trickle = tokio::spawn(async move {
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        loop {
            pace.tick().await;
            for connection in &mut trickling {
                let _ = connection.write_all(&[b' '; 8 << 10]).await;
            }
        }
    });

    let event = json!({"type": "t", "data": ".".repeat(600_000)});
    let response = server.acme.post("/api/events", json!([event, event])).await;

    trickle.abort();
    response.expect_status(202);
}

#[tokio::test]
async fn a_connection_whose_small_body_was_not_read_is_idle_like_any_other() {
    let server = TestServer::start("").await;
    let stranger = server.operator.anonymous();
    // Were the connections to count as stalled, these heads would be over the budget.
    let rest = header_of_size(120_000) + &batch_of_size(100);

    let mut connections = Vec::new();
    for _ in 0..100 {
        let mut connection = BufReader::new(stranger.begin_request("POST /nowhere", &rest).await);
        assert_eq!(read_response(&mut connection).await, 404);
        connections.push(connection);
    }

    for mut connection in connections {
        connection.write_all(HEALTH_REQUEST).await.unwrap();
        assert_eq!(read_response(&mut connection).await, 200);
    }
}

#[tokio::test]
async fn a_body_of_unknown_length_is_taken_at_every_size() {
    let server = TestServer::start("").await;

    for bytes in [100, 20_000, 200_000, 2_000_000] {
        let padding = " ".repeat(bytes);
        let chunks: String = [r#"[{"type":"t"}"#, &padding, "]", ""]
            .map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()))
            .concat();
        let rest = format!("transfer-encoding: chunked\r\n\r\n{chunks}");
        let mut connection = server.acme.begin_request("POST /api/events", &rest).await;

        assert_eq!(read_status(&mut connection).await, "202");
    }
}

#[tokio::test]
async fn refusals_beyond_their_pace_arrive_whole_and_end_their_connections() {
    let server = TestServer::start("").await;
    let stranger = server.operator.anonymous();
    let more_requests = "\r\nGET /nowhere HTTP/1.1\r\n".repeat(200) + "connection: close\r\n\r\n";

    let flood = begin_many(&stranger, 100, "GET /nowhere", &more_requests).await;

    server.acme.publish("t").await;
    let mut answered = 0;
    for mut connection in flood {
        let mut responses = String::new();
        connection.read_to_string(&mut responses).await.unwrap();
        answered += responses.matches("HTTP/1.1 404 ").count();

        let (_, last) = responses.rsplit_once("HTTP/1.1 404 ").unwrap();
        assert!(last.contains("connection: close\r\n"), "{last}");
        assert!(last.ends_with('}'), "{last}");
    }
    assert!(answered < 100 * 200, "{answered}");
}
