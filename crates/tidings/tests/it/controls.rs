//! Pausing, order, rates and filters.

use serde_json::json;

use crate::rig::{Receiver, Reply, Rig, eventually};

#[tokio::test]
async fn a_paused_endpoint_holds_its_deliveries_across_a_restart_and_spends_no_attempt() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    assert_eq!(
        rig.acme.edit("a", json!({"paused": true})).await["paused"],
        true
    );
    let accepted_at = rig.now().to_string();
    rig.acme.publish_many(3).await;
    rig.advance(60);
    let rig = rig.restart("").await;
    rig.settle().await;
    let health = &rig.acme.endpoint("a").await["health"];
    assert_eq!(
        (
            receiver.count(),
            &health["waiting"],
            &health["oldestWaitingAt"]
        ),
        (0, &json!(3), &json!(accepted_at))
    );

    rig.acme.edit("a", json!({"paused": false})).await;
    assert!(
        rig.acme
            .count_reaches("a", "success", 3)
            .await
            .iter()
            .all(|delivery| delivery["attemptCount"] == 1)
    );
}

#[tokio::test]
async fn an_ordered_endpoint_waits_for_each_to_succeed_or_be_exhausted() {
    let (rig, receiver) = (
        Rig::start("retry_delays = ['10s']").await,
        Receiver::start(Reply::Status(500)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    rig.acme.publish_many(3).await;
    rig.acme.count_reaches("a", "failed", 1).await;
    let rig = rig.restart("retry_delays = ['10s']").await;
    rig.acme.publish_many(150).await;
    rig.settle().await;
    assert_eq!(receiver.sequences(), [2]);

    rig.advance(12);
    rig.acme.count_reaches("a", "exhausted", 1).await;
    rig.acme.count_reaches("a", "failed", 1).await;
    receiver.reply(Reply::Status(204));
    rig.advance(12);
    rig.acme.count_reaches("a", "success", 152).await;
    assert_eq!(
        receiver.sequences(),
        Vec::from_iter([2, 2, 3].into_iter().chain(3..=154))
    );
}

#[tokio::test]
async fn turning_order_off_frees_those_behind_a_retry() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(500)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    rig.acme.publish_many(3).await;
    rig.acme.count_reaches("a", "failed", 1).await;
    receiver.reply(Reply::Status(204));
    rig.acme.edit("a", json!({"ordered": false})).await;
    rig.acme.count_reaches("a", "success", 2).await;
}

/// Each half second of the clock must let exactly one more through.
async fn assert_two_a_second(rig: &Rig, receiver: &Receiver, count: usize) {
    for sent in 1..=count {
        receiver.wait_for(sent).await;
        rig.settle().await;
        assert_eq!(receiver.count(), sent);
        rig.move_to(rig.now() + std::time::Duration::from_millis(500));
    }
}

#[tokio::test]
async fn an_endpoints_rate_spaces_its_attempts_even_when_its_lane_empties() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"rateLimitPerSecond": 2}))
        .await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "success", 1).await;
    rig.acme.publish_many(20).await;
    assert_two_a_second(&rig, &receiver, 4).await;
    rig.acme
        .edit("a", json!({"rateLimitPerSecond": null}))
        .await;
    rig.acme.count_reaches("a", "success", 21).await;
}

#[tokio::test]
async fn a_plans_rate_counts_over_all_endpoints_and_drops_nothing() {
    let (rig, receiver) = (
        Rig::start("[plans.slow]\ndeliveries_per_minute = 120").await,
        Receiver::start(Reply::Status(204)).await,
    );
    assert_eq!(
        rig.operator.get("/api/plans/slow").await["deliveriesPerMinute"],
        120
    );
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .is(200);
    for id in ["a", "b"] {
        rig.acme.subscribe(id, &receiver.url("/"), json!({})).await;
    }
    rig.acme.publish_many(10).await;
    assert_two_a_second(&rig, &receiver, 4).await;
    rig.operator
        .put("/api/plans/slow", json!({"deliveriesPerMinute": 0}))
        .await
        .is_invalid("deliveriesPerMinute");
    rig.operator
        .put("/api/plans/slow", json!({"deliveriesPerMinute": null}))
        .await
        .is(200);
    eventually("the rest", async || (receiver.count() == 20).then_some(())).await;
}

