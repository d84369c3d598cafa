//! What the server does when it has more callers than it has room for. The benchmark's `overload`
//! measures the rates and the memory.

mod connections;
mod hanging;

use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::harness::{
    ApiClient, ApiResponse, EventStream, Installation, ServerProcess, as_str, eventually,
};

/// With this limit, the server has room for 102 connections, for 25 publish requests of one
/// organization, and for 12 of its other requests.
const FEW_DESCRIPTORS: &str = "ulimit -n 256";

/// Ends a request's headers and begins its body, so that the request stays in progress.
const UNFINISHED_BODY: &str = "content-length: 100\r\n\r\n{";

/// Starts a server with few file descriptors, and returns it with a client for each of the
/// organizations `a`, `b` and `c`.
async fn start_small_server(installation: &Installation) -> (ServerProcess, [ApiClient; 3]) {
    let server = installation.start_after_script(FEW_DESCRIPTORS, &[]).await;
    let organizations = [
        server.operator.create_organization("a").await,
        server.operator.create_organization("b").await,
        server.operator.create_organization("c").await,
    ];
    (server, organizations)
}

/// Sends the same start of a request on each of `count` new connections, and returns them open.
async fn begin_many(
    api: &ApiClient,
    count: usize,
    request_line: &str,
    rest: &str,
) -> Vec<TcpStream> {
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(api.begin_request(request_line, rest).await);
    }
    connections
}

/// Repeats `probe` until it is rejected with `status`, which is 429 or 503. Checks the rejection,
/// and returns its detail.
async fn until_rejected(status: u16, mut probe: impl AsyncFnMut() -> ApiResponse) -> String {
    let rejection = eventually("a rejection", async || {
        let answer = probe().await;
        (answer.status == status).then_some(answer)
    })
    .await;

    assert_eq!(rejection.headers["retry-after"], "1");
    let code = match status {
        429 => "too_many_requests",
        _ => "unavailable",
    };
    rejection.expect_problem(status, code)
}

/// Repeats `probe` until the server has room again, and answers it with `status`.
async fn until_accepted(status: u16, mut probe: impl AsyncFnMut() -> ApiResponse) {
    eventually("room", async || {
        (probe().await.status == status).then_some(())
    })
    .await;
}

/// Adds unfinished requests to `path` until `probe` is rejected with `status`, and returns their
/// connections. A fixed number of them would race with the probe for the last slots.
async fn fill_until_rejected(
    api: &ApiClient,
    path: &str,
    status: u16,
    mut probe: impl AsyncFnMut() -> ApiResponse,
) -> Vec<TcpStream> {
    let mut unfinished = Vec::new();
    let detail = until_rejected(status, async || {
        unfinished.push(
            api.begin_request(&format!("POST {path}"), UNFINISHED_BODY)
                .await,
        );
        probe().await
    })
    .await;

    let count = unfinished.len();
    assert!(detail.contains("requests in progress"), "{detail}");
    assert!(count > 5, "{detail} after {count}");
    unfinished
}

/// Reads an answer only as far as its status code.
async fn read_status(connection: &mut TcpStream) -> String {
    let mut start = [0; "HTTP/1.1 200".len()];
    connection.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).into()
}

/// Signs a viewer of the organization `a` in. Returns a client of the API, and a client that also
/// has the console's cookie, as a browser would.
async fn sign_in_viewer(server: &ServerProcess) -> (ApiClient, ApiClient) {
    let viewer = json!({"userId": "u", "role": "viewer"});
    let session = server
        .operator
        .post("/api/organizations/a/sessions", viewer)
        .await
        .expect_status(201);
    let user = server.operator.with_bearer(as_str(&session["token"]));

    let console_path = &as_str(&session["consoleUrl"])[user.base_url.len()..];
    let entered = user.post(console_path, json!({})).await;
    let set_cookie = entered.headers["set-cookie"].to_str().unwrap();
    let cookie = set_cookie.split(';').next().unwrap();
    let browser = user
        .with_header("cookie", cookie)
        .with_header("sec-fetch-site", "same-origin");
    (user, browser)
}

