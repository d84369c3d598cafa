//! `tidings endpoints`.

use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use tidings_engine::{
    EndpointId, ResourceId,
    routing::{EventType, TypePattern},
};
use tidings_events::formats::Format;
use tidings_transport::schemes::Scheme;

use super::{Api, Group, Length, changes};
use crate::cli::{
    client::Fields,
    exit::usage,
    output::Column,
    secrets,
    values::{self, Clearable},
};

/// The first is only in the list of all organizations.
const COLUMNS: &[Column] = &[
    ("ORGANIZATION", "organizationId"),
    ("ID", "id"),
    ("ACTIVE", "active"),
    ("PAUSED", "paused"),
    ("WAITING", "health.waiting"),
    ("FAILING SINCE", "health.failingSince"),
    ("URL", "url"),
    ("TYPES", "eventTypes"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, with their health
    List {
        /// Of every organization, which needs an operator key
        #[arg(long)]
        all_organizations: bool,
        /// Only those that are failing, or that Tidings has deactivated
        #[arg(long, requires = "all_organizations")]
        failing: bool,
        #[command(flatten)]
        length: Length,
    },
    /// Show one
    Get { id: EndpointId },
    /// Create one, and print its signing secret this once
    #[command(mut_arg("types", |types| types.required(true)))]
    Create {
        /// The URL that its deliveries go to
        destination: String,
        /// Your own id for it [default: a new UUID]
        #[arg(long)]
        id: Option<EndpointId>,
        /// Narrow it to one resource
        #[arg(long, value_name = "ID")]
        resource: Option<ResourceId>,
        #[command(flatten)]
        secret: Secret,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name
    Update {
        id: EndpointId,
        /// The URL that its deliveries go to
        #[arg(long, value_name = "URL")]
        destination: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete one, with its waiting deliveries and its history
    Delete { id: EndpointId },
    /// Give one a new signing secret, and print it this once
    RotateSecret {
        id: EndpointId,
        /// Sign with the old one too for this long, such as 24h
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        grace: Option<Duration>,
        #[command(flatten)]
        secret: Secret,
    },
    /// Send one an example now. It fails unless the receiver answers 2xx
    Test {
        id: EndpointId,
        /// The example's type [default: one that it subscribes to]
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<EventType>,
    },
}

/// It takes a flag, so that a variable left over from `listen` does not become the secret of a real
/// endpoint.
#[derive(clap::Args)]
pub struct Secret {
    /// Take the secret from TIDINGS_SIGNING_SECRET, and do not generate one
    #[arg(long)]
    own_secret: bool,
}

#[derive(clap::Args)]
pub struct Settings {
    /// A type, `prefix.*` or `*` to subscribe to; repeatable
    #[arg(long = "type", value_name = "TYPE", value_parser = values::pattern)]
    types: Vec<TypePattern>,
    /// What it is for; '' is none
    #[arg(long, value_name = "TEXT")]
    description: Option<Clearable<String>>,
    /// Of the body
    #[arg(long, value_parser = values::word(Format::ALL, Format::as_str))]
    format: Option<Format>,
    /// Separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::word(Scheme::ALL, Scheme::as_str))]
    signatures: Vec<Scheme>,
    /// Send this header, with the value of TIDINGS_AUTH_HEADER_VALUE; '' is none
    #[arg(long, value_name = "NAME")]
    auth_header: Option<String>,
    /// With false, it gets no deliveries, and those waiting are given up
    #[arg(long, value_name = "BOOL")]
    active: Option<bool>,
    /// Hold its deliveries
    #[arg(long, value_name = "BOOL")]
    paused: Option<bool>,
    /// One delivery at a time, by sequence
    #[arg(long, value_name = "BOOL")]
    ordered: Option<bool>,
    /// Attempts in flight at once
    #[arg(long, value_name = "COUNT")]
    max_concurrency: Option<u32>,
    /// Attempts a second; '' is no limit
    #[arg(long, value_name = "COUNT")]
    rate_limit: Option<Clearable<u32>>,
    /// Such as {"/data/priority": ["high"]}; '' is none
    #[arg(long, value_name = "JSON")]
    filter: Option<Clearable<Value>>,
    /// Such as {"delaysSeconds": [10, 60], "timeoutSeconds": 5}; '' is the server's
    #[arg(long, value_name = "JSON")]
    retry: Option<Clearable<Value>>,
}

impl Secret {
    fn add_to(&self, fields: Fields) -> Result<Fields> {
        let secret = self
            .own_secret
            .then(|| secrets::required(secrets::SIGNING_SECRET))
            .transpose()?;
        Ok(fields.with("secret", secret.as_ref().map(ExposeSecret::expose_secret)))
    }

    /// A secret that the user brought is not printed back.
    async fn post(&self, api: &Api, path: &str, fields: Fields) -> Result<()> {
        let endpoint = api.call(Method::POST, path, self.add_to(fields)?).await?;
        if self.own_secret {
            let shown = serde_json::from_str::<Fields>(endpoint.get())?.without("secret");
            return api.output.object(&serde_json::value::to_raw_value(&shown)?);
        }
        api.output.object(&endpoint)?;
        api.tell("Keep the secret now: it is not shown again.");
        Ok(())
    }
}

impl Settings {
    fn fields(self) -> Result<Fields> {
        let auth_header = match self.auth_header.as_deref() {
            None => None,
            Some("") => Some(Value::Null),
            Some(name) => Some(
                json!({"name": name, "value": secrets::required(secrets::AUTH_HEADER_VALUE)?.expose_secret()}),
            ),
        };
        Ok(Fields::default()
            .with("eventTypes", self.types)
            .with("format", self.format)
            .with("signatures", self.signatures)
            .with("active", self.active)
            .with("paused", self.paused)
            .with("ordered", self.ordered)
            .with("maxConcurrency", self.max_concurrency)
            .with_nullable("description", self.description)
            .with_nullable("authHeader", auth_header)
            .with_nullable("rateLimitPerSecond", self.rate_limit)
            .with_nullable("filter", self.filter)
            .with_nullable("retry", self.retry))
    }
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let ((command, api), none) = (group.open()?, Fields::default());
    match command {
        Command::List {
            all_organizations: true,
            failing,
            length,
        } => {
            api.list(
                "operator/webhooks",
                none.with("failing", failing.then_some(true)),
                length,
                COLUMNS,
            )
            .await
        }
        Command::List { length, .. } => api.list("webhooks", none, length, &COLUMNS[1..]).await,
        Command::Get { id } => api.show(&format!("webhooks/{id}")).await,
        Command::Create {
            destination,
            id,
            resource,
            secret,
            settings,
        } => {
            let fields = settings
                .fields()?
                .with("url", destination)
                .with("id", id)
                .with("resourceId", resource);
            secret.post(&api, "webhooks", fields).await
        }
        Command::Update {
            id,
            destination,
            settings,
        } => {
            let fields = changes(settings.fields()?.with("url", destination))?;
            // The API calls the destination `url`. By that slip, the key would go to a customer's
            // server.
            if !api.client.is_tidings().await? {
                return Err(usage(
                    "--url is not a Tidings server. An endpoint's new URL goes in --destination",
                ));
            }
            api.write(Method::PATCH, &format!("webhooks/{id}"), fields)
                .await
        }
        Command::Delete { id } => {
            api.delete(&format!("webhooks/{id}"), "The endpoint is deleted.")
                .await
        }
        Command::RotateSecret { id, grace, secret } => {
            let fields = none.with("graceSeconds", grace.map(|grace| grace.as_secs()));
            secret
                .post(&api, &format!("webhooks/{id}/rotate-secret"), fields)
                .await
        }
        Command::Test { id, event_type } => test(&api, &id, event_type).await,
    }
}

async fn test(api: &Api, id: &EndpointId, event_type: Option<EventType>) -> Result<()> {
    #[derive(Deserialize)]
    struct Attempt {
        error: Option<String>,
    }
    let fields = Fields::default().with("type", event_type);
    let attempt = api
        .call(Method::POST, &format!("webhooks/{id}/test"), fields)
        .await?;
    let printed = api.output.object(&attempt);
    match serde_json::from_str::<Attempt>(attempt.get())?.error {
        Some(_) => bail!("the test failed"),
        None => printed,
    }
}
