//! The spellings of a time that the API reads.

use serde_json::json;

use crate::{cloud_events::binary_mode, harness::TestServer};

#[tokio::test]
async fn a_time_with_a_space_or_a_bare_offset_is_read_in_every_mode_and_shown_as_rfc_3339() {
    let server = TestServer::start("").await;
    let time = "2026-07-18 12:00:00+0200";
    let cloud_event =
        json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "time": time});

    let batch = json!([{"type": "t", "time": time}, cloud_event]);
    let answer = server.acme.post("/api/events", batch).await;
    answer.expect_status(202);
    let publisher = binary_mode(&server.acme, "2", "text/plain").with_header("ce-time", time);
    publisher.publish_raw("text").await.expect_status(202);

    let events = server.acme.list("/api/events?limit=3").await;
    let times: Vec<_> = events.iter().map(|event| &event["time"]).collect();
    assert_eq!(times, ["2026-07-18T12:00:00+02:00"; 3]);
}

#[tokio::test]
async fn in_a_query_a_space_may_stand_after_the_date_and_for_a_plus_sign() {
    let server = TestServer::start("").await;

    for (since, status) in [
        ("2026-07-18+10:00:00Z", 200),
        ("2026-07-18T10:00:00+02:00", 200),
        ("2026-07-18%2010:00:00+0200", 200),
        ("2026-07-18+10:00:00", 422),
        ("2026-07-18+10:00", 422),
    ] {
        let answer = server.acme.get(&format!("/api/events?since={since}")).await;
        assert_eq!(answer.status, status, "{since}");
    }
}
