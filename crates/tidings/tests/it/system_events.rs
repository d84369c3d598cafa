//! Tidings' own events, and the organization `operator`.

use serde_json::{Value, json};

use crate::rig::{Api, Receiver, Reply, Rig, SECRET, column, eventually, text};

async fn of_type(api: &Api, pattern: &str) -> Vec<Value> {
    api.whole(&format!("/api/events?after=0&type=system.{pattern}"))
        .await
}

fn operators(rig: &Rig) -> Api {
    rig.operator.with("x-organization-id", "operator")
}

#[tokio::test]
async fn each_change_is_an_event_and_an_audit_entry_with_its_author_and_no_secret() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let session = json!({"userId": "u", "role": "admin", "name": "Support"});
    let admin = rig.operator.bearer(text(
        &rig.operator
            .post("/api/organizations/acme/sessions", session)
            .await["token"],
    ));
    let header = |value| json!({"authHeader": {"name": "x-key", "value": value}});
    admin
        .subscribe("a", &receiver.url("/in?token=hush"), header("hush-1"))
        .await;
    admin
        .edit("a", json!({"paused": true, "description": null}))
        .await;
    admin.edit("a", json!({"paused": true})).await;
    admin.edit("a", header("hush-2")).await;
    admin
        .patch("/api/webhooks/a", json!({"maxConcurrency": 0}))
        .await
        .is(422);
    let rotated = admin
        .post("/api/webhooks/a/rotate-secret", json!({}))
        .await
        .is(200);
    admin.start_replay("a", json!({})).await;
    admin.delete("/api/webhooks/a").await.is(204);
    let key = rig
        .operator
        .post(
            "/api/organizations/acme/keys",
            json!({"name": "CI", "scopes": ["source:manage"]}),
        )
        .await
        .is(201);
    let holder = rig.operator.bearer(text(&key["key"]));
    let source = holder
        .post(
            "/api/sources",
            json!({"name": "Tracker", "scheme": "skribly", "secret": "hush-3"}),
        )
        .await
        .is(201);
    holder
        .delete(&format!("/api/sources/{}", text(&source["id"])))
        .await
        .is(204);
    rig.operator
        .delete(&format!(
            "/api/organizations/acme/keys/{}",
            text(&key["id"])
        ))
        .await
        .is(204);
    rig.operator
        .put("/api/organizations/acme", json!({"name": "Acme"}))
        .await
        .is(200);

    let (events, url) = (of_type(&admin, "*").await, receiver.url("/in?token=***"));
    let expected = json!([
        [
            "endpoint.created",
            format!("The endpoint {url} was created by Support.")
        ],
        [
            "endpoint.updated",
            format!("The endpoint {url} was changed by Support.")
        ],
        [
            "endpoint.updated",
            format!("The endpoint {url} was changed by Support.")
        ],
        [
            "endpoint.secret_rotated",
            format!("The secret of the endpoint {url} was rotated by Support.")
        ],
        [
            "replay.started",
            format!("A replay to {url} was started by Support.")
        ],
        [
            "endpoint.deleted",
            format!("The endpoint {url} was deleted by Support.")
        ],
        ["key.created", "The key CI was created."],
        ["source.created", "The source Tracker was created by CI."],
        ["source.deleted", "The source Tracker was deleted by CI."],
        ["key.revoked", "The key CI was revoked."],
        ["organization.updated", "The organization Acme was changed."],
    ]);
    assert_eq!(
        Value::from_iter(
            events
                .iter()
                .map(|it| json!([text(&it["type"])[7..], it["summary"]]))
        ),
        expected
    );
    for secret in ["hush", SECRET, text(&rotated["secret"]), text(&key["key"])] {
        assert!(!json!(events).to_string().contains(secret), "{secret}");
    }

    rig.until_read().await;
    let entries = Vec::from_iter(admin.list("/api/audit").await.into_iter().rev());
    assert_eq!(column(&entries, "eventId"), column(&events, "id"));
    assert_eq!(
        entries[1]["changes"],
        json!({"paused": {"from": false, "to": true}})
    );
    assert_eq!(
        entries[2]["changes"],
        json!({"authHeader": {"from": "(hidden)", "to": "(hidden)"}})
    );
    assert_eq!(
        entries[1]["target"],
        json!({"type": "endpoint", "id": "a", "name": null})
    );
    let authors =
        [1, 6, 7].map(|at| json!([entries[at]["actor"]["type"], entries[at]["actor"]["id"]]));
    assert_eq!(
        json!(authors),
        json!([["user", "u"], ["operator", null], ["key", key["id"]]])
    );
}

#[tokio::test]
async fn a_change_whose_event_cannot_be_stored_is_not_made() {
    let rig = Rig::start("").await;
    rig.place.execute(
        "CREATE TRIGGER refuse BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE events ADD CHECK (FALSE) NOT VALID",
    );
    rig.acme
        .post("/api/sources", json!({"scheme": "standard"}))
        .await
        .is(500);
    assert_eq!(rig.acme.list("/api/sources").await.len(), 0);
}

