//! More callers than there is room for. The benchmark's `overload` has the rates and the memory.

use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::rig::{Answer, Api, Events, Installation, Process, eventually, text};

/// There is then room for 102 connections, 25 of an organization's publish requests, and 12 of its
/// others.
const FEW_DESCRIPTORS: &str = "ulimit -n 256";
const HALF_A_BODY: &str = "content-length: 100\r\n\r\n{";

async fn start(installation: &Installation) -> (Process, [Api; 3]) {
    let server = installation.start_after(FEW_DESCRIPTORS, &[]).await;
    let each = |id| server.operator.organization(id);
    let organizations = [each("a").await, each("b").await, each("c").await];
    (server, organizations)
}

async fn begin_many(api: &Api, count: usize, request_line: &str, rest: &str) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    while streams.len() < count {
        streams.push(api.begin(request_line, rest).await);
    }
    streams
}

async fn until_refused(status: u16, mut ask: impl AsyncFnMut() -> Answer) -> String {
    let refused = eventually("a refusal", async || {
        Some(ask().await).filter(|answer| answer.status == status)
    })
    .await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.is_problem(
        status,
        if status == 429 {
            "too_many_requests"
        } else {
            "unavailable"
        },
    )
}

/// Adds unfinished requests until another is refused. A fixed number would race with the asking for
/// the last places.
async fn fill(
    api: &Api,
    path: &str,
    status: u16,
    mut ask: impl AsyncFnMut() -> Answer,
) -> Vec<TcpStream> {
    let mut held = Vec::new();
    let detail = until_refused(status, async || {
        held.push(api.begin(&format!("POST {path}"), HALF_A_BODY).await);
        ask().await
    })
    .await;
    assert!(
        detail.contains("requests in progress") && held.len() > 5,
        "{detail} after {}",
        held.len()
    );
    held
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[tokio::test]
async fn idle_and_slow_connections_make_room_and_streams_do_not() {
    let installation = Installation::new();
    let (server, [flooder, other, _]) = start(&installation).await;
    let mut stream = Events::open(&other, "type=t").await;
    for (request_line, rest) in [
        ("GET /healthz", "\r\n"),
        ("GET /healthz", "x-unfinished"),
        (
            "POST /console/preferences",
            &*format!("sec-fetch-site: same-origin\r\n{HALF_A_BODY}"),
        ),
        ("POST /api/events", HALF_A_BODY),
    ] {
        let _held = begin_many(&flooder, 150, request_line, rest).await;
        let mut publisher = other
            .begin(
                "POST /api/events",
                "content-length: 12\r\n\r\n{\"type\":\"t\"}",
            )
            .await;
        assert_eq!(status_of(&mut publisher).await, "202");
        assert_eq!(stream.next().await["type"], "t");
    }
    let displaced = Api::operator(server.operator.base["http://".len()..].parse().unwrap())
        .metric("http_connections_displaced_total")
        .await;
    assert!(displaced >= 48.0, "{displaced}");
}

#[tokio::test]
async fn past_its_share_an_organization_gets_429_and_past_the_whole_all_get_503() {
    let installation = Installation::new();
    let (server, [first, second, third]) = start(&installation).await;
    let publish = async |api: &Api| api.post("/api/events", json!({"type": "t"})).await;

    let viewer = json!({"userId": "u", "role": "viewer"});
    let session = server
        .operator
        .post("/api/organizations/a/sessions", viewer)
        .await
        .is(201);
    let user = first.bearer(text(&session["token"]));
    let entered = user
        .post(&text(&session["consoleUrl"])[user.base.len()..], json!({}))
        .await;
    let cookie = entered.headers["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let browser = user
        .with("cookie", cookie)
        .with("sec-fetch-site", "same-origin");
    for path in ["/api/inbox/read-all", "/console/preferences"] {
        let held = fill(&browser, path, 429, async || user.get("/api/feed").await).await;
        first.publish("t").await;
        first.get("/api/feed").await.is(200);
        drop(held);
        eventually("room", async || {
            (user.get("/api/feed").await.status == 200).then_some(())
        })
        .await;
    }

    let mut held = fill(&first, "/api/events", 429, async || publish(&first).await).await;
    second.publish("t").await;
    held.extend(begin_many(&second, 15, "POST /api/events", HALF_A_BODY).await);
    held.extend(fill(&third, "/api/events", 503, async || publish(&third).await).await);

    drop(held);
    eventually("room", async || {
        (publish(&first).await.status == 202).then_some(())
    })
    .await;
}

#[tokio::test]
async fn large_answers_that_nobody_reads_count_against_their_organization() {
    let installation = Installation::new();
    let (_server, [idler, other, _]) = start(&installation).await;
    let large = json!({"type": "t", "data": ".".repeat(1_000_000)});
    idler
        .post("/api/events", json!(vec![&large; 8]))
        .await
        .is(202);
    other.emit(large).await;

    let mut held = begin_many(&idler, 4, "GET /api/events", "\r\n").await;
    for stream in &mut held {
        assert_eq!(status_of(stream).await, "200");
    }
    assert!(
        until_refused(429, async || idler.get("/api/events").await)
            .await
            .contains("large answers")
    );
    idler.get("/api/webhooks").await.is(200);
    other.get("/api/events").await.is(200);

    drop(held);
    eventually("room", async || {
        (idler.get("/api/events").await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_caller_who_is_refused_while_sending_learns_why() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let body = format!(
        "content-length: {}\r\n\r\n{}",
        16 << 20,
        " ".repeat(16 << 20)
    );
    assert_eq!(
        status_of(
            &mut server
                .operator
                .bearer("wrong")
                .begin("POST /api/events", &body)
                .await
        )
        .await,
        "401"
    );
}
