use serde_json::json;

use crate::rig::{Receiver, Reply, Rig};

const URL: &str = "https://127.0.0.1:1/unused";

#[tokio::test]
async fn a_strict_catalogue_refuses_unknown_types_until_they_are_added() {
    let rig = Rig::start("strict_catalog = true").await;
    rig.acme
        .post("/api/events", json!({"type": "invoice.paid"}))
        .await
        .is_invalid("type");
    for pattern in ["invoice.paid", "invoice.*"] {
        rig.acme
            .try_subscribe("a", URL, json!({"eventTypes": [pattern]}))
            .await
            .is_invalid("eventTypes");
    }

    let fields = json!({"description": "Paid.", "example": {"total": 5}});
    let entry = rig
        .operator
        .put("/api/event-types/invoice.paid", fields)
        .await
        .is(201);
    assert_eq!(
        (&entry["example"], &entry["organizationOnly"]),
        (&json!({"total": 5}), &json!(false))
    );
    assert_eq!(
        rig.operator
            .put("/api/event-types/invoice.paid", entry.clone())
            .await
            .is(200),
        entry
    );
    assert_eq!(
        rig.operator
            .key("acme", &["inbox:manage"])
            .await
            .list("/api/event-types")
            .await,
        [entry]
    );
    rig.acme.publish("invoice.paid").await;
    rig.acme
        .subscribe("a", URL, json!({"eventTypes": ["invoice.*"]}))
        .await;

    rig.operator
        .delete("/api/event-types/invoice.paid")
        .await
        .is(204);
    rig.acme
        .post("/api/events", json!({"type": "invoice.paid"}))
        .await
        .is_invalid("type");
    rig.operator
        .put("/api/event-types/system.mine", json!({}))
        .await
        .is_invalid("name");
}

#[tokio::test]
async fn a_type_made_organization_only_stops_reaching_resource_endpoints() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme.put("/api/resources/r", json!({})).await.is(201);
    rig.acme
        .subscribe(
            "a",
            &receiver.url("/"),
            json!({"resourceId": "r", "eventTypes": ["t"]}),
        )
        .await;
    let event = json!({"type": "t", "resourceId": "r"});
    assert_eq!(
        rig.acme.post("/api/events", event.clone()).await["deliveries"],
        1
    );
    rig.operator
        .put("/api/event-types/t", json!({"organizationOnly": true}))
        .await
        .is(201);
    assert_eq!(rig.acme.post("/api/events", event).await["deliveries"], 0);
}

#[tokio::test]
async fn tables_follow_the_file_but_what_the_api_set_wins() {
    let file = |version: u32, more: &str| {
        let tables = ["kept", "set", more].map(|name| {
            format!("[event_types.{name}]\ndescription = 'v{version}'\n[plans.{name}]\nmax_endpoints = {version}\n")
        });
        tables.concat()
    };
    let rig = Rig::start(&file(1, "dropped")).await;
    rig.operator
        .put("/api/event-types/set", json!({"description": "mine"}))
        .await
        .is(200);
    rig.operator
        .put("/api/plans/set", json!({"maxEndpoints": 9}))
        .await
        .is(200);

    let rig = rig.restart(&file(2, "added")).await;
    for (name, description, limit) in [
        ("kept", json!("v2"), json!(2)),
        ("set", json!("mine"), json!(9)),
        ("added", json!("v2"), json!(2)),
        ("dropped", json!(null), json!(null)),
    ] {
        assert_eq!(
            rig.operator.get(&format!("/api/event-types/{name}")).await["description"],
            description
        );
        assert_eq!(
            rig.operator.get(&format!("/api/plans/{name}")).await["maxEndpoints"],
            limit
        );
    }
}
