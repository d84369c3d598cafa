use serde_json::json;

use super::{Browser, says};
use crate::rig::{Reply, Rig, text};

#[tokio::test]
async fn no_page_shows_a_member_the_secret_parts_of_a_url() {
    let rig = Rig::start("").await;
    let receiver = rig
        .receiver(
            "e",
            Reply::Body(
                404,
                "Cannot POST /in/x7Kp2mQ9vB4nR6tZ?code=hush-hush".into(),
            ),
        )
        .await;
    rig.acme
        .edit(
            "e",
            json!({"url": receiver.url("/in/x7Kp2mQ9vB4nR6tZ?code=hush-hush")}),
        )
        .await;
    let event = format!("events/{}", rig.acme.publish("t").await["sequence"]);
    let delivery = format!(
        "endpoints/e/deliveries/{}",
        text(&rig.acme.delivery("e", "failed", 1).await["id"])
    );

    let member = Browser::user(&rig, "member").await;
    for path in [
        "endpoints",
        "endpoints/e",
        "endpoints/e/deliveries",
        "endpoints/e/replays",
        &delivery,
        &event,
    ] {
        let page = member.page(&format!("/o/acme/{path}")).await;
        says(&page, "code=***");
        assert!(
            !page.contains("x7Kp2mQ9vB4nR6tZ") && !page.contains("hush"),
            "{path}: {page}"
        );
    }
    let admin = Browser::user(&rig, "admin").await;
    says(
        &admin.page("/o/acme/endpoints/e/settings").await,
        "/in/x7Kp2mQ9vB4nR6tZ?code=hush-hush",
    );
    rig.until_read().await;
    for path in ["audit", &event] {
        let page = admin.page(&format!("/o/acme/{path}")).await;
        assert!(
            page.contains("code=***") && !page.contains("hush"),
            "{path}: {page}"
        );
    }
}

#[tokio::test]
async fn the_form_asks_for_the_header_again_when_the_url_moves_to_another_site() {
    const SETTINGS: &str = "/o/acme/endpoints/e/settings";
    let rig = Rig::start("").await;
    let header = json!({"name": "X-Key", "value": "first"});
    rig.acme
        .subscribe("e", "http://127.0.0.1:1/", json!({"authHeader": header}))
        .await;
    let admin = Browser::user(&rig, "admin").await;
    let page = admin.page(SETTINGS).await;
    let shown = page
        .split_once(r#"name="shown" value=""#)
        .unwrap()
        .1
        .split_once('"')
        .unwrap()
        .0;
    let save = async |value| {
        let fields = [
            ("shown", shown),
            ("url", "http://127.0.0.1:2/"),
            ("eventTypes", "*"),
            ("signatures", "standard"),
            ("authHeader.name", "X-Key"),
            ("authHeader.value", value),
        ];
        admin.submit(SETTINGS, &fields).await
    };

    let refused = save("").await;
    assert_eq!(refused.status, 422);
    says(&refused.text, "Header value must be entered again");
    says(&refused.text, "<details open>");
    assert!(
        !refused.text.contains("secret:read") && !refused.text.contains("null"),
        "{}",
        refused.text
    );
    assert_eq!(save("second").await.status, 303);
}