#[tokio::test]
async fn a_filter_sees_the_whole_event_and_all_its_pointers_must_match() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .put(
            "/api/resources/r?publish=false",
            json!({"attributes": {"tier": "gold"}}),
        )
        .await
        .is(201);
    let urgent = json!({"/data/issue/priority/id": ["high", "urgent"], "/actor/type": ["system"]});
    let other = json!({"/resource/tier": ["gold"], "/organization/id": ["acme"], "/extensions/region": ["eu"]});
    assert_eq!(
        rig.acme
            .subscribe("urgent", &receiver.url("/"), json!({"filter": urgent}))
            .await["filter"],
        urgent
    );
    rig.acme
        .subscribe("other", &receiver.url("/"), json!({"filter": other}))
        .await;
    let issue = |id| json!({"issue": {"priority": {"id": id}}});
    for (event, deliveries) in [
        (json!({"type": "t", "data": issue("urgent")}), 1),
        (json!({"type": "t", "data": issue("low")}), 0),
        (
            json!({"type": "t", "data": issue("high"), "actor": {"type": "user"}}),
            0,
        ),
        (json!({"type": "t", "data": "text"}), 0),
        (json!({"type": "t", "resourceId": "r"}), 0),
        (
            json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "resourceid": "r", "region": "eu"}),
            1,
        ),
    ] {
        assert_eq!(
            rig.acme.post("/api/events", event.clone()).await.is(202)["deliveries"],
            deliveries,
            "{event}"
        );
    }
    rig.acme.edit("urgent", json!({"filter": null})).await;
    assert_eq!(rig.acme.publish("t").await["deliveries"], 1);
}

#[tokio::test]
async fn a_bad_control_is_refused_with_its_field() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("a", Reply::Status(204)).await;
    let eleven: serde_json::Map<_, _> = (0..11)
        .map(|number| (format!("/data/{number}"), json!([1])))
        .collect();
    for (field, value, words) in [
        ("filter", json!({"data.status": ["a"]}), "JSON pointer"),
        ("filter", json!({"/status": ["a"]}), "/data"),
        ("filter", json!({"/data/a~b": ["a"]}), "~0"),
        ("filter", json!({"/data".repeat(13): [1]}), "12 levels"),
        ("filter", json!({"/data/a": "a"}), "array"),
        ("filter", json!({"/data/a": []}), "array"),
        ("filter", json!({"/data/a": [{"b": 1}]}), "only strings"),
        ("filter", eleven.into(), "10 pointers"),
        ("filter", json!(["/data/a"]), ""),
        ("rateLimitPerSecond", json!(0), "from 1"),
        ("rateLimitPerSecond", json!(-1), ""),
        ("rateLimitPerSecond", json!(0.5), ""),
        ("ordered", json!("yes"), ""),
    ] {
        let what = rig
            .acme
            .patch("/api/webhooks/a", json!({field: value}))
            .await
            .is_invalid(field);
        assert!(what.contains(words), "{value}: {what}");
    }
}

/// Publishes an old backlog and then, 50 minutes later, two new events. Once the old ones have
/// expired, it unpauses. The clock then stands still, so the rate lets exactly one attempt through.
async fn unpause_behind_an_expired_backlog(rig: &Rig) {
    rig.acme.edit("a", json!({"paused": true})).await;
    rig.acme.publish_many(150).await;
    rig.advance(3000);
    rig.acme.publish_many(2).await;
    rig.advance(599);
    rig.settle().await;
    rig.advance(1);
    rig.acme.edit("a", json!({"paused": false})).await;
}

