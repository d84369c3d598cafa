//! Server-sent events.

use serde_json::json;
use tokio::task::JoinSet;

use crate::rig::{Events, Installation, Rig, eventually, text};

#[tokio::test]
async fn a_stream_begins_at_its_position_and_goes_on_with_new_events() {
    let rig = Rig::start("").await;
    rig.acme.publish_many(1000).await;
    rig.acme.publish_many(500).await;
    let (mut whole, mut new) = (
        Events::open(&rig.acme, "after=0").await,
        Events::open(&rig.acme, "").await,
    );
    let mut resumed = Events::open(&rig.acme.with("last-event-id", "1498"), "after=0").await;
    let mut narrow = Events::open(&rig.acme, "after=0&type=rare.*").await;
    let mut viewer = Events::open(&rig.operator.user("v", "viewer").await, "").await;
    rig.operator
        .organization("other")
        .await
        .publish("rare.one")
        .await;
    rig.operator.key("acme", &["event:read"]).await;
    rig.acme.publish("rare.one").await;

    assert_eq!(whole.sequences(1502).await, Vec::from_iter(1..=1502));
    assert_eq!(new.sequences(2).await, [1501, 1502]);
    assert_eq!(resumed.sequences(4).await, [1499, 1500, 1501, 1502]);
    let listed = rig.acme.list("/api/events?limit=1").await.remove(0);
    assert_eq!(
        [narrow.next().await, viewer.next().await],
        [listed.clone(), listed]
    );
}

#[tokio::test]
async fn data_keeps_its_lines_and_cannot_forge_an_event() {
    let rig = Rig::start("").await;
    let mut events = Events::open(&rig.acme, "").await;
    let data = "{\n\n  \"a\": \"\\n\\nid: 9\\ndata: x\"\n}";
    rig.acme
        .publish_text(format!(
            "{{\"type\": \"t\", \"data\": {}}}",
            data.replace('\n', "\r\n")
        ))
        .await
        .is(202);
    assert!(events.text().await.unwrap().contains(data));
    assert_eq!(events.last_id, Some(1));
}

#[tokio::test]
async fn each_of_many_readers_gets_every_event_once_while_they_pour_in() {
    let (rig, mut readers) = (Rig::start("").await, JoinSet::new());
    for _ in 0..30 {
        let mut events = Events::open(&rig.acme, "").await;
        readers.spawn(async move { events.sequences(400).await });
    }
    for _ in 0..40 {
        rig.acme
            .post(
                "/api/events",
                json!(vec![json!({"type": "t", "data": "a".repeat(1000)}); 10]),
            )
            .await
            .is(202);
    }
    assert_eq!(readers.join_all().await, vec![Vec::from_iter(1..=400); 30]);
}

#[tokio::test]
async fn a_stream_ends_with_its_credential_its_organization_or_the_server() {
    let rig = Rig::start("").await;
    let key = rig
        .operator
        .post(
            "/api/organizations/acme/keys",
            json!({"scopes": ["event:read"]}),
        )
        .await
        .is(201);
    let revoked = Events::open(&rig.operator.bearer(text(&key["key"])), "").await;
    let expired = Events::open(&rig.operator.user("u", "viewer").await, "").await;
    let deleted = Events::open(&rig.operator.organization("other").await, "").await;
    let mut lasting = Events::open(&rig.acme, "type=t").await;

    rig.operator
        .delete(&format!(
            "/api/organizations/acme/keys/{}",
            text(&key["id"])
        ))
        .await
        .is(204);
    rig.operator
        .delete("/api/organizations/other")
        .await
        .is(204);
    rig.advance(3600);
    rig.acme.publish("t").await;
    for mut events in [revoked, expired, deleted] {
        assert_eq!(events.text().await, None);
    }
    lasting.next().await;
    rig.stop().await;
    assert_eq!((lasting.text().await, lasting.last_id), (None, Some(3)));
}

