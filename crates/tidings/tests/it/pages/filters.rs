//! Filters that name several types, and filters that could never match.

use serde_json::{Value, json};

use crate::rig::{Events, Receiver, Reply, Rig, column, sequences};

#[tokio::test]
async fn the_type_filter_may_be_repeated_or_list_several_on_every_route() {
    let rig = Rig::start("").await;
    for name in ["a", "b.one", "b.two", "c", "x,y"] {
        rig.operator
            .put(&format!("/api/event-types/{name}"), json!({"audit": true}))
            .await
            .is(201);
        rig.acme
            .emit(json!({"type": name, "data": "word", "recipients": ["u"]}))
            .await;
    }
    rig.operator.key("acme", &["event:read"]).await;
    rig.until_read().await;

    for (query, expected) in [
        ("type=a&type=c", &[1, 4][..]),
        ("type=a,c", &[1, 4]),
        ("type=b.*,b.one&type=c,absent&type=c", &[2, 3, 4]),
        ("type=x,y", &[5]),
        ("type=x,y&type=a", &[1, 5]),
        ("type=*,a", &[1, 2, 3, 4, 5]),
    ] {
        for list in [
            "events?",
            "feed?",
            "search?q=word&",
            "inbox?userId=u&",
            "audit?",
        ] {
            let mut found =
                sequences(&rig.acme.whole(&format!("/api/{list}{query}&limit=2")).await);
            found.reverse();
            assert_eq!(found, expected, "{list}{query}");
        }
        let mut stream = Events::open(&rig.acme, &format!("after=0&{query}")).await;
        assert_eq!(stream.sequences(expected.len()).await, expected, "{query}");
        let export = rig
            .acme
            .get(&format!(
                "/api/audit/export?{}",
                query.replace("type=", "action=")
            ))
            .await;
        assert_eq!(export.text.lines().count(), expected.len(), "{query}");
    }

    for list in ["events?", "audit?", "search?q=created&"] {
        let newest = async |types| {
            sequences(&rig.acme.list(&format!("/api/{list}type={types}")).await).contains(&6)
        };
        assert!(newest("*,system.key.*").await, "{list}");
        assert!(!newest("*,system.endpoint.*").await, "{list}");
    }
    let viewer = rig.operator.user("v", "viewer").await;
    assert_eq!(
        sequences(&viewer.list("/api/events?type=a,system.*").await),
        [1]
    );
    let too_many = Vec::from_iter((0..300).map(|number| format!("t{number}"))).join(",");
    rig.acme
        .get(&format!("/api/events?type={too_many}"))
        .await
        .is_invalid("type");
}

#[tokio::test]
async fn a_star_that_is_no_wildcard_is_refused_with_what_to_write() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme.subscribe("a", &receiver.url("/"), json!({})).await;
    for (path, field, suggestion) in [
        ("events?type=invoice*", "type", "`invoice.*`"),
        ("feed?type=a,invoice.*.paid", "type", "`invoice.*`"),
        ("audit?action=*.created", "action", "name each type"),
        (
            "webhooks/a/deliveries?eventType=invoice.*",
            "eventType",
            "in full",
        ),
    ] {
        let said = rig
            .acme
            .get(&format!("/api/{path}"))
            .await
            .is_invalid(field);
        assert!(said.contains(suggestion), "{path}: {said}");
    }
    let said = rig
        .acme
        .patch("/api/webhooks/a", json!({"eventTypes": ["invoice*"]}))
        .await
        .is_invalid("eventTypes");
    assert!(said.contains("write `invoice.*`"), "{said}");
}

#[tokio::test]
async fn an_endpoints_filter_that_can_never_match_is_refused_with_a_suggestion() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let url = receiver.url("/");
    for (filter, suggestion) in [
        (json!({"/actor/emial": ["a"]}), "`/actor/email`"),
        (json!({"/project/id": ["a"]}), "`/data/project/id`"),
        (json!({"/subjet": ["a"]}), "`/subject`"),
        (json!({"/resourceId": ["a"]}), "`/resource/id`"),
        (json!({"/organization/slgu": ["a"]}), "`/organization/slug`"),
        (json!({"/actor": ["a"]}), "`/actor/id`"),
        (json!({"/resource": ["a"]}), "`/resource/id`"),
        (json!({"/subject/id": ["a"]}), "`/subject`"),
        (
            json!({"/extensions/tenantId": ["a"]}),
            "`/extensions/tenantid`",
        ),
        (json!({"/extensions/actorid": ["a"]}), "`/actor/id`"),
        (json!({"/data/labels/*": ["a"]}), "`/data/labels`"),
        (json!({"/type": ["a", "invoice.*"]}), "eventTypes"),
        (json!({"/actor/id": [7]}), r#""7""#),
        (json!({"/data.currency": ["a"]}), "`/data/currency`"),
        (json!({"/occurredAt": ["a"]}), "`/time`"),
        (json!({"/extensions/subject": ["a"]}), "`/subject`"),
        (json!({"/extensions/api_version": ["a"]}), "extrafields"),
        (json!({"/type": ["system.key.created"]}), "eventTypes"),
        (
            json!({"/data/id": [1.234_567_890_123_456_7e29]}),
            "as strings",
        ),
    ] {
        let said = rig
            .acme
            .try_subscribe("a", &url, json!({"filter": filter}))
            .await
            .is_invalid("filter");
        assert!(said.contains(suggestion), "{filter}: {said}");
    }
    let possible = json!({"/resource": [null], "/resource/region": ["eu"], "/actor/email": [null], "/data/a*b": ["*"]});
    rig.acme
        .subscribe("a", &url, json!({"filter": possible}))
        .await;
}