#[tokio::test]
async fn idle_and_slow_connections_are_closed_to_make_room_and_streams_are_not() {
    let installation = Installation::new();
    let (server, [flooder, other, _]) = start_small_server(&installation).await;
    let mut stream = EventStream::open(&other, "type=t").await;
    let unfinished_form = format!("sec-fetch-site: same-origin\r\n{UNFINISHED_BODY}");
    let whole_event = "content-length: 12\r\n\r\n{\"type\":\"t\"}";

    for (request_line, rest) in [
        ("GET /healthz", "\r\n"),
        ("GET /healthz", "x-unfinished"),
        ("POST /console/preferences", unfinished_form.as_str()),
        ("POST /api/events", UNFINISHED_BODY),
    ] {
        let _flood = begin_many(&flooder, 150, request_line, rest).await;

        let mut publisher = other.begin_request("POST /api/events", whole_event).await;

        assert_eq!(read_status(&mut publisher).await, "202");
        assert_eq!(stream.next().await["type"], "t");
    }

    // The flood may have closed the old client's pooled connections, so a new client scrapes.
    let address = server.operator.base_url.trim_start_matches("http://");
    let operator = ApiClient::operator(address.parse().unwrap());
    let displaced = operator.metric("http_connections_displaced_total").await;
    assert!(displaced >= 48.0, "{displaced}");
}

#[tokio::test]
async fn past_its_share_an_organization_gets_429_and_past_the_whole_only_the_reserve_is_left() {
    let installation = Installation::new();
    let (server, [first, second, third]) = start_small_server(&installation).await;
    let (user, browser) = sign_in_viewer(&server).await;
    let read_feed = async || user.get("/api/feed").await;
    let publish = async |api: &ApiClient| api.post("/api/events", json!({"type": "t"})).await;

    // A user who has too many requests in progress does not hold up the organization's keys.
    for path in ["/api/inbox/read-all", "/console/preferences"] {
        let unfinished = fill_until_rejected(&browser, path, 429, &read_feed).await;
        first.publish("t").await;
        first.get("/api/feed").await.expect_status(200);

        drop(unfinished);
        until_accepted(200, &read_feed).await;
    }

    // An organization that has used its share does not hold up another.
    let publish_as_first = async || publish(&first).await;
    let of_first = fill_until_rejected(&first, "/api/events", 429, &publish_as_first).await;
    second.publish("t").await;

    // Together, three organizations use all the room that the server has.
    let of_second = begin_many(&second, 15, "POST /api/events", UNFINISHED_BODY).await;
    let publish_as_third = async || publish(&third).await;
    let of_third = fill_until_rejected(&third, "/api/events", 503, publish_as_third).await;

    // An organization that has nothing in progress still gets in, by the reserve.
    let fourth = server.operator.create_organization("d").await;
    fourth.publish("t").await;

    drop([of_first, of_second, of_third]);
    until_accepted(202, publish_as_first).await;
}

#[tokio::test]
async fn large_answers_that_nobody_reads_count_against_their_organization() {
    let installation = Installation::new();
    let (_server, [idler, other, _]) = start_small_server(&installation).await;
    let large_event = json!({"type": "t", "data": ".".repeat(1_000_000)});
    let batch = json!(vec![&large_event; 8]);
    idler.post("/api/events", batch).await.expect_status(202);
    other.publish_event(large_event).await;

    let mut unread = begin_many(&idler, 2, "GET /api/events", "\r\n").await;
    for connection in &mut unread {
        assert_eq!(read_status(connection).await, "200");
    }

    let detail = until_rejected(429, async || idler.get("/api/events").await).await;
    assert!(detail.contains("large answers"));
    // Small answers and other organizations are not affected.
    idler.get("/api/webhooks").await.expect_status(200);
    other.get("/api/events").await.expect_status(200);

    drop(unread);
    until_accepted(200, async || idler.get("/api/events").await).await;
}

#[tokio::test]
async fn a_caller_who_is_rejected_while_sending_learns_why() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let unauthorized = server.operator.with_bearer("wrong");
    let body = " ".repeat(16 << 20);
    let rest = format!("content-length: {}\r\n\r\n{body}", body.len());

    let mut connection = unauthorized.begin_request("POST /api/events", &rest).await;

    assert_eq!(read_status(&mut connection).await, "401");
}
