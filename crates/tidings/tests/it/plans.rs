use serde_json::json;
use tokio::task::JoinSet;

use crate::rig::{Receiver, Reply, Rig};

const URL: &str = "https://127.0.0.1:1/unused";

async fn move_to_plan(rig: &Rig, id: &str, plan: serde_json::Value) {
    rig.operator
        .put(&format!("/api/plans/{id}"), plan)
        .await
        .is(201);
    rig.operator
        .put("/api/organizations/acme", json!({"planId": id}))
        .await
        .is(200);
}

#[tokio::test]
async fn racing_requests_do_not_pass_the_endpoint_limit_and_a_lower_one_deletes_nothing() {
    let rig = Rig::start("").await;
    move_to_plan(&rig, "small", json!({"maxEndpoints": 3})).await;
    let create = |number: u32| {
        let acme = rig.acme.clone();
        async move {
            acme.try_subscribe(&number.to_string(), URL, json!({}))
                .await
        }
    };
    let mut answers = (0..20).map(create).collect::<JoinSet<_>>().join_all().await;
    answers.retain(|answer| answer.status != 201);
    assert_eq!(answers.len(), 17);
    answers
        .into_iter()
        .for_each(|answer| drop(answer.is_problem(403, "endpoint_limit")));

    rig.operator
        .put("/api/plans/small", json!({"maxEndpoints": 1}))
        .await
        .is(200);
    assert_eq!(rig.acme.list("/api/webhooks").await.len(), 3);
    rig.operator
        .put("/api/plans/small", json!({"maxEndpoints": null}))
        .await
        .is(200);
    create(20).await.is(201);
}

#[tokio::test]
async fn a_downgrade_exhausts_and_keeps_endpoints_and_an_upgrade_resumes_with_new_events() {
    // The organization moves to another plan, or its plan changes under it.
    for (path, down, up) in [
        (
            "/api/organizations/acme",
            json!({"planId": "free"}),
            json!({"planId": "paid"}),
        ),
        (
            "/api/plans/paid",
            json!({"webhooks": false}),
            json!({"webhooks": true}),
        ),
    ] {
        let rig = Rig::start("[plans.free]\nwebhooks = false").await;
        move_to_plan(&rig, "paid", json!({})).await;
        let receiver = rig.receiver("a", Reply::Status(500)).await;
        rig.acme.publish("before").await;
        rig.acme.delivery("a", "failed", 1).await;

        rig.operator.put(path, down).await.is(200);
        assert_eq!(
            rig.acme.deliveries("a", "status=exhausted").await[0]["errorCode"],
            "plan_required"
        );
        let during = rig.acme.publish("during").await;
        assert_eq!(
            (&during["id"], &during["deliveries"]),
            (&rig.acme.list("/api/feed").await[0]["id"], &json!(0))
        );
        rig.acme
            .try_subscribe("b", URL, json!({}))
            .await
            .is_problem(403, "plan_required");
        assert_eq!(
            rig.acme.get("/api/webhooks/a").await.is(200)["active"],
            true
        );

        rig.operator.put(path, up).await.is(200);
        receiver.reply(Reply::Status(204));
        rig.advance(3600);
        rig.acme.publish("after").await;
        rig.acme.delivery("a", "success", 1).await;
        assert_eq!(
            (
                receiver.count(),
                rig.acme.deliveries("a", "status=exhausted").await.len()
            ),
            (2, 1)
        );
    }
}

#[tokio::test]
async fn suspension_holds_all_sending_across_a_restart_until_it_is_lifted() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("retried").await;
    rig.acme.delivery("a", "failed", 1).await;
    receiver.reply(Reply::Status(204));

    rig.operator
        .put("/api/organizations/acme", json!({"suspended": true}))
        .await
        .is(200);
    assert_eq!(rig.acme.publish("held").await["deliveries"], 1);
    rig.advance(3600);
    rig.settle().await;
    let rig = rig.restart("").await;
    rig.settle().await;
    assert_eq!(receiver.count(), 1);

    rig.operator
        .put("/api/organizations/acme", json!({"suspended": false}))
        .await
        .is(200);
    rig.acme.count_reaches("a", "success", 2).await;
}

#[tokio::test]
async fn a_plans_concurrency_counts_over_all_endpoints() {
    let (rig, receiver) = (Rig::start("").await, Receiver::start(Reply::Hang).await);
    move_to_plan(&rig, "narrow", json!({"maxConcurrency": 2})).await;
    for id in ["a", "b", "c"] {
        rig.acme.subscribe(id, &receiver.url("/"), json!({})).await;
    }
    rig.acme
        .post("/api/events", json!([{"type": "t"}, {"type": "t"}]))
        .await
        .is(202);
    receiver.wait_for(2).await;
    rig.settle().await;
    assert_eq!(receiver.count(), 2);
    rig.operator
        .put("/api/plans/narrow", json!({"maxConcurrency": null}))
        .await
        .is(200);
    receiver.wait_for(6).await;
}

#[tokio::test]
async fn the_default_plan_applies_to_organizations_that_name_none() {
    let rig = Rig::start("default_plan = 'free'\n[plans.free]\nwebhooks = false").await;
    rig.acme
        .try_subscribe("a", URL, json!({}))
        .await
        .is_problem(403, "plan_required");
    rig.operator
        .delete("/api/plans/free")
        .await
        .is_problem(409, "conflict");
    move_to_plan(&rig, "paid", json!({})).await;
    rig.acme.subscribe("a", URL, json!({})).await;
}

#[tokio::test]
async fn a_put_keeps_what_it_leaves_out_and_a_plan_in_use_stays() {
    let rig = Rig::start("").await;
    rig.operator
        .put("/api/organizations/new", json!({"planId": "absent"}))
        .await
        .is_invalid("planId");
    rig.operator
        .get("/api/organizations/new")
        .await
        .is_problem(404, "not_found");
    move_to_plan(&rig, "paid", json!({"maxEndpoints": 5})).await;

    let acme = rig
        .operator
        .put("/api/organizations/acme", json!({"name": "Acme"}))
        .await
        .is(200);
    assert_eq!(
        (&acme["slug"], &acme["planId"], &acme["suspended"]),
        (&json!("acme"), &json!("paid"), &json!(false))
    );
    assert_eq!(
        rig.operator
            .put("/api/organizations/acme", acme.clone())
            .await
            .is(200),
        acme
    );
    let plan = rig
        .operator
        .put("/api/plans/paid", json!({"maxConcurrency": 9}))
        .await
        .is(200);
    assert_eq!(
        (&plan["webhooks"], &plan["maxEndpoints"]),
        (&json!(true), &json!(5))
    );
    assert_eq!(
        rig.operator
            .put("/api/plans/paid", plan.clone())
            .await
            .is(200),
        plan
    );

    rig.operator
        .delete("/api/plans/paid")
        .await
        .is_problem(409, "conflict");
    rig.operator
        .put("/api/organizations/acme", json!({"planId": null}))
        .await
        .is(200);
    rig.operator.delete("/api/plans/paid").await.is(204);
}