#[tokio::test]
async fn a_stored_filter_or_rule_that_can_never_match_still_loads_and_can_be_sent_back() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme.subscribe("a", &receiver.url("/"), json!({})).await;
    rig.operator
        .put(
            "/api/event-types/t",
            json!({"schema": {"additionalProperties": false}}),
        )
        .await
        .is(201);
    rig.place.run(
        r#"UPDATE endpoints SET event_filter = '{"/actor/emial": ["a"]}';
           UPDATE event_types SET notify = '{"recipients": ["/absent", "/all/*/id"]}'"#,
    );
    let rig = rig.restart("").await;

    let endpoint = rig.acme.endpoint("a").await;
    assert_eq!(
        rig.acme.edit("a", endpoint).await["filter"],
        json!({"/actor/emial": ["a"]})
    );
    let event_type = rig.operator.get("/api/event-types/t").await.is(200);
    rig.operator
        .put("/api/event-types/t", event_type)
        .await
        .is(200);
}

#[tokio::test]
async fn an_endpoints_filter_on_an_array_matches_if_one_of_its_elements_does() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe(
            "a",
            &receiver.url("/"),
            json!({"filter": {"/data/labels": ["bug", 7]}}),
        )
        .await;
    let labels = [
        json!(["ui", "bug"]),
        json!([7.0]),
        json!("bug"),
        json!(["ui", ["bug"], "7"]),
        json!([]),
    ];
    let events = labels
        .iter()
        .map(|labels| json!({"type": "t", "data": {"labels": labels}}))
        .collect();
    let answer = rig.acme.post("/api/events", events).await.is(202);
    assert_eq!(
        column(answer["data"].as_array().unwrap(), "deliveries"),
        json!([1, 1, 1, 0, 0])
    );
}

#[tokio::test]
async fn a_recipient_that_the_types_schema_rules_out_is_refused_with_a_suggestion() {
    let rig = Rig::start("").await;
    let put = async |fields: Value| rig.operator.put("/api/event-types/t", fields).await;
    let user = json!({"type": "object", "properties": {"id": {"type": "integer"}}, "additionalProperties": false});
    let closed = json!({
        "$defs": {"user": user},
        "properties": {
            "assignee": {"anyOf": [{"$ref": "#/$defs/user"}, {"type": "null"}]},
            "watchers": {"type": "array", "items": {"$ref": "#/$defs/user"}},
            "mentions": {"type": "array", "items": {"type": "string"}},
            "urgent": {"type": "boolean"},
            "extra": {},
        },
        "additionalProperties": false,
    });
    let open = json!({"properties": {"assignee": {"type": "string"}}});
    for (schema, recipient, suggestion) in [
        (&closed, "/asignee/id", "`/assignee/id`"),
        (&closed, "/assignee/ID", "`/assignee/id`"),
        (&closed, "/assignee", "`/assignee/id`"),
        (&closed, "/data/assignee/id", "`/assignee/id`"),
        (&closed, "/watchers/*/id", "wildcard"),
        (&closed, "/watchers", "an array of them"),
        (&closed, "/urgent", "an array of them"),
        (&open, "/data/assignee", "`/assignee`"),
        (&open, "admin", "`role:admin`"),
        (&open, "role:owner", "admin, member"),
    ] {
        let answer = put(json!({"schema": schema, "notify": {"recipients": [recipient]}})).await;
        let said = answer.is_invalid("notify.recipients");
        assert!(said.contains(suggestion), "{recipient}: {said}");
    }

    let possible = [
        "/assignee/id",
        "/watchers/0/id",
        "/mentions",
        "/extra/any/thing",
    ];
    put(json!({"schema": closed, "notify": {"recipients": possible}}))
        .await
        .is(201);
    put(json!({"notify": {"recipients": ["/absent"]}}))
        .await
        .is_invalid("notify.recipients");
    put(json!({"schema": {"type": "string"}}))
        .await
        .is_invalid("notify.recipients");
    put(json!({"schema": open, "notify": {"recipients": ["/undeclared", "/data/object/owner"]}}))
        .await
        .is(200);
}
