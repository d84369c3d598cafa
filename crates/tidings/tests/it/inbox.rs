use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Api, Rig, column, eventually, sequences, text};

const RULE: &str = r#"
[event_types.assigned.notify]
recipients = ["/assignee/id", "/watchers"]
title = "{{ data.key }} is yours"
body = "{{ summary }} {{ data.note }}"
url = "{{ data.url }}"
tone = "{{ 'error' if data.urgent else 'success' }}"
reason = "assigned"
"#;

async fn mark(api: &Api, item: &Value, fields: Value) -> Value {
    api.patch(&format!("/api/inbox/{}", text(&item["id"])), fields)
        .await
        .is(200)
}

#[tokio::test]
async fn an_item_goes_once_to_each_recipient_and_each_that_the_rule_finds_but_never_to_the_actor() {
    let rig = Rig::start(RULE).await;
    let data = r#"{"key": "A-1", "note": "Two\nlines\u0000", "url": "https://app.example/A-1", "assignee": {"id": 7},
                   "watchers": ["w", "7", "actor", 123456789012345678901234567890, "role:admin", null, {}, "\u0000"]}"#;
    let event = format!(
        r#"{{"type": "assigned", "actor": {{"id": "actor"}}, "recipients": ["r", "w"], "data": {data}}}"#
    );
    rig.acme.publish_text(event).await.is(202);
    rig.acme
        .emit(
            json!({"type": "assigned", "recipients": ["bare"], "data": {"url": "javascript:alert(1)", "urgent": true}}),
        )
        .await;
    rig.acme
        .emit(json!({"type": "plain.news", "recipients": ["bare"]}))
        .await;
    rig.until_read().await;

    let inbox = async |user: &str| {
        rig.acme
            .list(&format!("/api/inbox?userId={user}&role=admin"))
            .await
    };
    for user in ["7", "w", "r", "123456789012345678901234567890"] {
        let items = inbox(user).await;
        let expected = json!({
            "id": items[0]["id"], "sequence": 1, "type": "assigned", "title": "A-1 is yours", "body": "Assigned. Two\nlines",
            "url": "https://app.example/A-1", "tone": "success", "reason": "assigned", "readAt": null, "archived": false,
            "createdAt": "2026-07-18T10:00:00.000Z",
        });
        assert_eq!(items, [expected]);
    }
    assert_eq!(inbox("actor").await.len() + inbox("anyone").await.len(), 0);
    let bare = inbox("bare").await;
    let shown = ["title", "body", "url", "tone"].map(|field| column(&bare, field));
    assert_eq!(
        json!(shown),
        json!([
            ["Plain news.", "Assigned."],
            [null, null],
            [null, null],
            ["info", "error"]
        ])
    );
}

#[tokio::test]
async fn a_session_has_its_own_inbox_and_a_key_must_say_whose() {
    let rig = Rig::start("").await;
    rig.acme
        .emit(json!({"type": "t", "recipients": ["a"]}))
        .await;
    rig.until_read().await;
    let (a, b) = (
        rig.operator.user("a", "viewer").await,
        rig.operator.user("b", "admin").await,
    );
    let item = a.list("/api/inbox?userId=a&role=viewer").await.remove(0);
    let path = format!("/api/inbox/{}", text(&item["id"]));
    b.patch(&path, json!({"read": true}))
        .await
        .is_problem(404, "not_found");
    b.get("/api/inbox?userId=a")
        .await
        .is_problem(403, "forbidden");
    a.get("/api/inbox?role=admin")
        .await
        .is_problem(403, "forbidden");
    assert_eq!(mark(&a, &item, item.clone()).await, item);

    let key = rig.operator.key("acme", &["inbox:manage"]).await;
    key.get("/api/inbox?role=admin").await.is_invalid("userId");
    key.get("/api/inbox?userId=a&role=owner")
        .await
        .is_invalid("role");
    key.patch(&format!("{path}?userId=a"), json!({"read": true}))
        .await
        .is(200);
    assert_eq!(a.get("/api/inbox").await["unreadCount"], 0);
}

