//! What Broodnet documents of its webhooks, under the `broodnet` preset.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::rig::{Api, Authority, Installation, Receiver, Reply, Rig, SECRET, text};

const PRESET: &str = "preset = 'broodnet'";

async fn add_mailbox(api: &Api, id: &str) {
    let attributes = json!({"address": "support@acme.example", "localPart": "support", "domain": "acme.example"});
    api.put(
        &format!("/api/resources/{id}?publish=false"),
        json!({"name": "Support", "attributes": attributes}),
    )
    .await
    .is(201);
}

#[tokio::test]
async fn the_envelope_and_headers_are_the_documented_ones() {
    let rig = Rig::start(PRESET).await;
    rig.operator
        .put(
            "/api/organizations/acme",
            json!({"name": "Acme Agents", "slug": "acme-agents"}),
        )
        .await
        .is(200);
    add_mailbox(&rig.acme, "support").await;
    let receiver = rig.receiver("all", Reply::Status(200)).await;
    let event = json!({
        "id": "event-1", "type": "email_received", "time": "2026-07-18T11:30:00+02:00", "mailboxId": "support",
        "actor": {"type": "system", "id": "dovecot", "name": "Dovecot"}, "recipients": ["never-sent"],
        "data": {"from": "customer@example.com", "subject": "Account access"},
    });
    rig.acme.post("/api/events", event).await.is(202);

    let request = receiver.request(1).await;
    let expected = concat!(
        r#"{"id":"event-1","type":"email_received","occurredAt":"2026-07-18T09:30:00.000Z","#,
        r#""organization":{"id":"acme","name":"Acme Agents","slug":"acme-agents"},"#,
        r#""mailbox":{"id":"support","name":"Support","address":"support@acme.example","localPart":"support","#,
        r#""domain":"acme.example"},"#,
        r#""actor":{"type":"system","id":"dovecot","name":"Dovecot","email":null,"address":null},"#,
        r#""data":{"from":"customer@example.com","subject":"Account access"}}"#,
    );
    assert_eq!(request.text(), expected);
    assert!(request.is_signed_with(SECRET));

    let delivery = rig.acme.delivery("all", "success", 1).await;
    let mut headers: Vec<_> = request
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
        .collect();
    headers.sort();
    assert_eq!(
        headers,
        [
            ("content-length", &*expected.len().to_string()),
            ("content-type", "application/json"),
            ("host", &receiver.address.to_string()),
            ("user-agent", "Broodnet-Webhooks/1.0"),
            ("webhook-id", text(&delivery["id"])),
            ("webhook-signature", request.header("webhook-signature")),
            ("webhook-timestamp", "1784368800"),
            ("x-broodnet-event", "email_received"),
            ("x-broodnet-organization", "acme"),
            ("x-broodnet-sequence", "3"),
        ]
    );
}

#[tokio::test]
async fn an_event_with_no_mailbox_actor_or_data_has_nulls() {
    let rig = Rig::start(PRESET).await;
    let receiver = rig.receiver("all", Reply::Status(204)).await;
    rig.acme
        .post("/api/events", json!({"type": "outbound_consent_approved"}))
        .await
        .is(202);
    let nulls = r#""mailbox":null,"actor":{"type":"system","id":null,"name":null,"email":null,"address":null},"data":null}"#;
    assert!(receiver.request(1).await.text().ends_with(nulls));
}

#[tokio::test]
async fn each_of_the_eight_events_goes_where_the_routing_table_says() {
    let (rig, receiver) = (
        Rig::start(PRESET).await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe("organization", &receiver.url("/"), json!({}))
        .await;
    for mailbox in ["support", "sales"] {
        add_mailbox(&rig.acme, mailbox).await;
        rig.acme
            .subscribe(mailbox, &receiver.url("/"), json!({"mailboxId": mailbox}))
            .await;
    }
    let table = [
        ("email_received", true),
        ("email_sent", true),
        ("email_blocked", true),
        ("mailbox_created", false),
        ("mailbox_deleted", false),
        ("outbound_consent_requested", true),
        ("outbound_consent_approved", false),
        ("outbound_consent_denied", false),
    ];
    assert_eq!(rig.acme.list("/api/event-types").await.len(), table.len());

    for (event_type, reaches_mailbox) in table {
        rig.acme
            .post(
                "/api/events",
                json!({"type": event_type, "mailboxId": "support"}),
            )
            .await
            .is(202);
        rig.acme.publish(event_type).await;
        let count = async |endpoint| {
            rig.acme
                .deliveries(endpoint, &format!("eventType={event_type}"))
                .await
                .len()
        };
        let counts = [
            count("organization").await,
            count("support").await,
            count("sales").await,
        ];
        assert_eq!(counts, [2, reaches_mailbox.into(), 0], "{event_type}");

        let narrowed = json!({"mailboxId": "sales", "eventTypes": [event_type], "active": false});
        let status = rig
            .acme
            .try_subscribe(event_type, &receiver.url("/"), narrowed)
            .await
            .status;
        assert_eq!(
            status,
            if reaches_mailbox { 201 } else { 422 },
            "{event_type}"
        );
    }
    rig.acme.count_reaches("organization", "success", 16).await;
    rig.acme.count_reaches("support", "success", 4).await;
    assert_eq!(receiver.count(), 20);
}

async fn shell(line: &str) -> Value {
    let output = Command::new("sh")
        .args(["-c", line])
        .env("no_proxy", "*")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn curl_creates_an_https_endpoint_and_reads_its_failures() {
    let (installation, authority) = (Installation::new(), Authority::new());
    let receiver = Receiver::start_tls(&authority, "127.0.0.1").await;
    receiver.reply(Reply::Status(500));
    let flags = [
        "--preset",
        "broodnet",
        "--allow-network",
        "127.0.0.1",
        "--ca-file",
        authority.path(),
    ];
    let server = installation.start(&flags).await;
    let acme = server.operator.organization("acme").await;
    let key = acme
        .post(
            "/api/organizations/acme/keys",
            json!({"scopes": ["webhook:create", "webhook:read"]}),
        )
        .await
        .is(201);
    let (base, key, url) = (
        &acme.base,
        text(&key["key"]),
        receiver.url("/broodnet/events"),
    );
    assert!(key.starts_with("brn_"));

    let endpoint = shell(&format!(
        r#"curl {base}/api/webhooks --request POST --header "x-organization-key: {key}" \
             --header "content-type: application/json" \
             --data '{{"url": "{url}", "eventTypes": ["email_received", "email_blocked"], "description": "Agent triage"}}'"#
    ))
    .await;
    let id = text(&endpoint["id"]);
    assert_eq!(acme.publish("email_sent").await["deliveries"], 0);
    assert_eq!(acme.publish("email_blocked").await["deliveries"], 1);
    assert!(
        receiver
            .request(1)
            .await
            .is_signed_with(text(&endpoint["secret"]))
    );
    acme.delivery(id, "failed", 1).await;

    let list = format!(
        r#"curl "{base}/api/webhooks/{id}/deliveries?status=failed&limit=50" --header "x-organization-key: {key}""#
    );
    let record = &shell(&list).await["data"][0];
    assert_eq!(
        (&record["responseCode"], &record["maxAttempts"]),
        (&json!(500), &json!(5))
    );
    assert_eq!(record["payload"], receiver.request(1).await.json());
}
