//! Reading a stream whose sequence has jumped ahead, as it does when a restored store is resumed.
//! The sequences that were skipped are a *gap*.

use serde_json::{Value, json};

use crate::harness::{EventStream, Reply, TestServer, as_str, eventually, sequences};

const SETTINGS: &str = "retention = '1h'\nevent_types.t.audit = true";
const MODEST_GAP: i64 = 1 << 32;
/// A gap that nearly fills the 48 bits that ids have for a sequence.
const HUGE_GAP: i64 = 1 << 47;

/// Stops the server, skips `length` sequences in every stream, and starts the server again.
async fn restart_with_gap(server: TestServer, length: i64) -> TestServer {
    let store = server.store.clone();
    let stopped = server.pause().await;
    store.execute_sql(&format!(
        "INSERT INTO sequence_gaps (organization, after, through)
         SELECT organization, sequence, sequence + {length} FROM streams;
         UPDATE streams SET sequence = sequence + {length}"
    ));
    stopped.resume(SETTINGS).await
}

/// Returns an event that every reader takes.
fn event() -> Value {
    json!({"type": "t", "subject": "s", "recipients": ["u"], "data": "some words"})
}

#[tokio::test]
async fn every_reader_and_id_works_on_both_sides_of_a_gap() {
    for gap in [MODEST_GAP, HUGE_GAP] {
        let server = TestServer::start(SETTINGS).await;
        let other = server.operator.create_organization("other").await;
        other.publish_event(event()).await;
        let receiver = server.add_receiver("a", Reply::Status(204)).await;
        let before = server.acme.publish_event(event()).await;
        server.acme.wait_for_delivery("a", "success", 1).await;

        let server = restart_with_gap(server, gap).await;
        let acme = &server.acme;

        // A follower gets the next event, whether its position is before the gap or inside it.
        let inside = before + 1000;
        let mut stream = EventStream::open(acme, &format!("after={inside}&type=t")).await;
        let long_poll = format!("/api/events?after={before}&type=t&wait=30");
        let (polled, after) = tokio::join!(acme.list(&long_poll), acme.publish_event(event()));
        assert_eq!(after, before + gap + 1);
        assert_eq!(sequences(&polled), [after]);
        assert_eq!(stream.next_sequences(1).await, [after]);

        // Every list pages across the gap.
        server.wait_for_readers().await;
        for list in [
            "events?type=t",
            "feed?subject=s",
            "feed?since=2026-01-01T00:00:00Z&until=2027-01-01T00:00:00Z",
            "search?q=some-wor*",
            "inbox?userId=u&subject=s",
            "audit?action=t",
        ] {
            let found = acme.list_all(&format!("/api/{list}&limit=1")).await;
            assert_eq!(sequences(&found), [after, before], "{list}");
        }
        let oldest_first = acme.list_all("/api/events?after=0&subject=s&limit=1").await;
        assert_eq!(sequences(&oldest_first), [before, after]);
        assert_eq!(acme.list("/api/search?q=absent").await.len(), 0);
        assert_eq!(acme.get("/api/audit/verify").await["valid"], true);
        let other = server.operator.with_header("x-organization-id", "other");
        assert_eq!(sequences(&other.list("/api/search?q=words").await), [1]);

        // The ids of an inbox item and of a delivery, which contain the sequence, still work.
        let item = acme.list("/api/inbox?userId=u").await.remove(0);
        let item_path = format!("/api/inbox/{}?userId=u", as_str(&item["id"]));
        let marked = acme
            .patch(&item_path, json!({"read": true}))
            .await
            .expect_status(200);
        assert_eq!(marked["sequence"], after);
        assert_eq!(acme.get("/api/inbox?userId=u").await["unreadCount"], 1);

        acme.wait_for_deliveries("a", "success", 2).await;
        let delivery = acme.wait_for_delivery("a", "success", 1).await;
        acme.resend("a", &delivery).await.expect_status(202);
        receiver.nth_request(3).await;
    }
}

async fn advance_until_every_event_is_removed(server: &TestServer) {
    eventually("retention", async || {
        server.advance_secs(600);
        let is_empty = server.count_published() == 0 && server.count_rows("search_pages") == 0;
        is_empty.then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_position_before_or_inside_a_gap_expires_only_when_a_later_event_is_removed() {
    let server = TestServer::start(SETTINGS).await;
    server.acme.publish_many(2).await;
    let server = restart_with_gap(server, MODEST_GAP).await;
    let server = restart_with_gap(server, MODEST_GAP).await;
    let acme = &server.acme;
    // A follower at any of these positions has seen both events.
    let positions = [2, 3, MODEST_GAP, MODEST_GAP + 2, 2 * MODEST_GAP];

    advance_until_every_event_is_removed(&server).await;

    for after in positions {
        let events = acme.list(&format!("/api/events?after={after}")).await;
        assert_eq!(events.len(), 0);
    }
    let response = acme.get("/api/events?after=1").await;
    response.expect_problem(410, "cursor_expired");

    let later = acme.publish_event(event()).await;

    for after in positions {
        let events = acme.list(&format!("/api/events?after={after}")).await;
        assert_eq!(sequences(&events), [later]);
        let mut stream = EventStream::open(acme, &format!("after={after}")).await;
        assert_eq!(stream.next_sequences(1).await, [later]);
    }

    server.wait_for_readers().await;
    advance_until_every_event_is_removed(&server).await;

    for after in positions {
        let response = acme.get(&format!("/api/events?after={after}")).await;
        response.expect_problem(410, "cursor_expired");
    }
}

#[tokio::test]
async fn a_readers_lag_counts_events_and_not_the_gap() {
    let server = TestServer::start(SETTINGS).await;
    server.store.execute_by_dialect(
        "CREATE TRIGGER stuck BEFORE INSERT ON notifications BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE notifications ADD CONSTRAINT stuck CHECK (FALSE)",
    );
    server.wait_for_readers().await;

    server.acme.publish_event(event()).await;
    let server = restart_with_gap(server, MODEST_GAP).await;
    server.acme.publish_event(event()).await;

    let lag = r#"reader_lag_events{reader="inbox"}"#;
    assert_eq!(server.operator.metric(lag).await, 2.0);
}
