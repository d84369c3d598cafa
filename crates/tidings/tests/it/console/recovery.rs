//! Recovering from an outage in the console, and replaying a period.

use serde_json::json;

use super::{Browser, assert_contains, hidden_field, path_below_console, text_of};
use crate::harness::{Receiver, Reply, TestServer};

const SLOW_RETRIES: &str = r#"retry_delays = ["30m", "2h"]"#;
const RECOVER: &str = "/o/acme/endpoints/e/recover";

/// Presses a button that starts a replay, and returns the path of the replay's page.
async fn press(user: &Browser, path: &str) -> String {
    let response = user.submit(path, &[]).await;
    assert_eq!(response.status, 303, "{}", response.text);
    let location = response.headers["location"].to_str().unwrap();
    path_below_console(location).into()
}

#[tokio::test]
async fn a_new_url_offers_to_retry_what_blocks_an_ordered_endpoint() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let broken = Receiver::start(Reply::Status(404)).await;
    server
        .acme
        .create_endpoint("e", &broken.url("/"), json!({"ordered": true}))
        .await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("e", "failed", 1).await;
    let user = Browser::for_user(&server, "admin").await;
    let fixed = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .update_endpoint("e", json!({"url": fixed.url("/")}))
        .await;

    let overview = user.page("/o/acme/endpoints/e").await;
    assert_contains(&overview, ">Blocked<");
    assert_contains(&overview, "Retry now");
    let replay = press(&user, "/o/acme/endpoints/e/retry").await;

    user.wait_for_text(&replay, "3 of 3 events arrived All arrived")
        .await;
    assert_eq!(fixed.sequences(), [2, 3, 4]);
}

#[tokio::test]
async fn one_button_sends_all_that_was_missed_and_nothing_else() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let acme = &server.acme;
    acme.publish_many(20).await;
    let receiver = server.add_receiver("e", Reply::Status(204)).await;
    acme.publish("t").await;
    acme.wait_for_delivery("e", "success", 1).await;
    receiver.set_reply(Reply::Status(500));
    acme.publish_many(2).await;
    acme.wait_for_deliveries("e", "failed", 2).await;
    acme.update_endpoint("e", json!({"active": false})).await;
    acme.publish_many(3).await;
    acme.update_endpoint("e", json!({"active": true})).await;
    acme.publish_many(4).await;
    acme.wait_for_deliveries("e", "failed", 4).await;
    let user = Browser::for_user(&server, "admin").await;
    receiver.set_reply(Reply::Status(204));

    let text = text_of(&user.page(RECOVER).await);
    assert_contains(
        &text,
        "9 events have not arrived Still waiting 4 Given up 2 Never sent 3",
    );
    let tested = user.submit(&format!("{RECOVER}/test"), &[]).await;
    assert_contains(&tested.text, "The test arrived");
    let count_before = receiver.count();
    let replay = press(&user, RECOVER).await;

    user.wait_for_text(&replay, "9 of 9 events arrived All arrived")
        .await;
    assert_eq!(receiver.count(), count_before + 9);
    assert_contains(&user.page(RECOVER).await, "Nothing is left to send");
}

#[tokio::test]
async fn the_button_reactivates_and_resumes_where_it_says_so() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;

    for (stop, label) in [
        (json!({"active": false}), "Reactivate and send 2 events"),
        (json!({"paused": true}), "Resume and send 2 events"),
    ] {
        server.acme.update_endpoint("e", stop).await;
        server.acme.publish_many(2).await;

        assert_contains(&user.page(RECOVER).await, label);
        let replay = press(&user, RECOVER).await;

        user.wait_for_text(&replay, "2 of 2 events arrived All arrived")
            .await;
    }
}

#[tokio::test]
async fn a_recovery_that_fails_again_says_so_with_the_cause() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let _receiver = server.add_receiver("e", Reply::Status(401)).await;
    server.acme.publish_many(2).await;
    server.acme.wait_for_deliveries("e", "failed", 2).await;
    let user = Browser::for_user(&server, "admin").await;

    let first = press(&user, RECOVER).await;
    let text = user
        .wait_for_text(
            &first,
            "2 deliveries wait for their retries, the first in 2 h",
        )
        .await;
    assert_contains(&text, "0 of 2 events arrived so far Retrying");
    assert_contains(&text, "Your server refuses our requests");

    let second = press(&user, RECOVER).await;
    let text = user.wait_for_text(&second, "Failed, and given up 2").await;
    assert_contains(&text, "0 of 2 events arrived Failed");
    user.wait_for_text(&first, "Taken over by a later replay 2")
        .await;
}

