use serde_json::json;

use super::{Browser, says};
use crate::rig::{Reply, Rig, eventually};

/// Waits until the chart has these totals.
async fn totals(browser: &Browser, path: &str, successes: u32, failures: u32) {
    let wanted = [
        format!(">{successes} succeeded<"),
        format!(">{failures} failed<"),
    ];
    let has_them = async || {
        Some(browser.page(path).await).filter(|page| wanted.iter().all(|it| page.contains(it)))
    };
    eventually(&format!("{wanted:?} on {path}"), has_them).await;
}

#[tokio::test]
async fn attempts_are_counted_for_their_endpoint_and_for_all_and_outlast_a_restart_but_not_the_retention()
 {
    let rig = Rig::start("").await;
    let (_good, bad) = (
        rig.receiver("good", Reply::Status(204)).await,
        rig.receiver("bad", Reply::Status(500)).await,
    );
    rig.acme
        .edit("bad", json!({"retry": {"delaysSeconds": []}}))
        .await;
    rig.acme.publish_many(3).await;
    rig.acme.count_reaches("bad", "exhausted", 3).await;
    rig.acme.count_reaches("good", "success", 3).await;

    let rig = rig.restart("").await;
    rig.advance(2 * 3600);
    bad.reply(Reply::Status(204));
    rig.acme.publish("t").await;
    let operator = Browser::operator(&rig).await;
    totals(&operator, "/o/acme/endpoints/bad?reach=hour", 1, 0).await;
    for reach in ["day", "week", "month"] {
        totals(
            &operator,
            &format!("/o/acme/endpoints/bad?reach={reach}"),
            1,
            3,
        )
        .await;
    }
    totals(&operator, "/o/acme/endpoints/good", 4, 0).await;
    totals(&operator, "/operator/overview?reach=day", 5, 3).await;

    rig.advance(31 * 86_400);
    eventually("the sweep", async || {
        (rig.advance(60), rig.rows("activity") == 0).1.then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_failing_endpoint_says_why_until_it_works_again() {
    let rig = Rig::start("").await;
    let (receiver, user) = (
        rig.receiver("e", Reply::Status(204)).await,
        Browser::user(&rig, "admin").await,
    );
    rig.acme
        .edit("e", json!({"retry": {"delaysSeconds": []}}))
        .await;
    for (reply, words) in [
        (Reply::Status(401), "Your server refuses our requests"),
        (
            Reply::Redirect(308, "/other".into()),
            "Your server redirects the request",
        ),
        (Reply::Status(503), "Your server is down or overloaded"),
        (Reply::Status(204), "Some events never arrived"),
        (Reply::Status(410), "We have stopped sending"),
    ] {
        receiver.reply(reply);
        rig.acme.publish("t").await;
        eventually(words, async || {
            user.page("/o/acme/endpoints/e")
                .await
                .contains(words)
                .then_some(())
        })
        .await;
    }
    says(
        &Browser::operator(&rig)
            .await
            .page("/operator/endpoints")
            .await,
        "The endpoint answered 410 Gone",
    );
    rig.acme.delete("/api/webhooks/e").await.is(204);
    eventually("the erasure", async || {
        (rig.advance(1), rig.rows("failures") == 0).1.then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_filter_looks_through_a_long_history_in_parts_and_a_long_backlog_is_not_counted_out() {
    let rig = Rig::start("").await;
    let (_receiver, user) = (
        rig.receiver("e", Reply::Status(204)).await,
        Browser::user(&rig, "member").await,
    );
    rig.acme.edit("e", json!({"paused": true})).await;
    for count in [1000; 20] {
        rig.acme.publish("rare").await;
        rig.acme.publish_many(count).await;
    }
    says(&user.page("/o/acme/endpoints").await, ">1,000+<");
    says(&user.page("/o/acme/endpoints/e").await, "10,000+");

    let (mut path, mut found) = (
        Some("/o/acme/endpoints/e/deliveries?eventType=rare".to_owned()),
        Vec::new(),
    );
    while let Some(here) = path {
        let page = user.page(&here).await;
        found.push(page.matches("<code>rare</code>").count());
        let next = page
            .split_once(r#"rel="next" href="/console"#)
            .map(|(_, rest)| rest.split('"').next().unwrap());
        path = next.map(|link| link.replace("&#38;", "&"));
    }
    assert_eq!(found, [19, 1]);
}

#[tokio::test]
async fn a_day_of_the_chart_is_a_day_of_the_calendar() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("e", Reply::Status(204)).await;
    for (count, hours) in [(1, 13), (2, 2), (4, 0)] {
        rig.acme.publish_many(count).await;
        rig.acme.count_reaches("e", "success", 2 * count - 1).await;
        rig.advance(hours * 3600);
    }
    let (operator, path) = (
        Browser::operator(&rig).await,
        "/o/acme/endpoints/e?reach=month",
    );
    totals(&operator, path, 7, 0).await;
    let page = operator.page(path).await;
    ["18 Jul: 3 succeeded", "19 Jul: 4 succeeded"]
        .into_iter()
        .for_each(|words| says(&page, words));
}

#[tokio::test]
async fn an_endpoint_is_healthy_only_once_its_present_url_has_worked() {
    let rig = Rig::start("").await;
    let (receiver, user) = (
        rig.receiver("e", Reply::Status(204)).await,
        Browser::user(&rig, "member").await,
    );
    for count in [1, 2] {
        rig.acme
            .edit("e", json!({"url": receiver.url(&format!("/{count}"))}))
            .await;
        says(&user.page("/o/acme/endpoints").await, ">Ready<");
        rig.acme.publish("t").await;
        rig.acme.count_reaches("e", "success", count).await;
        says(&user.page("/o/acme/endpoints").await, ">Healthy<");
    }
}

#[tokio::test]
async fn the_failure_of_a_system_event_needs_the_scope_that_the_event_does() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("e", Reply::Status(500)).await;
    rig.acme
        .edit("e", json!({"eventTypes": ["system.endpoint.*"]}))
        .await;
    rig.acme.delivery("e", "failed", 1).await;
    for (role, is_shown) in [("admin", true), ("member", false)] {
        assert_eq!(
            Browser::user(&rig, role)
                .await
                .page("/o/acme/endpoints/e")
                .await
                .contains("answered 500"),
            is_shown
        );
    }
}
