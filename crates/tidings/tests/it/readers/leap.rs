//! Reading a stream whose sequence has leapt, as it does when a restored store is resumed.

use serde_json::{Value, json};

use crate::rig::{Events, Reply, Rig, eventually, sequences, text};

const SETTINGS: &str = "retention = '1h'\nevent_types.t.audit = true";
/// A modest leap, and one that nearly fills the 48 bits that ids have for a sequence.
const DISTANCES: [i64; 2] = [1 << 32, 1 << 47];

/// Makes every stream leap while the server is stopped.
async fn leap(rig: Rig, distance: i64) -> Rig {
    let place = rig.place.clone();
    let stopped = rig.pause().await;
    place.run(&format!(
        "INSERT INTO sequence_gaps (organization, after, through)
         SELECT organization, sequence, sequence + {distance} FROM streams;
         UPDATE streams SET sequence = sequence + {distance}"
    ));
    stopped.resume(SETTINGS).await
}

fn event() -> Value {
    json!({"type": "t", "subject": "s", "recipients": ["u"], "data": "some words"})
}

#[tokio::test]
async fn every_reader_and_id_works_on_both_sides_of_a_leap() {
    for distance in DISTANCES {
        let rig = Rig::start(SETTINGS).await;
        let other = rig.operator.organization("other").await;
        other.emit(event()).await;
        let receiver = rig.receiver("a", Reply::Status(204)).await;
        let before = rig.acme.emit(event()).await;
        rig.acme.delivery("a", "success", 1).await;

        let rig = leap(rig, distance).await;
        let inside = before + 1000;
        let mut stream = Events::open(&rig.acme, &format!("after={inside}&type=t")).await;
        let long_poll = format!("/api/events?after={before}&type=t&wait=30");
        let (polled, after) = tokio::join!(rig.acme.list(&long_poll), rig.acme.emit(event()));
        assert_eq!(after, before + distance + 1);
        assert_eq!(sequences(&polled), [after]);
        assert_eq!(stream.sequences(1).await, [after]);

        rig.until_read().await;
        for list in [
            "events?type=t",
            "feed?subject=s",
            "feed?since=2026-01-01T00:00:00Z&until=2027-01-01T00:00:00Z",
            "search?q=some-wor*",
            "inbox?userId=u&subject=s",
            "audit?action=t",
        ] {
            let found = rig.acme.whole(&format!("/api/{list}&limit=1")).await;
            assert_eq!(sequences(&found), [after, before], "{list}");
        }
        assert_eq!(
            sequences(
                &rig.acme
                    .whole("/api/events?after=0&subject=s&limit=1")
                    .await
            ),
            [before, after]
        );
        assert_eq!(rig.acme.list("/api/search?q=absent").await.len(), 0);
        assert_eq!(rig.acme.get("/api/audit/verify").await["valid"], true);
        let other = rig.operator.with("x-organization-id", "other");
        assert_eq!(sequences(&other.list("/api/search?q=words").await), [1]);

        let item = rig.acme.list("/api/inbox?userId=u").await.remove(0);
        let item_path = format!("/api/inbox/{}?userId=u", text(&item["id"]));
        assert_eq!(
            rig.acme
                .patch(&item_path, json!({"read": true}))
                .await
                .is(200)["sequence"],
            after
        );
        assert_eq!(rig.acme.get("/api/inbox?userId=u").await["unreadCount"], 1);

        rig.acme.count_reaches("a", "success", 2).await;
        let delivery = rig.acme.delivery("a", "success", 1).await;
        rig.acme.resend("a", &delivery).await.is(202);
        receiver.request(3).await;
    }
}

#[tokio::test]
async fn a_position_before_or_inside_a_gap_expires_only_when_a_later_event_is_removed() {
    let rig = Rig::start(SETTINGS).await;
    rig.acme.publish_many(2).await;
    let rig = leap(leap(rig, 1 << 32).await, 1 << 32).await;
    let until_empty = async || {
        let is_empty = || rig.published() == 0 && rig.rows("search_words") == 0;
        eventually("retention", async || {
            rig.advance(600);
            is_empty().then_some(())
        })
        .await;
    };
    until_empty().await;

    let complete = [2_i64, 3, 1 << 32, (1 << 32) + 2, 1 << 33];
    for after in complete {
        assert_eq!(
            rig.acme
                .list(&format!("/api/events?after={after}"))
                .await
                .len(),
            0
        );
    }
    rig.acme
        .get("/api/events?after=1")
        .await
        .is_problem(410, "cursor_expired");

    let later = rig.acme.emit(event()).await;
    for after in complete {
        assert_eq!(
            sequences(&rig.acme.list(&format!("/api/events?after={after}")).await),
            [later]
        );
        assert_eq!(
            Events::open(&rig.acme, &format!("after={after}"))
                .await
                .sequences(1)
                .await,
            [later]
        );
    }

    rig.until_read().await;
    until_empty().await;
    for after in complete {
        rig.acme
            .get(&format!("/api/events?after={after}"))
            .await
            .is_problem(410, "cursor_expired");
    }
}

#[tokio::test]
async fn a_readers_lag_counts_events_and_not_the_gap() {
    let rig = Rig::start(SETTINGS).await;
    rig.place.execute(
        "CREATE TRIGGER stuck BEFORE INSERT ON notifications BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE notifications ADD CONSTRAINT stuck CHECK (FALSE)",
    );
    rig.until_read().await;
    rig.acme.emit(event()).await;
    let rig = leap(rig, 1 << 32).await;
    rig.acme.emit(event()).await;
    assert_eq!(
        rig.operator
            .metric(r#"reader_lag_events{reader="inbox"}"#)
            .await,
        2.0
    );
}