#[tokio::test]
async fn a_thousand_recipients_of_many_events_each_get_all() {
    let rig = Rig::start("").await;
    let recipients = Vec::from_iter((0..1000).map(|number| number.to_string()));
    rig.acme
        .post(
            "/api/events",
            json!(vec![json!({"type": "t", "recipients": recipients}); 5]),
        )
        .await
        .is(202);
    rig.until_read().await;
    assert_eq!(
        (
            rig.rows("inbox_items"),
            &rig.acme.get("/api/inbox?userId=999").await["unreadCount"]
        ),
        (5000, &json!(5))
    );
}

/// Against a model that keeps each user's items one by one: when each was read, and whether it is
/// archived.
#[tokio::test]
async fn each_user_has_their_own_read_state_in_any_history() {
    let (rig, mut random) = (
        Rig::start("retention = '10m'").await,
        fastrand::Rng::with_seed(5),
    );
    let mut users = Vec::new();
    for (id, role) in [("a", "admin"), ("b", "admin"), ("c", "member")] {
        users.push((
            id,
            role,
            rig.operator.user(id, role).await,
            BTreeMap::<i64, (Option<String>, bool)>::new(),
        ));
    }
    for round in 0..12 {
        for _ in 0..5 {
            let recipients = Vec::from_iter(
                ["a", "b", "c", "role:admin", "role:member"]
                    .into_iter()
                    .filter(|_| random.bool()),
            );
            let actor = ["a", "b", "c", "d"][random.usize(..4)];
            let sequence = rig
                .acme
                .emit(json!({"type": "t", "recipients": recipients, "actor": {"id": actor}}))
                .await;
            for (id, role, _, items) in &mut users {
                let is_theirs = *id != actor
                    && (recipients.contains(id) || recipients.contains(&&*format!("role:{role}")));
                items.extend(is_theirs.then_some((sequence, (None, false))));
            }
        }
        rig.until_read().await;
        rig.advance(100);
        let oldest = 1 + 5 * (round - 4).max(0);
        eventually("retention", async || {
            (i64::from(rig.published()) == 5 * (round + 1) + 1 - oldest).then_some(())
        })
        .await;

        for (_, _, api, items) in &mut users {
            items.retain(|&sequence, _| sequence >= oldest);
            let now = rig.now().to_string();
            let all = [
                api.list("/api/inbox").await,
                api.list("/api/inbox?archived=true").await,
            ]
            .concat();
            for item in all
                .iter()
                .filter(|_| random.usize(..3) == 0)
                .collect::<Vec<_>>()
            {
                let [read, archived] = [(); 2].map(|()| random.bool().then(|| random.bool()));
                let state = items.get_mut(&item["sequence"].as_i64().unwrap()).unwrap();
                state.0 = read.map_or(state.0.clone(), |read| {
                    read.then(|| state.0.clone().unwrap_or(now.clone()))
                });
                state.1 = archived.unwrap_or(state.1);
                assert_eq!(
                    mark(api, item, json!({"read": read, "archived": archived})).await["readAt"],
                    json!(state.0)
                );
            }
            if random.usize(..3) == 0 {
                assert_eq!(
                    api.post("/api/inbox/read-all", json!({})).await.is(200),
                    json!({"unreadCount": 0})
                );
                items
                    .values_mut()
                    .filter(|state| !state.1)
                    .for_each(|state| _ = state.0.get_or_insert(now.clone()));
            }
            for (unread, archived) in [(false, false), (true, false), (false, true), (true, true)] {
                let listed = api
                    .whole(&format!(
                        "/api/inbox?unread={unread}&archived={archived}&limit=4"
                    ))
                    .await;
                let expected = items
                    .iter()
                    .rev()
                    .filter(|(_, state)| state.1 == archived && !(unread && state.0.is_some()));
                let (order, read_at): (Vec<i64>, Vec<_>) = expected
                    .map(|(sequence, state)| (sequence, &state.0))
                    .unzip();
                assert_eq!(
                    (sequences(&listed), column(&listed, "readAt")),
                    (order, json!(read_at))
                );
            }
            let unread = items
                .values()
                .filter(|state| **state == (None, false))
                .count();
            assert_eq!(api.get("/api/inbox?limit=1").await["unreadCount"], unread);
        }
    }
}
