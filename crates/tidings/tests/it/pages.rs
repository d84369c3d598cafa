//! Reading the stream by pages.

mod filters;

use serde_json::{Value, json};

use crate::rig::{Reply, Rig, column, eventually, sequences, text};

#[tokio::test]
async fn an_event_reads_with_all_that_was_published_and_with_its_deliveries() {
    let rig = Rig::start("").await;
    let (_good, _bad) = (
        rig.receiver("good", Reply::Status(204)).await,
        rig.receiver("bad", Reply::Status(500)).await,
    );
    rig.acme
        .put(
            "/api/resources/r?publish=false",
            json!({"name": "Sales", "attributes": {"a": 1}}),
        )
        .await
        .is(201);
    let data = r#"{"b": 1.10, "n": 123456789012345678901234567890}"#;
    let event = r#""type": "invoice.paid", "id": "e", "subject": "inv-7", "time": "2026-01-02T03:04:05+01:00",
                   "resourceId": "r", "actor": {"id": "u", "name": "Billing"}, "recipients": ["secret"]"#;
    rig.acme
        .publish_text(format!(r#"{{{event}, "data": {data}}}"#))
        .await
        .is(202);
    let (good, _) = (
        rig.acme.delivery("good", "success", 1).await,
        rig.acme.delivery("bad", "failed", 1).await,
    );

    let viewer = rig.operator.user("v", "viewer").await;
    let mut answer = viewer.get("/api/events/3").await;
    assert!(answer.text.contains(data), "{}", answer.text);
    assert_eq!(viewer.list("/api/events").await, [answer.json.clone()]);
    answer.json.as_object_mut().unwrap().remove("data");
    let expected = json!({
        "sequence": 3, "id": "e", "source": "urn:tidings", "type": "invoice.paid", "time": "2026-01-02T03:04:05+01:00",
        "receivedAt": "2026-07-18T10:00:00.000Z", "subject": "inv-7",
        "organization": {"id": "acme", "name": "acme", "slug": "acme"}, "resource": {"id": "r", "name": "Sales", "a": 1},
        "actor": {"type": "system", "id": "u", "name": "Billing", "email": null, "address": null},
        "summary": "Invoice paid: inv-7, by Billing.",
    });
    assert_eq!(
        (&answer.json, &rig.acme.list("/api/feed").await[..]),
        (&expected, &[expected.clone()][..])
    );

    let deliveries = rig.acme.get("/api/events/3").await.is(200)["deliveries"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(
        (
            column(&deliveries, "endpointId"),
            column(&deliveries, "status")
        ),
        (json!(["good", "bad"]), json!(["success", "failed"]))
    );
    assert_eq!(
        (&deliveries[0]["id"], &deliveries[0]["eventId"]),
        (&good["id"], &json!("e"))
    );
    for hidden in ["1", "4", "x"] {
        viewer
            .get(&format!("/api/events/{hidden}"))
            .await
            .is_problem(404, "not_found");
    }
}

fn passes(event: &Value, (name, value): (&str, &str)) -> bool {
    let is = |pointer| event.pointer(pointer).is_some_and(|found| found == value);
    match name {
        "type" => value.strip_suffix('*').map_or(is("/type"), |prefix| {
            text(&event["type"]).starts_with(prefix)
        }),
        "resourceId" => is("/resource/id"),
        "actorId" => is("/actor/id"),
        "since" => text(&event["receivedAt"]) >= value,
        "until" => text(&event["receivedAt"]) < value,
        other => event[other] == value,
    }
}

/// Part of the stream is in the search index, in two of its blocks, and part is not yet.
#[tokio::test]
async fn any_filter_gives_the_same_events_by_cursor_offset_and_position() {
    let (rig, mut random) = (
        Rig::start("[event_types.'a.b']\naudit = true\n[event_types.'a.b.c']\naudit = true").await,
        fastrand::Rng::with_seed(7),
    );
    rig.place
        .run("UPDATE streams SET sequence = 32730 WHERE organization = 1");
    let times = ["2026-07-18T10:00:02.000Z", "2026-07-18T10:00:05.000Z"];
    let choices: [(&str, &[&str]); 7] = [
        (
            "type",
            &["a.b", "a.b.c", "ab", "System.x", "a.*", "a.b.*", "*"],
        ),
        ("resourceId", &["r", "R"]),
        ("subject", &["s", "s 1", "'%"]),
        ("actorId", &["u", "ż"]),
        ("id", &["0", "7"]),
        ("since", &times),
        ("until", &times),
    ];
    for id in choices[1].1 {
        rig.acme
            .put(&format!("/api/resources/{id}?publish=false"), json!({}))
            .await
            .is(201);
    }
    for round in 0..8 {
        let mut pick = |number: usize| {
            choices[number]
                .1
                .get(random.usize(..=choices[number].1.len()))
        };
        let event = |id: usize| {
            let event_type = pick(0).filter(|name| !name.contains('*')).unwrap_or(&"a.b");
            json!({"type": event_type, "resourceId": pick(1), "subject": pick(2), "actor": {"id": pick(3)},
                   "id": id.to_string(), "source": round.to_string(), "recipients": ["reader"]})
        };
        rig.acme
            .post("/api/events", (0..10).map(event).collect())
            .await
            .is(202);
        rig.operator.key("acme", &["event:read"]).await;
        rig.advance(1);
    }
    rig.until_read().await;
    let reader = rig.operator.user("reader", "viewer").await;
    let all = reader.whole("/api/events?limit=200").await;
    assert_eq!(all.len(), 80);

    for round in 0..120 {
        if round == 60 {
            rig.place
                .run("UPDATE search_positions SET sequence = sequence - 30 WHERE organization = 1");
        }
        let mut filter = Vec::new();
        for (name, values) in choices {
            filter.extend(
                (random.usize(..4) == 0).then(|| (name, values[random.usize(..values.len())])),
            );
        }
        let query = serde_urlencoded::to_string([&filter[..], &[("limit", "7")]].concat()).unwrap();
        let events = Vec::from_iter(
            all.iter()
                .filter(|event| filter.iter().all(|&it| passes(event, it)))
                .cloned(),
        );
        let (mut expected, list) = (sequences(&events), format!("/api/events?{query}"));
        assert_eq!(sequences(&reader.whole(&list).await), expected, "{list}");
        let skipping = Vec::from_iter(expected.iter().copied().skip(9).take(7));
        assert_eq!(
            sequences(&reader.list(&format!("{list}&offset=9")).await),
            skipping,
            "{list}"
        );
        if !query.contains("id=") {
            assert_eq!(
                sequences(&reader.whole(&format!("/api/inbox?{query}")).await),
                expected,
                "{query}"
            );
            let mut entries = rig.acme.whole(&format!("/api/audit?{query}")).await;
            entries.retain(|entry| entry["action"] != "system.key.created");
            let audited = Vec::from_iter(
                events
                    .into_iter()
                    .filter(|event| passes(event, ("type", "a.*"))),
            );
            assert_eq!(sequences(&entries), sequences(&audited), "{query}");
        }

        expected.reverse();
        assert_eq!(
            sequences(&reader.whole(&format!("{list}&after=0")).await),
            expected,
            "{list}"
        );
        let (mut after, mut seen) = (json!(0), Vec::new());
        while after != 32818 {
            let mut page = reader.get(&format!("{list}&after={after}")).await.is(200);
            seen.extend(sequences(page["data"].as_array().unwrap()));
            after = page["lastSequence"].take();
        }
        assert_eq!(seen, expected, "{list}");
    }
}

#[tokio::test]
async fn a_long_poll_is_answered_by_the_next_match_or_empty_at_its_time_or_at_a_stop() {
    let rig = Rig::start("").await;
    let poll = |query: &'static str| {
        let acme = rig.acme.clone();
        tokio::spawn(async move {
            acme.get(&format!("/api/events?after=0&{query}"))
                .await
                .is(200)
        })
    };
    let (wanted, never) = (poll("wait=30&type=wanted"), poll("wait=30&type=never"));
    rig.acme.publish("other").await;
    assert_eq!(
        poll("wait=1&type=none").await.unwrap(),
        json!({"data": [], "hasMore": false, "nextCursor": null, "lastSequence": 1})
    );
    assert!(!wanted.is_finished());
    rig.acme.publish("wanted").await;
    let page = wanted.await.unwrap();
    assert_eq!(
        (&page["data"][0]["type"], &page["lastSequence"]),
        (&json!("wanted"), &json!(2))
    );
    rig.stop().await;
    assert_eq!(never.await.unwrap()["data"], json!([]));
}

#[tokio::test]
async fn a_position_that_retention_has_passed_is_gone() {
    let rig = Rig::start("retention = '1h'").await;
    rig.acme.publish_many(3).await;
    for (oldest, kept) in [(4, vec![4]), (5, vec![])] {
        rig.until_read().await;
        rig.advance(1800);
        if oldest == 4 {
            rig.acme.publish("t").await;
        }
        eventually("retention", async || {
            (
                rig.advance(60),
                sequences(&rig.acme.list("/api/events").await) == kept,
            )
                .1
                .then_some(())
        })
        .await;
        for route in ["events", "events/stream"] {
            let gone = rig
                .acme
                .get(&format!("/api/{route}?after={}", oldest - 2))
                .await;
            gone.is_problem(410, "cursor_expired");
            assert_eq!(gone["oldestSequence"], oldest);
        }
        for after in [0, oldest - 1] {
            assert_eq!(
                sequences(&rig.acme.list(&format!("/api/events?after={after}")).await),
                kept
            );
        }
    }
}

#[tokio::test]
async fn a_page_stops_early_at_8_mib() {
    let rig = Rig::start("").await;
    rig.acme
        .post(
            "/api/events",
            json!(vec![json!({"type": "t", "data": "a".repeat(1_000_000)}); 9]),
        )
        .await
        .is(202);
    let page = rig.acme.get("/api/events?after=0").await.is(200);
    assert_eq!(
        (&page["hasMore"], &page["lastSequence"]),
        (&json!(true), &json!(8))
    );
}

#[tokio::test]
async fn a_bad_parameter_is_named() {
    let rig = Rig::start("").await;
    rig.acme.publish_many(2).await;
    let backwards = format!(
        "after=0&cursor={}",
        text(&rig.acme.get("/api/events?limit=1").await["nextCursor"])
    );
    for (query, field) in [
        ("after=-1", "after"),
        ("after=3", "after"),
        ("after=9223372036854775807", "after"),
        ("after=0&wait=31", "wait"),
        ("wait=1", "wait"),
        ("id=%00", "id"),
        (&backwards, "cursor"),
    ] {
        rig.acme
            .get(&format!("/api/events?{query}"))
            .await
            .is_invalid(field);
    }
    for route in [
        "events?",
        "feed?",
        "search?q=a&",
        "inbox?userId=u&",
        "audit?",
        "audit/export?",
        "events/stream?",
    ] {
        for query in [
            "since=yesterday",
            "type=a*",
            "subject=%00",
            "resourceId=a/b",
            "cursor=x",
        ] {
            rig.acme
                .get(&format!("/api/{route}{query}"))
                .await
                .is_invalid(query.split('=').next().unwrap());
        }
    }
    rig.acme
        .with("last-event-id", "x")
        .get("/api/events/stream")
        .await
        .is_invalid("Last-Event-ID");
}
