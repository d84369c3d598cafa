//! What the demo shows: it sets up an organization with two webhooks and an agent that pulls,
//! publishes an example of each event type, and prints the history of a delivery that was retried.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tidings_pipeline::vault;
use tokio::{sync::watch, time::sleep};

use super::{agent, api::Api, receiver};
use crate::cli::output::say;

const HISTORY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs the tour. `operator_link` signs the operator in to the console. It is given if the server
/// stays up, and the tour then ends with what to try next.
pub async fn run(operator: Api, operator_link: Option<String>) -> Result<()> {
    let secret = vault::new_key("whsec_");
    let (accepted_tx, mut accepted_rx) = watch::channel(0);
    let receiver_address = receiver::start(&secret, accepted_tx.clone()).await?;
    say(format!(
        "Tidings is on {} with the broodnet preset, and a receiver on http://{receiver_address}.\n",
        operator.base_url
    ));

    let key = create_organization_key(&operator).await?;
    let customer = operator.with_key(key);
    create_mailbox(&customer).await?;
    create_endpoints(&customer, receiver_address, &secret).await?;
    say(
        "Two endpoints are subscribed: /organization to everything, and /mailbox to one mailbox's \
         email_received.",
    );
    let agent = agent::start(&customer, accepted_tx).await?;
    say("A third has no URL: an agent pulls email_received from it, as it could from a laptop.");

    say("Publishing an example of each event type:\n");
    let expected = publish_examples(&customer).await?;
    tokio::select! {
        arrived = accepted_rx.wait_for(|&count| count >= expected) => drop(arrived?),
        ended = agent => {
            let Err(error) = ended?;
            return Err(error.context("the agent failed"));
        }
    }
    show_retried_delivery(&customer).await?;
    say(format!(
        "\nAll {expected} deliveries arrived, and every signature verified."
    ));

    if let Some(operator_link) = operator_link {
        show_console_links(&operator, &operator_link).await?;
        suggest_commands(&customer);
    }
    Ok(())
}

async fn create_organization_key(operator: &Api) -> Result<SecretString> {
    let scopes = [
        "webhook:create",
        "webhook:read",
        "webhook:manage",
        "event:publish",
        "event:read",
        "resource:manage",
    ];
    let body = json!({"name": "Demo", "scopes": scopes});
    let created = operator.post("/api/organizations/demo/keys", body).await?;
    let key = created["key"].as_str().context("no key")?;
    Ok(key.into())
}

async fn create_mailbox(customer: &Api) -> Result<()> {
    let mailbox = json!({
        "name": "Support",
        "attributes": {
            "address": "support@demo.example",
            "localPart": "support",
            "domain": "demo.example",
        },
    });
    customer
        .put("/api/resources/support?publish=false", mailbox)
        .await?;
    Ok(())
}

async fn create_endpoints(
    customer: &Api,
    receiver: SocketAddr,
    secret: &SecretString,
) -> Result<()> {
    for (id, event_type, mailbox) in [
        ("organization", "*", None),
        ("mailbox", "email_received", Some("support")),
    ] {
        let endpoint = json!({
            "id": id,
            "url": format!("http://{receiver}/{id}"),
            "eventTypes": [event_type],
            "mailboxId": mailbox,
            "secret": secret.expose_secret(),
            "retry": {"delaysSeconds": [1, 5]},
        });
        customer.post("/api/webhooks", endpoint).await?;
    }
    Ok(())
}

/// Publishes the example of each event type in the catalogue, and returns how many deliveries that
/// made.
async fn publish_examples(customer: &Api) -> Result<u64> {
    let catalog = customer.get("/api/event-types").await?;
    let mut deliveries = 0;
    for entry in catalog["data"].as_array().into_iter().flatten() {
        // The `mailbox_` types go only to the organization's endpoints, but still concern a
        // mailbox.
        let name = entry["name"].as_str().unwrap_or("");
        let concerns_mailbox = entry["organizationOnly"] != true || name.starts_with("mailbox_");
        let event = json!({
            "type": entry["name"],
            "data": entry["example"],
            "mailboxId": concerns_mailbox.then_some("support"),
        });

        let published = customer.post("/api/events", event).await?;
        deliveries += published["deliveries"].as_u64().context("no count")?;
    }
    Ok(deliveries)
}

/// Prints the history of the delivery that the receiver failed once, as the customer would read it.
async fn show_retried_delivery(customer: &Api) -> Result<()> {
    let history = "/api/webhooks/organization/deliveries";

    // The server records the success a moment after the receiver has responded.
    let search = format!("{history}?eventType=email_blocked&status=success");
    let id = loop {
        let page = customer.get(&search).await?;
        if let Some(id) = page["data"][0]["id"].as_str() {
            break id.to_owned();
        }
        sleep(HISTORY_POLL_INTERVAL).await;
    };

    let delivery = customer.get(&format!("{history}/{id}")).await?;
    say(format!(
        "\nThe history of the one that was retried, {id}:\n"
    ));
    let attempts = delivery["attempts"].as_array().into_iter().flatten();
    for (number, attempt) in (1..).zip(attempts) {
        let started_at = attempt["startedAt"].as_str().unwrap_or("?");
        let outcome = attempt["error"].as_str().unwrap_or("success");
        say(format!("  attempt {number} at {started_at}: {outcome}"));
    }
    say(format!("  body: {}", delivery["payload"]));
    Ok(())
}

async fn show_console_links(operator: &Api, operator_link: &str) -> Result<()> {
    let user = json!({
        "userId": "demo",
        "name": "Demo user",
        "role": "admin",
        "ttlSeconds": 86_400,
    });
    let session = operator
        .post("/api/organizations/demo/sessions", user)
        .await?;

    say("\nIt is still running. Each of these links signs you in to the console, once:\n");
    let customer_link = session["consoleUrl"].as_str().context("no link")?;
    say(format!("  as a customer:   {customer_link}"));
    say(format!("  as the operator: {operator_link}"));
    Ok(())
}

fn suggest_commands(customer: &Api) {
    let base = &customer.base_url;
    let key_flag = format!("-H 'x-organization-key: {}'", customer.key.expose_secret());
    let event = r#"{"type":"email_received","mailboxId":"support","data":{"subject":"Hello"}}"#;

    say("\nIn another terminal, try:\n");
    say(format!(
        "  curl {base}/api/events {key_flag} -H 'content-type: application/json' -d '{event}'\n"
    ));
    say(format!(
        "  curl {base}/api/webhooks/mailbox/deliveries {key_flag}\n"
    ));
    say(format!(
        "{base}/openapi.json describes every route. Ctrl-C stops it and removes its data.\n"
    ));
}