#[tokio::test]
async fn without_audit_read_they_are_seen_nowhere_and_cannot_be_sent_anywhere() {
    let (rig, receiver) = (
        Rig::start("preset = 'broodnet'").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let key = rig
        .operator
        .key(
            "acme",
            &[
                "event:read",
                "webhook:create",
                "webhook:read",
                "webhook:manage",
            ],
        )
        .await;
    key.subscribe("star", &receiver.url("/"), json!({})).await;
    let own = json!({"eventTypes": ["system.endpoint.*"]});
    key.try_subscribe("own", &receiver.url("/"), own.clone())
        .await
        .is_problem(403, "forbidden");
    rig.acme
        .try_subscribe(
            "own",
            &receiver.url("/"),
            json!({"eventTypes": ["system.none"]}),
        )
        .await
        .is_invalid("eventTypes");
    rig.acme.subscribe("own", &receiver.url("/"), own).await;
    let delivery = rig.acme.delivery("own", "success", 1).await;
    assert_eq!(
        (
            &delivery["payload"]["data"]["endpoint"]["id"],
            rig.acme.deliveries("star", "").await.len()
        ),
        (&json!("own"), 0)
    );
    key.delete("/api/webhooks/own")
        .await
        .is_problem(403, "forbidden");

    rig.acme.edit("own", json!({"eventTypes": ["*"]})).await;
    rig.until_read().await;
    for list in [
        "events",
        "events?type=system.*",
        "events?subject=own",
        "search?q=own",
        "webhooks/own/deliveries",
    ] {
        let path = format!("/api/{list}");
        assert!(
            key.list(&path).await.is_empty() && !rig.acme.list(&path).await.is_empty(),
            "{list}"
        );
    }
    assert!(
        rig.acme.list("/api/feed").await.is_empty()
            && rig.acme.list("/api/events?type=*").await.is_empty()
    );
    key.get(&format!(
        "/api/webhooks/own/deliveries/{}",
        text(&delivery["id"])
    ))
    .await
    .is_problem(404, "not_found");
    key.resend("own", &delivery)
        .await
        .is_problem(404, "not_found");
    for (caller, queued) in [(&key, 0), (&rig.acme, 1)] {
        assert_eq!(
            caller
                .replayed(
                    &caller
                        .start_replay("own", json!({"include": ["success"]}))
                        .await
                )
                .await,
            queued
        );
    }

    rig.acme
        .edit("own", json!({"eventTypes": ["system.*"], "paused": true}))
        .await;
    rig.acme.edit("own", json!({"eventTypes": ["*"]})).await;
    key.patch("/api/webhooks/own", json!({"url": receiver.url("/theirs")}))
        .await
        .is_problem(403, "forbidden");
}

#[tokio::test]
async fn an_exhausted_delivery_is_reported_once_also_to_the_operator_and_a_failing_report_is_not() {
    let (rig, failing) = (
        Rig::start("retry_delays = []").await,
        Receiver::start(Reply::Status(500)).await,
    );
    let (operator, reports) = (operators(&rig), Receiver::start(Reply::Status(204)).await);
    operator
        .subscribe(
            "watch",
            &reports.url("/"),
            json!({"eventTypes": ["system.delivery.*"]}),
        )
        .await;
    rig.acme
        .subscribe(
            "a",
            &failing.url("/"),
            json!({"eventTypes": ["t", "system.delivery.exhausted"]}),
        )
        .await;
    rig.acme.emit(json!({"type": "t", "id": "e"})).await;
    let delivery = rig.acme.count_reaches("a", "exhausted", 2).await.remove(1);
    rig.acme.resend("a", &delivery).await.is(202);
    failing.wait_for(3).await;
    rig.settle().await;

    let expected = json!([{
        "endpoint": {"id": "a", "url": failing.url("/")}, "count": 1, "countIsExact": true, "errorCode": "http_status",
        "lastError": delivery["lastError"], "organization": {"id": "acme", "name": "acme", "slug": "acme"},
        "delivery": {"id": delivery["id"], "eventId": "e", "eventType": "t", "sequence": 2, "attemptCount": 1, "responseCode": 500},
    }]);
    for api in [&rig.acme, &operator] {
        let events = of_type(api, "delivery.*").await;
        assert_eq!(column(&events, "data"), expected);
        assert_eq!(
            events[0]["summary"],
            format!("A delivery to {} was given up.", failing.url("/"))
        );
    }
    assert_eq!(reports.request(1).await.json()["data"], expected[0]);
}

#[tokio::test]
async fn a_mass_of_failures_is_ten_events_and_then_one_a_minute_also_across_a_restart() {
    let mut rig = Rig::start("retry_delays = []").await;
    let _receiver = rig.receiver("a", Reply::Status(500)).await;
    let mut expected = vec![1; 10];
    for (count, exhausted, mass) in [(50, 50, 40), (20, 70, 20)] {
        rig.acme.publish_many(count).await;
        rig.acme.count_reaches("a", "exhausted", exhausted).await;
        rig = rig.restart("retry_delays = []").await;
        expected.push(mass);
        let counts = async || {
            Value::from_iter(
                of_type(&rig.acme, "delivery.*")
                    .await
                    .iter()
                    .map(|it| it["data"]["count"].clone()),
            )
        };
        eventually("the mass", async || {
            (rig.advance(10), counts().await == json!(expected))
                .1
                .then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_backlog_that_is_given_up_is_one_event() {
    let (rig, receiver) = (
        Rig::start("[plans.free]\nwebhooks = false").await,
        Receiver::start(Reply::Status(204)).await,
    );
    for id in ["a", "b", "c"] {
        rig.acme
            .subscribe(id, &receiver.url("/"), json!({"paused": true}))
            .await;
    }
    rig.acme.publish_many(50).await;
    rig.acme.edit("a", json!({"active": false})).await;
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .is(200);
    rig.operator
        .put("/api/organizations/acme", json!({"planId": null}))
        .await
        .is(200);
    let shown = async || {
        let events = of_type(&rig.acme, "delivery.*").await;
        Value::from_iter(
            events
                .iter()
                .map(|it| json!([it["subject"], it["data"]["count"], it["data"]["errorCode"]])),
        )
    };
    assert_eq!(
        shown().await,
        json!([["a", 50, "endpoint_inactive"], [null, 100, "plan_required"]])
    );

    rig.acme.delete("/api/webhooks/c").await.is(204);
    rig.acme.publish_many(1000).await;
    rig.acme.publish_many(500).await;
    rig.until_read().await;
    rig.advance(30 * 86_400);
    eventually("retention", async || (rig.published() == 0).then_some(())).await;
    assert_eq!(shown().await, json!([["b", 1500, "expired"]]));
}

#[tokio::test]
async fn a_disabled_endpoint_notifies_the_admins_and_the_operator() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(410)).await;
    rig.acme.publish("t").await;
    rig.acme.disabled_reason("a").await;
    rig.until_read().await;

    let items = rig
        .operator
        .user("u", "admin")
        .await
        .list("/api/inbox")
        .await;
    assert_eq!(
        column(&items, "title"),
        json!([format!(
            "The endpoint {} was deactivated automatically.",
            receiver.url("/")
        )])
    );
    assert!(
        items[0]["tone"] == "error"
            && text(&items[0]["body"]).starts_with("It answered 410 Gone. Once")
    );
    assert_eq!(
        rig.operator
            .user("u", "member")
            .await
            .list("/api/inbox")
            .await
            .len(),
        0
    );
    let blind = rig
        .operator
        .key("acme", &["inbox:manage"])
        .await
        .get("/api/inbox?userId=u&role=admin")
        .await
        .is(200);
    assert_eq!(
        (&blind["data"], &blind["unreadCount"]),
        (&json!([]), &json!(0))
    );

    let copy = of_type(&operators(&rig), "endpoint.disabled")
        .await
        .remove(0);
    assert_eq!(
        (
            &copy["data"]["organization"]["id"],
            &copy["data"]["endpoint"]["disabledReason"]
        ),
        (&json!("acme"), &json!("gone"))
    );
    assert_eq!(
        rig.acme
            .list("/api/audit?action=system.endpoint.disabled")
            .await[0]["outcome"],
        "failure"
    );
}

#[tokio::test]
async fn the_operators_organization_is_built_in_and_records_the_operators_changes() {
    const SETTINGS: &str =
        "default_plan = 'free'\n[plans.free]\nwebhooks = false\n[event_types.known]\nsummary = 'a'";
    let rig = Rig::start(SETTINGS).await.restart(SETTINGS).await;
    for (path, change) in [
        ("plans/p", json!({"maxEndpoints": 3})),
        ("event-types/t", json!({"audit": true})),
        ("organizations/o", json!({"slug": "s"})),
    ] {
        let path = format!("/api/{path}");
        rig.operator.put(&path, json!({})).await.is(201);
        rig.operator.put(&path, change).await.is(200);
        rig.operator.delete(&path).await.is(204);
    }
    let key = rig
        .operator
        .post("/api/operator-keys", json!({"scopes": ["event:read"]}))
        .await
        .is(201);
    rig.operator
        .delete(&format!("/api/operator-keys/{}", text(&key["id"])))
        .await
        .is(204);

    let events = of_type(&operators(&rig), "*").await;
    let expected = "event_type.created plan.created organization.created plan.created plan.updated plan.deleted \
                    event_type.created event_type.updated event_type.deleted organization.created organization.updated \
                    organization.deleted key.created key.revoked";
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &text(&event["type"])[7..])).join(" "),
        expected
    );
    assert!(
        events
            .iter()
            .all(|event| text(&event["summary"]).starts_with("The ")),
        "{events:?}"
    );
    assert_eq!(
        events[4]["data"]["changes"],
        json!({"maxEndpoints": {"from": null, "to": 3}})
    );

    assert_eq!(
        column(&rig.operator.list("/api/organizations").await, "id"),
        json!(["acme"])
    );
    rig.operator
        .delete("/api/organizations/operator")
        .await
        .is_problem(409, "conflict");
    operators(&rig)
        .subscribe("on-no-plan", "http://127.0.0.1:9/", json!({"paused": true}))
        .await;
}