#[tokio::test]
async fn what_has_expired_spends_none_of_an_endpoints_rate() {
    let rig = Rig::start("retention = '1h'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"rateLimitPerSecond": 2}))
        .await;

    unpause_behind_an_expired_backlog(&rig).await;

    assert_two_a_second(&rig, &receiver, 2).await;
    let expired = rig.acme.count_reaches("a", "exhausted", 150).await;
    assert!(
        expired
            .iter()
            .all(|delivery| delivery["errorCode"] == "expired")
    );
}

#[tokio::test]
async fn what_has_expired_spends_none_of_a_plans_rate() {
    let rig = Rig::start("retention = '1h'\n[plans.slow]\ndeliveries_per_minute = 120").await;
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .is(200);
    let receiver = rig.receiver("a", Reply::Status(204)).await;

    unpause_behind_an_expired_backlog(&rig).await;

    assert_two_a_second(&rig, &receiver, 2).await;
}

#[tokio::test]
async fn the_next_ordered_delivery_goes_when_the_first_expires_before_its_retry() {
    const SETTINGS: &str = "retention = '1h'\nretry_delays = ['2h']";
    for restarts in [false, true] {
        let mut rig = Rig::start(SETTINGS).await;
        let receiver = Receiver::start(Reply::Status(500)).await;
        rig.acme
            .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
            .await;
        rig.acme.publish("t").await;
        rig.acme.delivery("a", "failed", 1).await;
        receiver.reply(Reply::Status(204));
        rig.advance(5);
        rig.acme.publish("t").await;
        rig.advance(3594);
        if restarts {
            rig = rig.restart(SETTINGS).await;
        }
        rig.settle().await;
        assert_eq!(receiver.sequences(), [2]);

        rig.advance(1);

        assert_eq!(receiver.request(2).await.header("x-tidings-sequence"), "3");
        assert_eq!(
            rig.acme.count_reaches("a", "exhausted", 1).await[0]["errorCode"],
            "expired"
        );
    }
}

/// An ordered endpoint that has had sequences 2 to 4. Their replay has begun, and 2 waits for its
/// retry.
async fn replay_with_a_failed_first() -> (Rig, Receiver) {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    rig.acme.publish_many(3).await;
    rig.acme.count_reaches("a", "success", 3).await;

    receiver.reply(Reply::Status(500));
    let replay = rig
        .acme
        .start_replay("a", json!({"include": ["success"]}))
        .await;
    assert_eq!(rig.acme.replayed(&replay).await, 3);
    receiver.wait_for(4).await;
    rig.settle().await;
    assert_eq!(receiver.sequences(), [2, 3, 4, 2]);
    rig.acme.count_reaches("a", "failed", 1).await;
    receiver.reply(Reply::Status(204));
    (rig, receiver)
}

#[tokio::test]
async fn a_replay_keeps_its_order_across_a_retry_and_a_restart_and_holds_up_no_new_event() {
    let (rig, receiver) = replay_with_a_failed_first().await;
    let rig = rig.restart("").await;
    let new = rig.acme.emit(json!({"type": "t"})).await;
    rig.acme.delivery("a", "success", 1).await;

    rig.advance(34);

    rig.acme.count_reaches("a", "success", 4).await;
    assert_eq!(receiver.sequences()[4..], [new, 2, 3, 4]);
}

#[tokio::test]
async fn a_resend_leaves_a_replays_order_unless_the_others_wait_for_it() {
    let (rig, receiver) = replay_with_a_failed_first().await;
    let newest_first = rig.acme.deliveries("a", "").await;

    rig.acme.resend("a", &newest_first[0]).await.is(202);
    rig.acme.count_reaches("a", "success", 1).await;
    rig.acme.resend("a", &newest_first[2]).await.is(202);

    rig.acme.count_reaches("a", "success", 3).await;
    assert_eq!(receiver.sequences()[4..], [4, 2, 3]);
}
