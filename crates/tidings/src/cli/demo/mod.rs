//! `tidings demo`: a temporary server, driven through its public API as an application would drive
//! it.

mod receiver;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tidings_pipeline::vault;
use tokio::time::{sleep, timeout};

use super::{say, stop_signal};
use crate::{
    config::{Config, Layer, Preset, Secrets},
    server::{Server, Surroundings},
};

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(once: bool) -> Result<()> {
    let (directory, operator_key, stop) = (
        tempfile::tempdir()?,
        vault::new_token("tdo_"),
        stop_signal()?,
    );
    let settings = Layer {
        listen: Some(([127, 0, 0, 1], 0).into()),
        data_dir: Some(directory.path().into()),
        preset: Some(Preset::Broodnet),
        dev: Some(true),
        ..Layer::default()
    };
    let secrets = Secrets {
        operator_key: Some(operator_key.clone()),
        master_key: None,
    };
    let server = Server::start(
        Config::load(settings, None)?,
        secrets,
        Surroundings::system()?,
    )
    .await?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    let operator = Api {
        client,
        base: format!("http://{}", server.address),
        key: operator_key,
    };

    let (mut result, console) = (Ok(()), server.sign_in_link().await?);
    let show = async {
        result = timeout(PATIENCE, tour(operator, (!once).then_some(console)))
            .await
            .context("the deliveries did not arrive")
            .flatten();
        if result.is_ok() && !once {
            std::future::pending().await
        }
    };
    let until = async {
        tokio::select! {
            () = show => {}
            () = stop => {}
        }
    };
    server.run_until(until).await?;
    result
}

#[derive(Clone)]
struct Api {
    client: reqwest::Client,
    base: String,
    key: SecretString,
}

impl Api {
    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let request = self
            .client
            .request(method, format!("{}{path}", self.base))
            .bearer_auth(self.key.expose_secret());
        let response = body
            .iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await?;
        ensure!(
            response.status().is_success(),
            "{path} answered {}",
            response.text().await?
        );
        Ok(response.json().await?)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
    }
}

/// With the operator's link to the `console`, it goes on to say what to try.
async fn tour(operator: Api, console: Option<String>) -> Result<()> {
    let secret = vault::new_key("whsec_");
    let (receiver, mut accepted) = receiver::start(&secret).await?;
    say(format!(
        "Tidings is on {} with the broodnet preset, and a receiver on http://{receiver}.\n",
        operator.base
    ));

    let scopes = [
        "webhook:create",
        "webhook:read",
        "webhook:manage",
        "event:publish",
        "resource:manage",
    ];
    let key = operator
        .post(
            "/api/organizations/demo/keys",
            json!({"name": "Demo", "scopes": scopes}),
        )
        .await?;
    let api = Api {
        key: key["key"].as_str().context("no key")?.into(),
        ..operator.clone()
    };

    let attributes = json!({"address": "support@demo.example", "localPart": "support", "domain": "demo.example"});
    let mailbox = json!({"name": "Support", "attributes": attributes});
    api.call(
        Method::PUT,
        "/api/resources/support?publish=false",
        Some(mailbox),
    )
    .await?;
    for (id, event_type, mailbox) in [
        ("organization", "*", None),
        ("mailbox", "email_received", Some("support")),
    ] {
        let endpoint = json!({
            "id": id, "url": format!("http://{receiver}/{id}"), "eventTypes": [event_type], "mailboxId": mailbox,
            "secret": secret.expose_secret(), "retry": {"delaysSeconds": [1, 5]},
        });
        api.post("/api/webhooks", endpoint).await?;
    }
    say(
        "Two endpoints are subscribed: /organization to everything, and /mailbox to one mailbox's email_received.",
    );
    say("Publishing an example of each event type:\n");

    let mut expected = 0;
    for entry in api.get("/api/event-types").await?["data"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let is_decision = entry["organizationOnly"] == true
            && !entry["name"].as_str().unwrap_or("").starts_with("mailbox_");
        let event = json!({"type": entry["name"], "data": entry["example"], "mailboxId": (!is_decision).then_some("support")});
        expected += api.post("/api/events", event).await?["deliveries"]
            .as_u64()
            .context("no count")?;
    }
    accepted.wait_for(|&count| count >= expected).await?;
    show_history(&api).await?;
    say(format!(
        "\nAll {expected} deliveries arrived, and every signature verified."
    ));
    if let Some(console) = console {
        let user =
            json!({"userId": "demo", "name": "Demo user", "role": "admin", "ttlSeconds": 86_400});
        let session = operator
            .post("/api/organizations/demo/sessions", user)
            .await?;
        say("\nIt is still running. Each of these links signs you in to the console, once:\n");
        say(format!(
            "  as a customer:   {}",
            session["consoleUrl"].as_str().context("no link")?
        ));
        say(format!("  as the operator: {console}"));
        suggest(&api);
    }
    Ok(())
}

/// The delivery that was retried, as its customer would read it.
async fn show_history(api: &Api) -> Result<()> {
    let history = "/api/webhooks/organization/deliveries";
    let id = loop {
        match api
            .get(&format!("{history}?eventType=email_blocked&status=success"))
            .await?["data"][0]["id"]
            .as_str()
        {
            Some(id) => break id.to_owned(),
            None => sleep(Duration::from_millis(20)).await,
        }
    };
    let delivery = api.get(&format!("{history}/{id}")).await?;
    say(format!(
        "\nThe history of the one that was retried, {id}:\n"
    ));
    for (number, attempt) in (1..).zip(delivery["attempts"].as_array().into_iter().flatten()) {
        let text = |field: &str| attempt[field].as_str();
        say(format!(
            "  attempt {number} at {}: {}",
            text("startedAt").unwrap_or("?"),
            text("error").unwrap_or("success")
        ));
    }
    say(format!("  body: {}", delivery["payload"]));
    Ok(())
}

fn suggest(Api { base, key, .. }: &Api) {
    let key = format!("-H 'x-organization-key: {}'", key.expose_secret());
    let event = r#"{"type":"email_received","mailboxId":"support","data":{"subject":"Hello"}}"#;
    say("\nIn another terminal, try:\n");
    say(format!(
        "  curl {base}/api/events {key} -H 'content-type: application/json' -d '{event}'\n"
    ));
    say(format!(
        "  curl {base}/api/webhooks/mailbox/deliveries {key}\n"
    ));
    say(format!(
        "{base}/openapi.json describes every route. Ctrl-C stops it and removes its data.\n"
    ));
}
