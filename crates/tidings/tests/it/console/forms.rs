use serde_json::json;

use super::{Browser, says};
use crate::rig::{Receiver, Reply, Rig, text};

#[tokio::test]
async fn a_form_makes_what_the_api_would_and_sent_twice_makes_one() {
    let rig = Rig::start("").await;
    let (receiver, user) = (
        Receiver::start(Reply::Status(204)).await,
        Browser::user(&rig, "admin").await,
    );
    let url = format!(" {} ", receiver.url("/"));
    let mut form = vec![
        ("id", "e"),
        ("url", &*url),
        ("description", "one\r\ntwo"),
        ("eventTypes", ""),
        ("eventTypes", "a"),
        ("otherTypes", "b.*, c,d  e"),
        ("format", "standard"),
        ("signatures", "standard"),
        ("authHeader.name", "X-Key"),
        ("retry.delaysSeconds", "5,10, 20"),
        ("rateLimitPerSecond", " 7"),
        ("ordered", "true"),
        ("filter", r#"{"/type": ["a"]}"#),
        ("authHeader.value", "first"),
    ];
    says(
        &user.submit("/o/acme/endpoints-new", &form).await.text,
        "whsec_",
    );
    assert_eq!(
        user.submit("/o/acme/endpoints-new", &form).await.status,
        409
    );
    let made = rig.acme.endpoint("e").await;
    let expected = json!({
        "description": "one\ntwo", "eventTypes": ["a", "b.*", "c,d", "e"], "authHeaderName": "X-Key", "rateLimitPerSecond": 7,
        "retry": {"delaysSeconds": [5, 10, 20], "timeoutSeconds": null}, "ordered": true, "filter": {"/type": ["a"]},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&made[field], value, "{field}"));

    // With no value, the header keeps the one that it has.
    let page = user.page("/o/acme/endpoints/e/settings").await;
    let shown = page
        .split_once(r#"name="shown" value=""#)
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap();
    form.pop();
    form.push(("shown", shown));
    assert_eq!(
        user.submit("/o/acme/endpoints/e/settings", &form)
            .await
            .status,
        303
    );
    rig.acme.publish("a").await;
    assert_eq!(receiver.wait_for(1).await[0].header("x-key"), "first");
    assert!(
        !user
            .page("/o/acme/endpoints/e/settings")
            .await
            .contains("first")
    );
}

#[tokio::test]
async fn a_refused_form_keeps_what_was_typed_and_says_what_is_wrong_beside_the_field() {
    let rig = Rig::start("").await;
    let operator = Browser::operator(&rig).await;
    rig.operator
        .put("/api/plans/taken", json!({"maxEndpoints": 3}))
        .await
        .is(201);
    for (path, field, typed, fault) in [
        (
            "/o/acme/endpoints-new",
            "url",
            "https://user:pw@a.example",
            "URL must",
        ),
        (
            "/o/acme/endpoints-new",
            "maxConcurrency",
            "many",
            "Concurrency must be a whole number",
        ),
        (
            "/o/acme/endpoints-new",
            "retry.delaysSeconds",
            "30s",
            "Retry delays item 0 must be a whole number",
        ),
        (
            "/o/acme/endpoints-new",
            "filter",
            "{oops",
            "Filter is not valid JSON",
        ),
        (
            "/o/acme/endpoints-new",
            "otherTypes",
            "user*",
            "Other types cannot have",
        ),
        ("/operator/plans-new", "id", "..", "Id must be"),
        ("/operator/plans-new", "id", "taken", "Id is taken"),
        (
            "/operator/organizations-new",
            "id",
            "a b",
            "Id must be 1 to 128",
        ),
        (
            "/operator/event-types/new",
            "name",
            "system.mine",
            "Name must not begin with",
        ),
        (
            "/operator/keys",
            "expiresAt",
            "2001-01-01T00:00",
            "Expiry must be in the future",
        ),
    ] {
        let answer = operator
            .submit(
                path,
                &[
                    (field, typed),
                    ("eventTypes", "*"),
                    ("scopes", "event:read"),
                ],
            )
            .await;
        assert_eq!(answer.status, 422, "{field}");
        let marked = format!(r#"aria-describedby="{field}-notes" aria-invalid="true""#);
        [typed, fault, &marked]
            .into_iter()
            .for_each(|words| says(&answer.text, words));
    }
    assert_eq!(
        rig.operator.get("/api/plans/taken").await["maxEndpoints"],
        3
    );
    says(
        &operator.get("/o/acme/events?since=yesterday").await.text,
        "From must be",
    );
    assert_eq!(
        operator
            .submit("/operator/plans-new", &[("id", &"a".repeat(1 << 20))])
            .await
            .status,
        413
    );
}

#[tokio::test]
async fn times_are_shown_and_read_on_the_visitors_clock() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("e", Reply::Status(204)).await;
    let stranger = Browser::new(&rig);
    let told = stranger
        .submit("/preferences", &[("zone", "Asia/Kolkata")])
        .await;
    let entered = stranger
        .submit(&super::link(&rig, "admin").await, &[])
        .await;
    let cookies = [told, entered].map(|it| {
        it.headers["set-cookie"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned()
    });
    let user = Browser(stranger.0.with("cookie", &cookies.join("; ")));
    says(&user.page("/o/acme/events").await, "18 Jul, 15:30:00");

    let form = [
        ("since", "2026-07-18T15:00"),
        ("zone", "Asia/Kolkata"),
        ("include", "missing"),
    ];
    assert_eq!(
        user.submit("/o/acme/endpoints/e/replays", &form)
            .await
            .status,
        303
    );
    assert_eq!(
        rig.acme.list("/api/webhooks/e/replays").await[0]["since"],
        "2026-07-18T09:30:00.000Z"
    );
}

#[tokio::test]
async fn a_replay_leaves_out_events_from_before_the_endpoint_unless_they_are_asked_for() {
    let rig = Rig::start("").await;
    rig.acme.publish("t").await;
    let _receiver = rig.receiver("e", Reply::Status(204)).await;
    let user = Browser::user(&rig, "admin").await;
    let mut form = vec![
        ("since", "2026-07-18T09:00"),
        ("zone", "UTC"),
        ("include", "missing"),
    ];
    for queued in [0, 1] {
        assert_eq!(
            user.submit("/o/acme/endpoints/e/replays", &form)
                .await
                .status,
            303
        );
        let id = rig.acme.list("/api/webhooks/e/replays").await[0]["id"].take();
        assert_eq!(
            rig.acme
                .replayed(&format!("/api/webhooks/e/replays/{}", id.as_str().unwrap()))
                .await,
            queued
        );
        form.push(("earlier", "true"));
    }
}

#[tokio::test]
async fn a_body_is_downloaded_byte_for_byte_and_never_as_a_page() {
    let rig = Rig::start("default_format = 'raw'").await;
    let (receiver, user) = (
        rig.receiver("e", Reply::Status(204)).await,
        Browser::user(&rig, "member").await,
    );
    let headers = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "s"),
        ("ce-type", "t"),
        ("content-type", "text/html"),
    ];
    let publisher = headers
        .iter()
        .fold(rig.acme.clone(), |api, (name, value)| api.with(name, value));
    publisher
        .publish_text("\r\n<script>1</script>")
        .await
        .is(202);
    let path = format!(
        "/o/acme/endpoints/e/deliveries/{}",
        text(&rig.acme.delivery("e", "success", 1).await["id"])
    );

    says(&user.page(&path).await, "&#60;script&#62;1");
    let body = user.get(&format!("{path}/body")).await;
    assert_eq!(body.text, receiver.received()[0].text());
    assert_eq!(body.headers["content-type"], "application/octet-stream");
}

#[tokio::test]
async fn search_finds_an_event_by_its_id_or_that_of_a_delivery() {
    let rig = Rig::start("").await;
    let (_receiver, user) = (
        rig.receiver("e", Reply::Status(204)).await,
        Browser::user(&rig, "member").await,
    );
    rig.acme
        .emit(json!({"type": "t", "id": "evt-1", "subject": "Sought"}))
        .await;
    for id in [
        "evt-1",
        text(&rig.acme.delivery("e", "success", 1).await["id"]),
    ] {
        says(
            &user.page(&format!("/o/acme/events?q=+{id}")).await,
            "Sought",
        );
    }
    says(
        &user.page("/o/acme/events?q=evt-2").await,
        "Nothing matches",
    );
}
