use serde_json::json;

use crate::rig::{Reply, Rig, eventually};

const DAY: u64 = 86_400;
const PUBLISHED: &str = "events WHERE event_type = 't'";

/// The sweep looks at retention once a minute.
async fn until_rows(rig: &Rig, table: &str, count: u32) {
    eventually(&format!("{count} rows in {table}"), async || {
        rig.advance(60);
        (rig.rows(table) == count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn after_thirty_days_an_event_goes_with_its_deliveries_and_attempts() {
    let rig = Rig::start("retry_delays = []").await;
    let (_good, _bad) = (
        rig.receiver("good", Reply::Status(204)).await,
        rig.receiver("bad", Reply::Status(500)).await,
    );
    let publish = async |id| {
        let answer = rig
            .acme
            .post("/api/events", json!({"type": "t", "id": id}))
            .await;
        rig.acme.delivery("good", "success", 1).await;
        rig.acme.delivery("bad", "exhausted", 1).await;
        answer
    };
    publish("old").await.is(202);
    rig.advance(30 * DAY - 1);
    publish("new").await.is(202);
    publish("old").await.is(200);
    assert_eq!(rig.acme.deliveries("good", "").await.len(), 2);

    until_rows(&rig, PUBLISHED, 1).await;
    for endpoint in ["good", "bad"] {
        let kept = rig.acme.deliveries(endpoint, "").await;
        assert_eq!((kept.len(), &kept[0]["eventId"]), (1, &json!("new")));
    }
    assert_eq!(rig.rows("attempts"), 1);

    rig.advance(30 * DAY);
    until_rows(&rig, "events", 0).await;
    assert_eq!(rig.rows("ended") + rig.rows("attempts"), 0);
    assert_eq!(publish("old").await.is(202)["sequence"], 7);
}

#[tokio::test]
async fn a_delivery_still_waiting_expires_and_its_record_stays_as_long_again() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme
        .post("/api/events", json!({"type": "t", "id": "e"}))
        .await
        .is(202);
    rig.acme.delivery("a", "failed", 1).await;
    rig.operator
        .put("/api/organizations/acme", json!({"suspended": true}))
        .await
        .is(200);

    rig.until_read().await;
    rig.advance(30 * DAY);
    let expired = rig.acme.delivery("a", "exhausted", 1).await;
    assert_eq!(
        (
            &expired["errorCode"],
            &expired["payload"],
            &expired["eventId"]
        ),
        (&json!("expired"), &json!(null), &json!("e"))
    );
    assert_eq!(expired["attempts"][0]["responseCode"], 500);
    until_rows(&rig, PUBLISHED, 0).await;

    rig.operator
        .put("/api/organizations/acme", json!({"suspended": false}))
        .await
        .is(200);
    rig.advance(29 * DAY);
    rig.settle().await;
    assert_eq!(
        (
            rig.acme.delivery("a", "exhausted", 1).await,
            receiver.count()
        ),
        (expired, 1)
    );
    rig.advance(DAY);
    rig.acme.count_reaches("a", "exhausted", 0).await;
    assert_eq!(rig.rows("attempts"), 0);
}

#[tokio::test]
async fn a_retry_that_falls_after_the_retention_is_not_sent() {
    let rig = Rig::start("retention = '20s'").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "failed", 1).await;
    rig.advance(33);
    assert_eq!(
        rig.acme.delivery("a", "exhausted", 1).await["errorCode"],
        "expired"
    );
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn the_file_stops_growing() {
    let rig = Rig::start("retention = '1h'").await;
    let _receiver = rig.receiver("a", Reply::Body(200, "a".repeat(500))).await;
    let (mut pages, is_postgres) = (Vec::new(), rig.place.postgres.is_some());
    let tables = "SELECT pg_relation_size('events') + pg_relation_size('attempts') + pg_relation_size('ended')";
    for _ in 0..4 {
        rig.acme
            .post(
                "/api/events",
                json!(vec![json!({"type": "t", "data": "a".repeat(2000)}); 200]),
            )
            .await
            .is(202);
        rig.acme.count_reaches("a", "success", 200).await;
        pages.push(rig.place.number(if is_postgres {
            tables
        } else {
            "PRAGMA page_count"
        }));
        rig.advance(3600);
        until_rows(&rig, "events", 0).await;
        // As autovacuum would. It frees nothing that an open snapshot may still see.
        eventually("a vacuum", async || {
            rig.place.execute("", "VACUUM");
            (!is_postgres || rig.place.number(tables) == 0).then_some(())
        })
        .await;
    }
    assert!(pages[3] < pages[0] * 11 / 10, "{pages:?}");
}

#[tokio::test]
async fn deleting_an_organization_erases_all_that_it_owns() {
    let rig = Rig::start("").await;
    let (_good, bad) = (
        rig.receiver("good", Reply::Status(204)).await,
        rig.receiver("bad", Reply::Status(500)).await,
    );
    let key = rig.operator.key("acme", &["event:publish"]).await;
    rig.acme.put("/api/resources/r", json!({})).await.is(201);
    rig.acme.delivery("good", "success", 1).await;
    rig.acme.delivery("bad", "failed", 1).await;
    key.post("/api/events", json!({})).await.is(422);

    rig.operator.delete("/api/organizations/acme").await.is(204);
    key.post("/api/events", json!({"type": "t"}))
        .await
        .is_problem(401, "unauthorized");
    rig.acme
        .get("/api/webhooks")
        .await
        .is_problem(404, "not_found");
    let again = rig.operator.organization("acme").await;
    assert!(
        again.list("/api/webhooks").await.is_empty()
            && again.list("/api/resources").await.is_empty()
    );

    for table in [
        "erasures",
        "events WHERE organization > 0",
        "resources",
        "endpoints",
        "credentials",
        "waiting",
        "ended",
        "attempts",
    ] {
        until_rows(&rig, table, 0).await;
    }
    assert_eq!(
        (bad.count(), &again.publish("t").await["sequence"]),
        (1, &json!(1))
    );
}
