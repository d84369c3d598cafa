//! Under the `broodnet` preset, Tidings does what Broodnet documents of its webhooks.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{
    ApiClient, CertificateAuthority, Installation, Receiver, Reply, SECRET, TestServer, as_str,
};

const PRESET: &str = "preset = 'broodnet'";

async fn add_mailbox(api: &ApiClient, id: &str) {
    let mailbox = json!({
        "name": "Support",
        "attributes": {
            "address": "support@acme.example",
            "localPart": "support",
            "domain": "acme.example",
        },
    });
    let path = format!("/api/resources/{id}?publish=false");
    api.put(&path, mailbox).await.expect_status(201);
}

#[tokio::test]
async fn the_envelope_and_headers_are_the_documented_ones() {
    let server = TestServer::start(PRESET).await;
    let organization = json!({"name": "Acme Agents", "slug": "acme-agents"});
    server
        .operator
        .put("/api/organizations/acme", organization)
        .await
        .expect_status(200);
    add_mailbox(&server.acme, "support").await;
    let receiver = server.add_receiver("all", Reply::Status(200)).await;

    let event = json!({
        "id": "event-1",
        "type": "email_received",
        "time": "2026-07-18T11:30:00+02:00",
        "mailboxId": "support",
        "actor": {"type": "system", "id": "dovecot", "name": "Dovecot"},
        "recipients": ["never-sent"],
        "data": {"from": "customer@example.com", "subject": "Account access"},
    });
    server.acme.publish_event(event).await;

    let request = receiver.nth_request(1).await;
    let expected = concat!(
        r#"{"id":"event-1","type":"email_received","occurredAt":"2026-07-18T09:30:00.000Z","#,
        r#""organization":{"id":"acme","name":"Acme Agents","slug":"acme-agents"},"#,
        r#""mailbox":{"id":"support","name":"Support","address":"support@acme.example","#,
        r#""localPart":"support","domain":"acme.example"},"#,
        r#""actor":{"type":"system","id":"dovecot","name":"Dovecot","email":null,"address":null},"#,
        r#""data":{"from":"customer@example.com","subject":"Account access"}}"#,
    );
    assert_eq!(request.text(), expected);
    assert!(request.is_signed_with(SECRET));

    let delivery = server.acme.wait_for_delivery("all", "success", 1).await;
    let mut headers: Vec<_> = request
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
        .collect();
    headers.sort();
    assert_eq!(
        headers,
        [
            ("accept", "*/*"),
            ("accept-encoding", "identity"),
            ("content-length", &expected.len().to_string()),
            ("content-type", "application/json"),
            ("host", &receiver.address.to_string()),
            ("user-agent", "Broodnet-Webhooks/1.0"),
            ("webhook-id", as_str(&delivery["id"])),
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
    let server = TestServer::start(PRESET).await;
    let receiver = server.add_receiver("all", Reply::Status(204)).await;

    let event = json!({"type": "outbound_consent_approved"});
    server.acme.publish_event(event).await;

    let nulls = concat!(
        r#""mailbox":null,"#,
        r#""actor":{"type":"system","id":null,"name":null,"email":null,"address":null},"#,
        r#""data":null}"#,
    );
    assert!(receiver.nth_request(1).await.text().ends_with(nulls));
}

#[tokio::test]
async fn each_of_the_eight_events_goes_where_the_routing_table_says() {
    let server = TestServer::start(PRESET).await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    acme.create_endpoint("organization", &url, json!({})).await;
    for mailbox in ["support", "sales"] {
        add_mailbox(acme, mailbox).await;
        acme.create_endpoint(mailbox, &url, json!({"mailboxId": mailbox}))
            .await;
    }

    // The table says whether each type also reaches the endpoints of its mailbox.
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
    assert_eq!(acme.list("/api/event-types").await.len(), table.len());

    for (event_type, reaches_mailbox) in table {
        acme.publish_event(json!({"type": event_type, "mailboxId": "support"}))
            .await;
        acme.publish(event_type).await;

        let query = format!("eventType={event_type}");
        for (endpoint, expected) in [
            ("organization", 2),
            ("support", usize::from(reaches_mailbox)),
            ("sales", 0),
        ] {
            let deliveries = acme.list_deliveries(endpoint, &query).await;
            assert_eq!(deliveries.len(), expected, "{event_type} to {endpoint}");
        }

        // A mailbox's endpoint cannot subscribe to a type that would never reach it.
        let fields = json!({"mailboxId": "sales", "eventTypes": [event_type], "active": false});
        let answer = acme.try_create_endpoint(event_type, &url, fields).await;
        let expected_status = if reaches_mailbox { 201 } else { 422 };
        assert_eq!(answer.status, expected_status, "{event_type}");
    }

    acme.wait_for_deliveries("organization", "success", 16)
        .await;
    acme.wait_for_deliveries("support", "success", 4).await;
    assert_eq!(receiver.count(), 20);
}

/// Runs a shell command that must succeed, and parses its output as JSON.
async fn json_from_shell(command: &str) -> Value {
    let output = Command::new("sh")
        .args(["-c", command])
        .env("no_proxy", "*")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn curl_creates_an_https_endpoint_and_reads_its_failures() {
    let installation = Installation::new();
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_tls(&authority, "127.0.0.1").await;
    receiver.set_reply(Reply::Status(500));
    let flags = [
        "--preset",
        "broodnet",
        "--allow-network",
        "127.0.0.1",
        "--ca-file",
        authority.certificate_path(),
    ];
    let server = installation.start(&flags).await;
    let acme = server.operator.create_organization("acme").await;

    let scopes = json!({"scopes": ["webhook:create", "webhook:read"]});
    let created = acme
        .post("/api/organizations/acme/keys", scopes)
        .await
        .expect_status(201);
    let key = as_str(&created["key"]);
    assert!(key.starts_with("brn_"));

    let base = &acme.base_url;
    let url = receiver.url("/broodnet/events");
    let create_endpoint = format!(
        r#"curl {base}/api/webhooks --request POST --header "x-organization-key: {key}" \
             --header "content-type: application/json" \
             --data '{{
                 "url": "{url}",
                 "eventTypes": ["email_received", "email_blocked"],
                 "description": "Agent triage"
             }}'"#
    );
    let endpoint = json_from_shell(&create_endpoint).await;
    let id = as_str(&endpoint["id"]);

    assert_eq!(acme.publish("email_sent").await["deliveries"], 0);
    assert_eq!(acme.publish("email_blocked").await["deliveries"], 1);
    let request = receiver.nth_request(1).await;
    assert!(request.is_signed_with(as_str(&endpoint["secret"])));
    acme.wait_for_delivery(id, "failed", 1).await;

    let list_failures = format!(
        r#"curl "{base}/api/webhooks/{id}/deliveries?status=failed&limit=50" \
             --header "x-organization-key: {key}""#
    );
    let page = json_from_shell(&list_failures).await;
    let delivery = &page["data"][0];
    assert_eq!(delivery["responseCode"], 500);
    assert_eq!(delivery["maxAttempts"], 5);
    assert_eq!(delivery["payload"], request.json());
}
