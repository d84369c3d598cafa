use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::rig::{Api, Reply, Rig, SECRET, session, text};

/// Publishes them all at once, so that they share commits. Answers come in the order given.
async fn race(api: &Api, events: impl IntoIterator<Item = Value>) -> Vec<(u16, Value)> {
    let mut requests = JoinSet::new();
    for (index, event) in events.into_iter().enumerate() {
        let api = api.clone();
        requests.spawn(async move { (index, api.post("/api/events", event).await) });
    }
    let mut answers = requests.join_all().await;
    answers.sort_by_key(|(index, _)| *index);
    answers
        .into_iter()
        .map(|(_, answer)| (answer.status, answer.json))
        .collect()
}

#[tokio::test]
async fn the_answer_numbers_the_event_and_counts_its_deliveries() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    rig.acme
        .subscribe(
            "b",
            &receiver.url("/"),
            json!({"eventTypes": ["invoice.*", "invoice.paid"]}),
        )
        .await;

    let first = rig
        .acme
        .post("/api/events", json!({"type": "invoice.paid", "id": "one"}))
        .await
        .is(202);
    assert_eq!(
        first,
        json!({"id": "one", "sequence": 3, "deliveries": 2, "duplicate": false})
    );
    let second = rig.acme.publish("user.created").await;
    assert_eq!(
        (&second["sequence"], &second["deliveries"]),
        (&json!(4), &json!(1))
    );
    assert!(text(&second["id"]).parse::<uuid::Uuid>().is_ok());
    assert_eq!(
        rig.operator
            .organization("other")
            .await
            .publish("invoice.paid")
            .await["sequence"],
        1
    );

    let ids: BTreeSet<_> = receiver
        .wait_for(3)
        .await
        .iter()
        .map(|request| request.header("webhook-id").to_owned())
        .collect();
    assert_eq!(ids.len(), 3);
}

#[tokio::test]
async fn the_bytes_of_data_arrive_unchanged_and_so_does_the_history_show_them() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let samples = [
        r#"{"b":1,"a":1.10,"n":123456789012345678901234567890}"#,
        r#"{"s":"a\u0000b"}"#,
        r#""zażółć 🎉""#,
        "[ 1e999 ,\r\n\t-0.0, \"\\/\\ud83c\", {\"k\":1,\"k\":2} ]",
        "null",
    ];
    for (index, data) in samples.iter().enumerate() {
        rig.acme
            .publish_text(format!("\u{feff}{{\"data\": {data} , \"type\":\"t\"}}\n"))
            .await
            .is(202);
        let request = receiver.request(index + 1).await;
        assert!(
            request.text().ends_with(&format!(",\"data\":{data}}}")),
            "{}",
            request.text()
        );
        assert!(request.is_signed_with(SECRET));
        assert!(
            rig.acme
                .get("/api/webhooks/a/deliveries?limit=1")
                .await
                .text
                .contains(request.text())
        );
    }
}

#[tokio::test]
async fn a_duplicate_is_answered_as_the_first_was_and_is_not_sent() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let event = json!({"type": "t", "id": "same"});
    rig.acme.post("/api/events", event.clone()).await.is(202);
    rig.acme
        .subscribe("later", &receiver.url("/"), json!({}))
        .await;

    let again = rig
        .acme
        .post(
            "/api/events",
            json!({"type": "t", "id": "same", "source": "urn:tidings", "data": 2}),
        )
        .await
        .is(200);
    assert_eq!(
        again,
        json!({"id": "same", "sequence": 2, "deliveries": 1, "duplicate": true})
    );
    rig.settle().await;
    assert_eq!(receiver.count(), 1);

    rig.acme
        .post(
            "/api/events",
            json!({"type": "t", "id": "same", "source": "urn:other"}),
        )
        .await
        .is(202);
    rig.operator
        .organization("other")
        .await
        .post("/api/events", event)
        .await
        .is(202);
}

#[tokio::test]
async fn racing_publishers_agree_on_duplicates_and_leave_no_gap() {
    let rig = Rig::start("").await;
    let answers = race(
        &rig.acme,
        (0..120).map(|number| json!({"type": "t", "id": (number / 3).to_string()})),
    )
    .await;
    for copies in answers.chunks(3) {
        assert_eq!(
            copies.iter().filter(|(status, _)| *status == 202).count(),
            1
        );
        assert!(
            copies
                .iter()
                .all(|(_, answer)| answer["sequence"] == copies[0].1["sequence"])
        );
    }
    let sequences: BTreeSet<_> = answers
        .iter()
        .map(|(_, answer)| answer["sequence"].as_i64().unwrap())
        .collect();
    assert!(sequences.into_iter().eq(1..=40));
}

