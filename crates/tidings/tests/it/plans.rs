//! What an organization's plan allows it, and what happens when the plan changes or the
//! organization is suspended.

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::{Receiver, Reply, TestServer};

const UNUSED_URL: &str = "https://127.0.0.1:1/unused";
const ACME: &str = "/api/organizations/acme";

async fn move_to_new_plan(server: &TestServer, id: &str, plan: Value) {
    let operator = &server.operator;
    let path = format!("/api/plans/{id}");
    operator.put(&path, plan).await.expect_status(201);
    operator
        .put(ACME, json!({"planId": id}))
        .await
        .expect_status(200);
}

#[tokio::test]
async fn racing_requests_do_not_pass_the_endpoint_limit_and_a_lower_one_deletes_nothing() {
    let server = TestServer::start("").await;
    let operator = &server.operator;
    move_to_new_plan(&server, "small", json!({"maxEndpoints": 3})).await;

    let mut requests = JoinSet::new();
    for number in 0..20 {
        let acme = server.acme.clone();
        let id = number.to_string();
        requests.spawn(async move { acme.try_create_endpoint(&id, UNUSED_URL, json!({})).await });
    }
    let answers = requests.join_all().await;

    let rejections: Vec<_> = answers
        .iter()
        .filter(|answer| answer.status != 201)
        .collect();
    assert_eq!(rejections.len(), 17);
    for rejection in rejections {
        rejection.expect_problem(403, "endpoint_limit");
    }

    let lower_limit = json!({"maxEndpoints": 1});
    operator
        .put("/api/plans/small", lower_limit)
        .await
        .expect_status(200);
    assert_eq!(server.acme.list("/api/webhooks").await.len(), 3);

    let no_limit = json!({"maxEndpoints": null});
    operator
        .put("/api/plans/small", no_limit)
        .await
        .expect_status(200);
    server
        .acme
        .create_endpoint("20", UNUSED_URL, json!({}))
        .await;
}

#[tokio::test]
async fn a_downgrade_exhausts_and_keeps_endpoints_and_an_upgrade_resumes_with_new_events() {
    // Either the organization moves to another plan, or its plan changes under it.
    for (path, downgrade, upgrade) in [
        (ACME, json!({"planId": "free"}), json!({"planId": "paid"})),
        (
            "/api/plans/paid",
            json!({"webhooks": false}),
            json!({"webhooks": true}),
        ),
    ] {
        let server = TestServer::start("[plans.free]\nwebhooks = false").await;
        let acme = &server.acme;
        move_to_new_plan(&server, "paid", json!({})).await;
        let receiver = server.add_receiver("a", Reply::Status(500)).await;
        acme.publish("before").await;
        acme.wait_for_delivery("a", "failed", 1).await;

        server
            .operator
            .put(path, downgrade)
            .await
            .expect_status(200);

        let exhausted = acme.list_deliveries("a", "status=exhausted").await;
        assert_eq!(exhausted[0]["errorCode"], "plan_required");
        // Events are still accepted and listed, but they are not delivered.
        let accepted = acme.publish("during").await;
        assert_eq!(accepted["id"], acme.list("/api/feed").await[0]["id"]);
        assert_eq!(accepted["deliveries"], 0);
        let answer = acme.try_create_endpoint("b", UNUSED_URL, json!({})).await;
        answer.expect_problem(403, "plan_required");
        assert_eq!(acme.get_endpoint("a").await["active"], true);

        server.operator.put(path, upgrade).await.expect_status(200);
        receiver.set_reply(Reply::Status(204));
        server.advance_secs(3600);
        acme.publish("after").await;

        acme.wait_for_delivery("a", "success", 1).await;
        assert_eq!(receiver.count(), 2);
        assert_eq!(acme.list_deliveries("a", "status=exhausted").await.len(), 1);
    }
}

#[tokio::test]
async fn suspension_holds_all_sending_across_a_restart_until_it_is_lifted() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish("retried").await;
    server.acme.wait_for_delivery("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));

    let suspend = json!({"suspended": true});
    server.operator.put(ACME, suspend).await.expect_status(200);

    assert_eq!(server.acme.publish("held").await["deliveries"], 1);
    server.advance_secs(3600);
    server.wait_for_due_work().await;
    let server = server.restart("").await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);

    let lift = json!({"suspended": false});
    server.operator.put(ACME, lift).await.expect_status(200);

    server.acme.wait_for_deliveries("a", "success", 2).await;
}

#[tokio::test]
async fn a_plans_concurrency_counts_over_all_endpoints() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    let url = receiver.url("/");
    move_to_new_plan(&server, "narrow", json!({"maxConcurrency": 2})).await;
    for id in ["a", "b", "c"] {
        server.acme.create_endpoint(id, &url, json!({})).await;
    }

    server.acme.publish_many(2).await;
    receiver.wait_for_requests(2).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 2);

    let no_limit = json!({"maxConcurrency": null});
    server
        .operator
        .put("/api/plans/narrow", no_limit)
        .await
        .expect_status(200);
    receiver.wait_for_requests(6).await;
}

#[tokio::test]
async fn the_default_plan_applies_to_organizations_that_name_none() {
    let server = TestServer::start("default_plan = 'free'\n[plans.free]\nwebhooks = false").await;

    let answer = server
        .acme
        .try_create_endpoint("a", UNUSED_URL, json!({}))
        .await;
    answer.expect_problem(403, "plan_required");

    let answer = server.operator.delete("/api/plans/free").await;
    answer.expect_problem(409, "conflict");

    move_to_new_plan(&server, "paid", json!({})).await;
    server
        .acme
        .create_endpoint("a", UNUSED_URL, json!({}))
        .await;
}

#[tokio::test]
async fn a_put_keeps_what_it_leaves_out_and_a_plan_in_use_stays() {
    const PLAN: &str = "/api/plans/paid";
    let server = TestServer::start("").await;
    let operator = &server.operator;

    // An organization cannot be created on a plan that does not exist.
    let absent_plan = json!({"planId": "absent"});
    let answer = operator.put("/api/organizations/new", absent_plan).await;
    answer.expect_invalid("planId");
    let answer = operator.get("/api/organizations/new").await;
    answer.expect_problem(404, "not_found");

    // An organization and a plan each keep their other fields, and can be sent back as they are.
    move_to_new_plan(&server, "paid", json!({"maxEndpoints": 5})).await;
    let acme = operator
        .put(ACME, json!({"name": "Acme"}))
        .await
        .expect_status(200);
    assert_eq!(acme["slug"], "acme");
    assert_eq!(acme["planId"], "paid");
    assert_eq!(acme["suspended"], false);
    assert_eq!(
        operator.put(ACME, acme.clone()).await.expect_status(200),
        acme
    );

    let change = json!({"maxConcurrency": 9});
    let plan = operator.put(PLAN, change).await.expect_status(200);
    assert_eq!(plan["webhooks"], true);
    assert_eq!(plan["maxEndpoints"], 5);
    assert_eq!(
        operator.put(PLAN, plan.clone()).await.expect_status(200),
        plan
    );

    // The plan can be deleted only once no organization is on it.
    operator.delete(PLAN).await.expect_problem(409, "conflict");
    operator
        .put(ACME, json!({"planId": null}))
        .await
        .expect_status(200);
    operator.delete(PLAN).await.expect_status(204);
}