#[tokio::test]
async fn a_reader_that_stops_reading_is_dropped_and_holds_nobody_up() {
    let rig = Rig::start("").await;
    let (mut stalled, mut other) = (
        Events::open(&rig.acme, "").await,
        Events::open(&rig.acme, "type=last").await,
    );
    for _ in 0..3 {
        rig.acme
            .post(
                "/api/events",
                json!(vec![json!({"type": "t", "data": "a".repeat(100_000)}); 100]),
            )
            .await
            .is(202);
    }
    rig.acme.publish("last").await;
    other.next().await;
    rig.until_read().await;
    rig.advance(30);
    rig.settle().await;

    let mut count = 0;
    while stalled.text().await.is_some() {
        count += 1;
    }
    assert!(count < 200, "{count}");
    let mut again = Events::open(&rig.acme, &format!("after={}", stalled.last_id.unwrap())).await;
    assert_eq!(again.sequences(1).await, [count + 1]);
}

#[tokio::test]
async fn open_streams_make_no_query_while_nothing_happens_and_one_between_them_for_an_event() {
    let installation = Installation::new();
    let server = installation
        .spawn(
            installation
                .serve(&["--dev"])
                .env("TIDINGS_LOG", "tidings_store=trace"),
        )
        .await;
    let mut streams = Vec::new();
    for _ in 0..50 {
        streams.push(Events::open(&server.demo(), "").await);
    }
    let count = |part| {
        server
            .output()
            .lines()
            .filter(|line| line.contains(part))
            .count()
    };
    let (reads, checks, sweeps) = (
        "ORDER BY sequence LIMIT 1), sequence",
        "version FROM streams",
        "FROM erasures",
    );
    let before = [reads, checks, sweeps].map(count);
    // The sweep comes once a second.
    eventually("a while", async || {
        (count(sweeps) > before[2] + 3).then_some(())
    })
    .await;
    assert!(
        count(reads) == before[0] && count(checks) == before[1],
        "{}",
        server.output()
    );

    server.demo().publish("t").await;
    for events in &mut streams {
        events.next().await;
    }
    assert_eq!(count(reads), before[0] + 1);
}

#[tokio::test]
async fn a_client_with_no_position_is_given_one_in_a_message_that_has_data() {
    let rig = Rig::start("").await;
    rig.acme.publish("t").await;
    let greeting = rig
        .acme
        .open("/api/events/stream")
        .await
        .chunk()
        .await
        .unwrap()
        .unwrap();
    let expected = "retry: 1000\nevent: position\ndata: {\"type\":\"stream position\",\"lastSequence\":1}\nid: 1\n\n";
    assert_eq!(greeting, expected);
    // A blank line would be an empty message to some clients.
    assert_eq!(
        rig.acme
            .open("/api/events/stream?after=1")
            .await
            .chunk()
            .await
            .unwrap()
            .unwrap(),
        "retry: 1000\n"
    );
}

#[tokio::test]
async fn a_stream_is_cut_when_the_server_stops_so_that_every_client_comes_back() {
    let rig = Rig::start("").await;
    let stream = rig.acme.open("/api/events/stream").await;
    rig.stop().await;
    assert!(stream.bytes().await.is_err());
}

#[tokio::test]
async fn a_resuming_client_is_told_to_retry_where_another_caller_is_refused_for_now() {
    let installation = Installation::new();
    let server = installation.start_after("ulimit -n 256", &["--dev"]).await;
    let client = server.demo().with("accept", "text/event-stream");
    let mut streams = Vec::new();
    let refusal = loop {
        let response = client.open("/api/events/stream").await;
        if response.status() != 200 {
            break response;
        }
        streams.push(response);
    };
    assert_eq!(refusal.status(), 429);

    let mut resumed = client
        .with("last-event-id", "0")
        .open("/api/events/stream")
        .await;
    assert_eq!(resumed.status(), 200);
    assert_eq!(resumed.headers()["content-type"], "text/event-stream");
    assert!(
        resumed
            .chunk()
            .await
            .unwrap()
            .unwrap()
            .starts_with(b"retry: ")
    );
    assert!(resumed.chunk().await.is_err());
    assert_eq!(
        client
            .bearer("unknown")
            .with("last-event-id", "0")
            .open("/api/events/stream")
            .await
            .status(),
        401
    );
}