#[tokio::test]
async fn a_batch_is_numbered_in_order_with_its_own_duplicates_found() {
    let rig = Rig::start("").await;
    let batch =
        json!([{"type": "t", "id": "a"}, {"type": "t", "id": "b"}, {"type": "t", "id": "a"}]);
    let accepted = |id, sequence, duplicate| json!({"id": id, "sequence": sequence, "deliveries": 0, "duplicate": duplicate});
    let expected =
        json!({"data": [accepted("a", 1, false), accepted("b", 2, false), accepted("a", 1, true)]});
    assert_eq!(rig.acme.post("/api/events", batch).await.is(202), expected);
    assert_eq!(
        rig.acme
            .post("/api/events", json!([{"type": "t", "id": "b"}]))
            .await
            .is(202)["data"][0]["duplicate"],
        true
    );
    assert_eq!(
        rig.acme.post("/api/events", json!([])).await.is(202),
        json!({"data": []})
    );
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all_and_the_error_names_the_index() {
    let rig = Rig::start("").await;
    for (bad, field) in [
        (json!({"type": "t", "time": "yesterday"}), "[1].time"),
        (
            json!({"type": "t", "resourceId": "never"}),
            "[1].resourceId",
        ),
        (json!(7), "[1]"),
    ] {
        rig.acme
            .post("/api/events", json!([{"type": "t"}, bad, {"type": "t"}]))
            .await
            .is_invalid(field);
    }
    assert_eq!(rig.published(), 0);
}

#[tokio::test]
async fn an_invalid_event_is_refused_with_its_field_and_stores_nothing() {
    let rig = Rig::start("").await;
    for (event, field, words) in [
        (json!({}), "type", "is required"),
        (json!({"type": 7}), "type", "must be a string"),
        (json!({"type": "a b"}), "type", "visible ASCII"),
        (
            json!({"type": "system.key.created"}),
            "type",
            "Tidings' own",
        ),
        (
            json!({"type": "t", "payload": {}}),
            "payload",
            "not a known field",
        ),
        (
            json!({"type": "t", "time": "yesterday"}),
            "time",
            "RFC 3339",
        ),
        (json!({"type": "t", "id": ""}), "id", "must not be empty"),
        (
            json!({"type": "t", "id": "ż".repeat(256)}),
            "id",
            "at most 255",
        ),
        (
            json!({"type": "t", "source": "s".repeat(2049)}),
            "source",
            "at most 2048",
        ),
        (json!({"type": "t", "subject": "a\0b"}), "subject", "U+0000"),
        (
            json!({"type": "t", "actor": ["user"]}),
            "actor",
            "must be an object",
        ),
        (
            json!({"type": "t", "actor": {"nmae": "x"}}),
            "actor.nmae",
            "not a known field",
        ),
        (
            json!({"type": "t", "recipients": vec!["u"; 1001]}),
            "recipients",
            "1,000",
        ),
        (
            json!({"type": "t", "mailboxId": "never"}),
            "mailboxId",
            "does not exist",
        ),
        (
            json!({"type": "t", "mailboxId": "a", "resourceId": "b"}),
            "mailboxId",
            "the same",
        ),
        (json!("t"), "body", "must be an object"),
    ] {
        let what = rig.acme.post("/api/events", event).await.is_invalid(field);
        assert!(what.contains(words), "{field} {what}");
    }
    rig.acme
        .publish_text(r#"{"type":"a","type":"b"}"#)
        .await
        .is_invalid("type");
    assert_eq!(rig.published(), 0);
}

#[tokio::test]
async fn a_body_that_is_not_json_is_refused_with_the_place() {
    let rig = Rig::start("").await;
    for (body, words) in [
        (&b""[..], "line 1"),
        (b"{\"type\": \"t\",\n}", "line 2"),
        (b"[{\"type\": \"t\"}", "line 1"),
        (b"{\"type\": \"t\"} {}", "trailing"),
        (b"{\"type\": \"t\", \"data\": \"\xe9\"}", "UTF-8"),
    ] {
        let detail = rig
            .acme
            .publish_text(body)
            .await
            .is_problem(400, "unreadable_body");
        assert!(detail.contains(words), "{detail}");
    }
    let event = r#"{"type":"t"}"#;
    let form = rig
        .acme
        .with("content-type", "application/x-www-form-urlencoded");
    assert!(
        form.publish_text(event)
            .await
            .is_problem(415, "unsupported_content_type")
            .contains("application/json")
    );
    rig.acme
        .with("content-encoding", "gzip")
        .publish_text(event)
        .await
        .is_problem(415, "unsupported_content_type");
    rig.acme
        .with("content-type", "Application/JSON; charset=UTF-8")
        .publish_text(event)
        .await
        .is(202);
}

#[tokio::test]
async fn each_limit_takes_its_last_value_and_refuses_the_next() {
    let rig = Rig::start("").await;
    let sized = |bytes: usize| format!(r#"{{"type":"t","data":"{}"}}"#, "a".repeat(bytes - 22));
    rig.acme.publish_text(sized(1 << 20)).await.is(202);
    rig.acme
        .publish_text(sized((1 << 20) + 1))
        .await
        .is_problem(413, "too_large");
    let detail = rig
        .acme
        .publish_text(format!("[{},{}]", sized(30), sized((1 << 20) + 1)))
        .await
        .is_problem(413, "too_large");
    assert!(detail.contains("index 1"), "{detail}");
    rig.acme
        .publish_text(format!("[{}]", vec![sized(1 << 20); 16].join(",")))
        .await
        .is_problem(413, "too_large");

    rig.acme
        .post("/api/events", json!(vec![json!({"type": "t"}); 1000]))
        .await
        .is(202);
    rig.acme
        .post("/api/events", json!(vec![json!({"type": "t"}); 1001]))
        .await
        .is_problem(413, "too_large");

    let nested = |levels: usize| {
        format!(
            r#"{{"type":"t","data":{}{}}}"#,
            "[".repeat(levels - 1),
            "]".repeat(levels - 1)
        )
    };
    rig.acme.publish_text(nested(100)).await.is(202);
    rig.acme.publish_text(nested(101)).await.is_invalid("data");
    rig.acme
        .publish_text(nested(100_000))
        .await
        .is_invalid("data");

    rig.acme
        .post(
            "/api/webhooks",
            json!({"description": "a".repeat(256 << 10)}),
        )
        .await
        .is_problem(413, "too_large");
    assert_eq!(rig.published(), 1002);
}

#[tokio::test]
async fn a_request_that_the_store_refuses_does_not_fail_the_others_in_its_commit() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let trigger = "CREATE TRIGGER poison BEFORE INSERT ON events WHEN NEW.id = 'poison' BEGIN SELECT RAISE(ABORT, 'no'); END";
    rig.place
        .execute(trigger, "ALTER TABLE events ADD CHECK (id <> 'poison')");

    let event = |number: usize| match number % 10 {
        3 => json!({"type": "t", "id": "poison"}),
        7 => json!({"type": "t", "resourceId": "never"}),
        _ => json!({"type": "t"}),
    };
    for (number, (status, _)) in race(&rig.acme, (0..100).map(event))
        .await
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            status,
            [202, 202, 202, 500, 202, 202, 202, 422, 202, 202][number % 10]
        );
    }
    rig.acme.count_reaches("a", "success", 80).await;
    assert_eq!(
        (receiver.count(), &rig.acme.publish("t").await["sequence"]),
        (80, &json!(82))
    );
}

#[tokio::test]
async fn while_the_store_is_unavailable_publishing_is_503_and_afterwards_all_resumes() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    rig.acme.publish("t").await;
    receiver.wait_for(1).await;

    let lock: Box<dyn Send> = if let Some(database) = &rig.place.postgres {
        let lock = session(database).await;
        lock.batch_execute("BEGIN; LOCK TABLE tidings.waiting")
            .await
            .unwrap();
        Box::new(lock)
    } else {
        let lock = rig.place.sqlite();
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        Box::new(lock)
    };
    receiver.reply(Reply::Status(204));
    let refused = rig.acme.post("/api/events", json!({"type": "t"})).await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.is_problem(503, "unavailable");
    drop(lock);

    assert_eq!(rig.acme.publish("t").await["sequence"], 3);
    rig.acme.count_reaches("a", "success", 2).await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn more_large_bodies_than_there_is_room_for_wait_their_turn() {
    let rig = Rig::start("").await;
    let batch = json!(vec![json!({"type": "t", "data": "a".repeat(1_000_000)}); 6]);
    assert!(
        race(&rig.acme, vec![batch; 7])
            .await
            .iter()
            .all(|(status, _)| *status == 202)
    );
}