#[tokio::test]
async fn a_replay_starts_only_with_the_choices_that_were_counted() {
    let server = TestServer::start("retry_delays = []").await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    server
        .acme
        .create_endpoint(
            "e",
            &receiver.url("/"),
            json!({"filter": {"/type": ["kept"]}}),
        )
        .await;
    server.acme.publish_many(20).await;
    server.acme.publish("kept").await;
    server.acme.wait_for_delivery("e", "exhausted", 1).await;
    server
        .acme
        .update_endpoint("e", json!({"filter": null}))
        .await;
    let user = Browser::for_user(&server, "admin").await;
    let path = "/o/acme/endpoints/e/replays";
    let mut form = vec![
        ("since", "2026-07-18T09:00"),
        ("include", "exhausted"),
        ("include", "missing"),
    ];

    let page = user.submit(path, &form).await.text;
    assert_contains(&text_of(&page), "This would send 1 event ");

    let counted = hidden_field(&page, "counted");
    form.extend([("counted", counted.as_str()), ("earlier", "true")]);
    let page = user.submit(path, &form).await.text;
    assert_contains(&text_of(&page), "This would send 21 events");
    assert!(server.acme.list("/api/webhooks/e/replays").await.is_empty());
}

#[tokio::test]
async fn a_member_sees_what_was_missed_but_cannot_send_it() {
    let server = TestServer::start("retry_delays = []").await;
    let _receiver = server.add_receiver("e", Reply::Status(500)).await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("e", "exhausted", 1).await;
    let member = Browser::for_user(&server, "member").await;

    assert_contains(
        &text_of(&member.page(RECOVER).await),
        "1 event has not arrived",
    );
    for action in ["recover", "recover/test", "retry"] {
        let response = member
            .submit(&format!("/o/acme/endpoints/e/{action}"), &[])
            .await;
        assert_eq!(response.status, 403, "{action}");
    }
}

#[tokio::test]
async fn events_from_before_a_change_of_types_are_counted_apart_and_can_be_sent_too() {
    let server = TestServer::start("").await;
    server.acme.publish_many(7).await;
    server.advance_secs(1);
    let receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;
    server
        .acme
        .update_endpoint("e", json!({"active": false}))
        .await;
    server.acme.publish_many(2).await;
    assert!(!user.page(RECOVER).await.contains("earlier event"));
    server
        .acme
        .update_endpoint("e", json!({"eventTypes": ["t"]}))
        .await;
    server.acme.publish("t").await;

    let text = text_of(&user.page(RECOVER).await);
    assert_contains(&text, "1 event has not arrived");
    assert_contains(&text, "It also lacks 2 earlier events");
    assert_contains(&text, "Reactivate and send 3 events, with the earlier ones");
    user.submit(RECOVER, &[("earlier", "true")]).await;

    server.acme.wait_for_deliveries("e", "success", 3).await;
    let text = user.wait_for_text(RECOVER, "Nothing is left to send").await;
    assert!(!text.contains("earlier event"));
    assert_eq!(receiver.count(), 3);
}

#[tokio::test]
async fn the_overview_tells_of_events_from_an_inactive_time_until_they_are_sent() {
    const NOTICE: &str = "Some events came while it was inactive";
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;
    server
        .acme
        .update_endpoint("e", json!({"active": false}))
        .await;
    server.acme.publish("t").await;
    server
        .acme
        .update_endpoint("e", json!({"active": true}))
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_deliveries("e", "success", 1).await;
    assert_contains(&user.page("/o/acme/endpoints/e").await, NOTICE);

    press(&user, RECOVER).await;

    server.acme.wait_for_deliveries("e", "success", 2).await;
    assert!(!user.page("/o/acme/endpoints/e").await.contains(NOTICE));
}
