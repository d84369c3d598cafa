//! The templates that summarize an event in one line, and the summaries of the presets' own
//! examples.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer, as_str, field_values};

#[tokio::test]
async fn a_summary_is_one_line_from_the_template_or_else_a_plain_sentence() {
    let server = TestServer::start("").await;
    let event = json!({
        "type": "issue.opened",
        "subject": "A-1",
        "actor": {"name": "Support"},
        "data": {
            "key": "<b>A-1</b>\n\0{{ 7 * 7 }}",
            "none": null,
            "long": "ż".repeat(400_000),
            "many": vec![1; 500],
        },
    });
    server.acme.publish_event(event).await;

    let plain = "Issue opened: A-1, by Support.";
    for (template, expected) in [
        (
            "{{ actor.name }} opened {{ data.key }}",
            "Support opened <b>A-1</b> {{ 7 * 7 }}",
        ),
        (
            "{{ actor.email or 'Someone' }} {{ data.none | default('-') }}\
             {% if data.absent %}!{% endif %}",
            "Someone -",
        ),
        (
            "{{ data.long | truncate(4) }} {{ data.long | truncate(length=2) | urlencode }}",
            "żżż… %C5%BC%E2%80%A6",
        ),
        (
            "{% for at in range(2) %}{{ data.many[at] | tojson }}{% endfor %}",
            "11",
        ),
        ("/issues/{{ data.none | urlencode }}", plain),
        ("{{ data.long }}", &("ż".repeat(299) + "…")),
        ("Opened {{ data.absent }}", plain),
        ("Opened {{ data.none }}", plain),
        ("Opened {{ data.absent.deeper | upper }}", plain),
        ("{% if data.absent %}!{% endif %}", plain),
        (
            "{% for a in data.many %}{% for b in data.many %}{% endfor %}{% endfor %}Done",
            plain,
        ),
        ("{{ data.long * 100 }}", plain),
    ] {
        let fields = json!({"summary": template});
        let event_type = server
            .operator
            .put("/api/event-types/issue.opened", fields)
            .await;
        assert_eq!(event_type["summary"], template);

        let feed = server.acme.list("/api/feed").await;
        assert_eq!(feed[0]["summary"], expected, "{template}");
    }

    server
        .acme
        .publish_raw(r#"{"type": "issue.opened", "data": 1e999}"#)
        .await
        .expect_status(202);
    let answer = server.acme.get("/api/events/2").await;
    assert!(answer.text.contains(r#""summary":"Issue opened.""#));
}

#[tokio::test]
async fn an_endpoints_filter_sees_the_summary() {
    let server = TestServer::start("event_types.t.summary = 'Of {{ data }}'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"filter": {"/summary": ["Of 1"]}});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    let batch = json!([{"type": "t", "data": 1}, {"type": "t", "data": 2}]);
    let answer = server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);

    let accepted = answer["data"].as_array().unwrap();
    assert_eq!(field_values(accepted, "deliveries"), json!([1, 0]));
}

#[tokio::test]
async fn a_bad_template_or_rule_is_refused_and_a_good_one_can_be_sent_back() {
    let server = TestServer::start("").await;
    let long_loop = "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}";

    for (fields, field) in [
        (json!({"summary": "{{ actor.name"}), "summary"),
        (json!({"summary": "{{ subject | shout }}"}), "summary"),
        (
            json!({"summary": "{{ subject | truncate(3, true) }}"}),
            "summary",
        ),
        (json!({"summary": "{{ key }}"}), "summary"),
        (json!({"summary": "{% include 'other' %}"}), "summary"),
        (json!({"summary": long_loop}), "summary"),
        (json!({"summary": "(".repeat(5000)}), "summary"),
        (
            json!({"summary": format!("{{{{ {} }}}}", "(".repeat(4000))}),
            "summary",
        ),
        (json!({"notify": {"title": "{% if %}"}}), "notify.title"),
        (json!({"notify": {"tone": "loud"}}), "notify.tone"),
        (
            json!({"notify": {"recipients": ["role:owner"]}}),
            "notify.recipients",
        ),
        (
            json!({"notify": {"recipients": ["assignee.id"]}}),
            "notify.recipients",
        ),
        (json!({"notify": {"tittle": "a"}}), "notify.tittle"),
    ] {
        server
            .operator
            .put("/api/event-types/t", fields)
            .await
            .expect_invalid(field);
    }

    let fields = json!({
        "audit": true,
        "summary": "a",
        "notify": {"recipients": ["/a", "role:admin"], "title": "b"},
    });
    let stored = server
        .operator
        .put("/api/event-types/t", fields.clone())
        .await
        .expect_status(201);
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(stored[name], *value, "{stored}");
    }

    let sent_back = server
        .operator
        .put("/api/event-types/t", stored.clone())
        .await;
    assert_eq!(sent_back.expect_status(200), stored);
}

/// Publishes each type's example, and returns the summaries in the order of the types' names.
async fn summaries_of_examples(server: &TestServer) -> Value {
    server
        .acme
        .put("/api/resources/r?publish=false", json!({"name": "Support"}))
        .await
        .expect_status(201);

    // The feed lists the newest event first, so the types are published in reverse order.
    let mut types = server.acme.list("/api/event-types").await;
    types.sort_by_key(|entry| std::cmp::Reverse(as_str(&entry["name"]).to_owned()));
    for entry in types {
        let event = json!({"type": entry["name"], "data": entry["example"], "resourceId": "r"});
        server.acme.publish_event(event).await;
    }

    server.wait_for_readers().await;
    field_values(&server.acme.list("/api/feed").await, "summary")
}

#[tokio::test]
async fn broodnets_events_read_well_are_audited_and_ask_the_admins_for_consent() {
    let server = TestServer::start("preset = 'broodnet'").await;

    let expected = json!([
        "An e-mail from offers@example.net was blocked at Support.",
        "Support received an e-mail from customer@example.com about “Account access”.",
        "Support sent an e-mail to customer@example.com about “Re: Account access”.",
        "The mailbox Support was created.",
        "The mailbox Support was deleted.",
        "An administrator approved sending e-mail to partner@example.org.",
        "An administrator denied sending e-mail to stranger@example.net.",
        "Support asks for consent to write to partner@example.org.",
    ]);
    assert_eq!(summaries_of_examples(&server).await, expected);

    let admin = server.operator.client_for_user("u", "admin").await;
    let inbox = admin.list("/api/inbox").await;
    assert_eq!(field_values(&inbox, "title"), json!([expected[7]]));
    assert_eq!(admin.list("/api/audit").await.len(), 8);

    server
        .acme
        .publish_event(json!({"type": "email_sent"}))
        .await;
    assert_eq!(
        admin.list("/api/feed").await[0]["summary"],
        "A mailbox sent an e-mail."
    );
}

#[tokio::test]
async fn skriblys_events_read_well() {
    let server = TestServer::start("preset = 'skribly'").await;

    let expected = json!([
        "The agent session session-42 completed after 310 s.",
        "An agent began the session session-42 on ACME-7.",
        "The project Support was created.",
        "The project Support was deleted.",
        "The summarize task task-7 succeeded.",
        "Someone logged 45 min on ACME-7 (review).",
        "support commented on ACME-7: The export is empty",
        "Someone opened ACME-7: The export is empty",
        "admin deleted ACME-7: The export is empty",
        "Someone updated ACME-7: The export is empty",
    ]);
    assert_eq!(summaries_of_examples(&server).await, expected);
}

#[tokio::test]
async fn the_key_with_which_json_could_nest_without_limit_is_refused() {
    let server = TestServer::start("").await;
    let binary_mode = server
        .acme
        .with_header("ce-specversion", "1.0")
        .with_header("ce-id", "1")
        .with_header("ce-source", "s")
        .with_header("ce-type", "t");

    for key in [
        r#""$serde_json::private::RawValue""#,
        r#""\u0024serde_json::private::Raw\u0056alue""#,
    ] {
        for api in [&server.acme, &binary_mode] {
            api.publish_raw(format!(r#"{{"type": "t", "data": {{{key} : "[]"}}}}"#))
                .await
                .expect_invalid("body");
        }

        // The same text is harmless in a body that is not JSON, and as a value.
        binary_mode
            .with_header("content-type", "text/plain")
            .with_header("ce-id", &key.len().to_string())
            .publish_raw(format!("{key}:"))
            .await
            .expect_status(202);

        server
            .acme
            .publish_raw(format!(r#"{{"type": "t", "data": {{"$ref": {key}}}}}"#))
            .await
            .expect_status(202);
    }
}

#[tokio::test]
async fn a_number_prints_with_its_published_digits_and_still_computes() {
    let server = TestServer::start("").await;
    let data = r#"{
        "price": 19.90,
        "same": 19.9,
        "order": 98765432109876543210,
        "huge": 1e999,
        "rate": 1.50E-3,
        "long": 1234567890123456789012345678901234567890123,
        "lines": [{"sum": 2.50}, {"sum": 2.500}]
    }"#;
    let notify = json!({
        "recipients": ["/order"],
        "title": "{{ data.price }}",
        "url": "/{{ data.order | urlencode }}",
    });
    server
        .operator
        .put("/api/event-types/t", json!({"notify": notify}))
        .await
        .expect_status(201);
    server
        .acme
        .publish_raw(format!(r#"{{"type": "t", "data": {data}}}"#))
        .await
        .expect_status(202);

    for (template, expected) in [
        (
            "{{ data.price }} {{ data.same }} {{ data.price }}",
            "19.90 19.9 19.90",
        ),
        (
            "{{ data.order }} {{ data.order + 1 }}",
            "98765432109876543210 98765432109876543211",
        ),
        (
            "{{ data.huge }} {{ data.rate }} {{ data.long }}",
            "1e999 1.50E-3 1234567890123456789012345678901234567890123",
        ),
        (
            "{{ '$' ~ data.price ~ '/' ~ data.same }} ~ {{ data.lines[0].sum ~ '~' }}",
            "$19.90/19.9 ~ 2.50~",
        ),
        (
            "{{ 'x' ~ data.price * 2 ~ 'y' }} {{ 2 * data.price ~ '' }}",
            "x39.8y 39.8",
        ),
        (
            "{{ data.price | string }} {{ data.price | replace('.', ',') }}",
            "19.90 19,90",
        ),
        (
            "{% for line in data.lines %}{{ line.sum }} {% endfor %}",
            "2.50 2.500",
        ),
        (
            "{{ [data.price, 1] | join('+') }} {{ data.lines[:1] | map(attribute='sum') | join }}",
            "19.90+1 2.50",
        ),
        (
            "{% set price = data.price %}{{ data.absent or price }} {{ data.price | default(0) }}",
            "19.90 19.90",
        ),
        (
            "{{ 'dear' if data.price > 10 and data.price == data.same and data.price is number }}",
            "dear",
        ),
        (
            "{{ data.price | round(1) }} {{ '%.3f' | format(data.price) }} {{ data.price | int }}",
            "19.9 19.900 19",
        ),
        (
            "{{ data.lines | sum(attribute='sum') }} {{ data.lines | length }}",
            "5.0 2",
        ),
    ] {
        server
            .operator
            .put("/api/event-types/t", json!({"summary": template}))
            .await
            .expect_status(200);

        let feed = server.acme.list("/api/feed").await;
        assert_eq!(feed[0]["summary"], expected, "{template}");
    }

    server.wait_for_readers().await;
    let inbox = server
        .acme
        .list("/api/inbox?userId=98765432109876543210")
        .await;
    assert_eq!(inbox[0]["title"], "19.90");
    assert_eq!(inbox[0]["url"], "/98765432109876543210");
}
