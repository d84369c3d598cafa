//! The operator's forms show conflicts, and all of their errors at once, as a customer's do.

use serde_json::json;

use crate::{
    console::{Browser, assert_contains, shown_field},
    harness::TestServer,
};

#[tokio::test]
async fn each_of_the_operators_forms_shows_a_conflict_before_it_replaces_a_value() {
    let server = TestServer::start("").await;
    let operator = Browser::for_operator(&server).await;

    for (route, path, field, theirs) in [
        (
            "/api/plans/p",
            "/operator/plans/p",
            "maxEndpoints",
            json!(3),
        ),
        (
            "/api/organizations/o",
            "/operator/organizations/o",
            "name",
            json!("3"),
        ),
        (
            "/api/event-types/t",
            "/operator/event-types/edit?name=t",
            "description",
            json!("3"),
        ),
    ] {
        server
            .operator
            .put(route, json!({}))
            .await
            .expect_status(201);
        let page = operator.page(path).await;
        let changed = server.operator.put(route, json!({field: theirs})).await;
        changed.expect_status(200);
        let save = async |page: &str| {
            let form = [
                ("shown", shown_field(page)),
                ("webhooks", "true"),
                (field, "4"),
            ];
            operator.submit(path, &form).await
        };

        let conflict = save(&page).await;

        assert_eq!(conflict.status, 409, "{path}");
        assert_contains(&conflict.text, "someone else changed it to &#34;3&#34;");
        assert_eq!(server.operator.get(route).await[field], theirs);

        assert_eq!(save(&conflict.text).await.status, 303, "{path}");
        assert_ne!(server.operator.get(route).await[field], theirs);
    }
}

#[tokio::test]
async fn each_of_the_operators_forms_marks_every_bad_field_at_once() {
    let server = TestServer::start("").await;
    let operator = Browser::for_operator(&server).await;
    let long = "a".repeat(5000);

    let plan = [
        ("id", "a b"),
        ("maxEndpoints", "many"),
        ("maxConcurrency", "0"),
        ("deliveriesPerMinute", "1.5"),
    ];
    let organization = [("id", "acme"), ("name", &long), ("slug", &long)];
    let event_type = [
        ("name", "system.mine"),
        ("description", &long),
        ("summary", "{{ oops"),
        ("schema", r#"{"type": 7}"#),
        ("example", "{oops"),
        ("notify", "[]"),
    ];
    for (path, form) in [
        ("/operator/plans-new", &plan[..]),
        ("/operator/organizations-new", &organization),
        ("/operator/event-types/new", &event_type),
    ] {
        let response = operator.submit(path, form).await;

        assert_eq!(response.status, 422, "{path}");
        for (field, _) in form {
            let marked = format!(r#"aria-describedby="{field}-notes" aria-invalid="true""#);
            assert_contains(&response.text, &marked);
        }
    }
}
