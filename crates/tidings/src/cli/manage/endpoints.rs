//! `tidings endpoints`: lists, shows, creates, changes, deletes and tests endpoints, rotates
//! their secrets, and retries their failed deliveries.

use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};
use tidings_engine::{
    EndpointId, EndpointType, ResourceId,
    key_order::OrderBy,
    routing::{EventType, TypePattern},
};
use tidings_events::formats::Format;
use tidings_transport::schemes::Scheme;

use super::{Api, Group, ListLimit, ensure_some_change};
use crate::cli::{
    client::Fields,
    exit::usage_error,
    output::Column,
    secrets,
    values::{self, Clearable},
};

/// The columns of the list of all organizations' endpoints. One organization's list leaves out the
/// first.
const COLUMNS: &[Column] = &[
    ("ORGANIZATION", "organizationId"),
    ("ID", "id"),
    ("ACTIVE", "active"),
    ("PAUSED", "paused"),
    ("WAITING", "health.waiting"),
    ("FAILING SINCE", "health.failingSince"),
    ("TYPE", "type"),
    ("URL", "url"),
    ("EVENT TYPES", "eventTypes"),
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
        limit: ListLimit,
    },
    /// Show one
    Get { id: EndpointId },
    /// Create one, and print its signing secret and any pull token this once
    #[command(mut_arg("types", |types| types.required(true)))]
    Create {
        /// The URL that its deliveries go to
        #[arg(required_unless_present = "pull")]
        destination: Option<String>,
        /// Make a pull endpoint, which has no URL: workers ask for its deliveries
        #[arg(long, conflicts_with = "destination")]
        pull: bool,
        /// Your own id for it [default: a new UUID]
        #[arg(long)]
        id: Option<EndpointId>,
        /// Narrow it to one resource
        #[arg(long, value_name = "ID")]
        resource: Option<ResourceId>,
        #[command(flatten)]
        secret: SecretSource,
        #[command(flatten)]
        settings: EndpointSettings,
    },
    /// Change what the flags name
    Update {
        id: EndpointId,
        /// The URL that its deliveries go to
        #[arg(long, value_name = "URL")]
        destination: Option<String>,
        #[command(flatten)]
        settings: EndpointSettings,
    },
    /// Delete one, with its waiting deliveries and its history
    Delete { id: EndpointId },
    /// Give one a new signing secret, and a pull endpoint a new token too, and print them this once
    RotateSecret {
        id: EndpointId,
        /// Keep the old secret and token working for this long, such as 24h
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        grace: Option<Duration>,
        #[command(flatten)]
        secret: SecretSource,
    },
    /// Retry its failed deliveries now, and lift a Retry-After hold
    Retry { id: EndpointId },
    /// Send one an example now. It fails unless the receiver answers 2xx
    Test {
        id: EndpointId,
        /// The example's type [default: one that it subscribes to]
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<EventType>,
    },
}

/// Says where an endpoint's signing secret comes from. Using the environment's takes a flag, so
/// that a variable left over from `listen` does not become the secret of a real endpoint.
#[derive(clap::Args)]
pub struct SecretSource {
    /// Take the secret from TIDINGS_SIGNING_SECRET, and do not generate one
    #[arg(long)]
    own_secret: bool,
}

/// The settings that both `create` and `update` take.
#[derive(clap::Args)]
pub struct EndpointSettings {
    /// A type, `prefix.*` or `*` to subscribe to; repeatable
    #[arg(long = "type", value_name = "TYPE", value_parser = values::type_pattern)]
    types: Vec<TypePattern>,
    /// What it is for; '' is none
    #[arg(long, value_name = "TEXT")]
    description: Option<Clearable<String>>,
    /// Of the body
    #[arg(long, value_parser = values::one_of(Format::ALL, Format::as_str))]
    format: Option<Format>,
    /// Separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = values::one_of(Scheme::ALL, Scheme::as_str))]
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
    /// One delivery at a time for each `subject`, or for each `resource`; '' is neither
    #[arg(long, value_name = "KEY")]
    order_by: Option<Clearable<OrderBy>>,
    /// Several deliveries in a request, such as {"maxEvents": 100, "maxWaitSeconds": 5}; '' is one
    #[arg(long, value_name = "JSON")]
    batch: Option<Clearable<values::Json>>,
    /// At its first success after failures, send what it has missed
    #[arg(long, value_name = "BOOL")]
    replay_on_recovery: Option<bool>,
    /// Attempts in flight at once, or for a pull endpoint, leases that are out
    #[arg(long, value_name = "COUNT")]
    max_concurrency: Option<u32>,
    /// Attempts a second; '' is no limit
    #[arg(long, value_name = "COUNT")]
    rate_limit: Option<Clearable<u32>>,
    /// Such as {"/data/priority": ["high"]}; '' is none
    #[arg(long, value_name = "JSON")]
    filter: Option<Clearable<values::Json>>,
    /// Such as {"delaysSeconds": [10, 60], "timeoutSeconds": 5}; '' is the server's
    #[arg(long, value_name = "JSON")]
    retry: Option<Clearable<values::Json>>,
}

impl EndpointSettings {
    fn into_fields(self) -> Result<Fields> {
        let auth_header = match self.auth_header.as_deref() {
            None => None,
            Some("") => Some(Value::Null),
            Some(name) => {
                let value = secrets::required(secrets::AUTH_HEADER_VALUE)?;
                Some(json!({"name": name, "value": value.expose_secret()}))
            }
        };
        Ok(Fields::default()
            .with("eventTypes", self.types)
            .with("format", self.format)
            .with("signatures", self.signatures)
            .with("active", self.active)
            .with("paused", self.paused)
            .with("ordered", self.ordered)
            .with("replayOnRecovery", self.replay_on_recovery)
            .with("maxConcurrency", self.max_concurrency)
            .with_nullable("description", self.description)
            .with_nullable("authHeader", auth_header)
            .with_nullable("rateLimitPerSecond", self.rate_limit)
            .with_nullable("orderBy", self.order_by)
            .with_nullable("batch", self.batch)
            .with_nullable("filter", self.filter)
            .with_nullable("retry", self.retry))
    }
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::List {
            all_organizations: true,
            failing,
            limit,
        } => {
            let query = Fields::default().with("failing", failing.then_some(true));
            api.list("operator/webhooks", query, limit, COLUMNS).await
        }
        Command::List { limit, .. } => {
            api.list("webhooks", Fields::default(), limit, &COLUMNS[1..])
                .await
        }
        Command::Get { id } => api.get_and_print(&format!("webhooks/{id}")).await,
        Command::Create {
            destination,
            pull,
            id,
            resource,
            secret,
            settings,
        } => {
            let fields = settings
                .into_fields()?
                .with("type", pull.then_some(EndpointType::Pull))
                .with("url", destination)
                .with("id", id)
                .with("resourceId", resource);
            post_with_secret(&api, "webhooks", fields, secret).await
        }
        Command::Update {
            id,
            destination,
            settings,
        } => {
            let fields = settings.into_fields()?.with("url", destination);
            update(&api, &id, fields).await
        }
        Command::Delete { id } => {
            api.delete(&format!("webhooks/{id}"), "The endpoint is deleted.")
                .await
        }
        Command::RotateSecret { id, grace, secret } => {
            let path = format!("webhooks/{id}/rotate-secret");
            let grace_seconds = grace.map(|grace| grace.as_secs());
            let fields = Fields::default().with("graceSeconds", grace_seconds);
            post_with_secret(&api, &path, fields, secret).await
        }
        Command::Retry { id } => {
            let path = format!("webhooks/{id}/retry");
            api.send_and_print(Method::POST, &path, Fields::default())
                .await
        }
        Command::Test { id, event_type } => send_test(&api, &id, event_type).await,
    }
}

/// Makes a call that gives an endpoint a new signing secret, and prints the endpoint. A generated
/// secret is printed with it, but one that the user brought is not. A pull token always is.
async fn post_with_secret(
    api: &Api,
    path: &str,
    fields: Fields,
    source: SecretSource,
) -> Result<()> {
    let fields = if source.own_secret {
        let secret = secrets::required(secrets::SIGNING_SECRET)?;
        fields.with("secret", secret.expose_secret())
    } else {
        fields
    };
    let response = api.send(Method::POST, path, fields).await?;

    let mut endpoint: Fields = serde_json::from_str(response.get())?;
    if source.own_secret {
        endpoint = endpoint.without("secret");
    }
    api.output.print_object(&to_raw_value(&endpoint)?)?;

    let reminder = match (endpoint.has("secret"), endpoint.has("pullToken")) {
        (true, true) => "Keep the secret and the pull token now: they are not shown again.",
        (true, false) => "Keep the secret now: it is not shown again.",
        (false, true) => "Keep the pull token now: it is not shown again.",
        (false, false) => return Ok(()),
    };
    api.note_unless_json(reminder);
    Ok(())
}

async fn update(api: &Api, id: &EndpointId, fields: Fields) -> Result<()> {
    ensure_some_change(&fields)?;

    // The API calls an endpoint's destination `url`, so a user may well pass it as `--url`. Without
    // this check, that would send the key to a customer's server.
    if !api.client.is_tidings().await? {
        return Err(usage_error(
            "--url is not a Tidings server. An endpoint's new URL goes in --destination",
        ));
    }
    api.send_and_print(Method::PATCH, &format!("webhooks/{id}"), fields)
        .await
}

async fn send_test(api: &Api, id: &EndpointId, event_type: Option<EventType>) -> Result<()> {
    #[derive(Deserialize)]
    struct Attempt {
        error: Option<String>,
    }

    let path = format!("webhooks/{id}/test");
    let fields = Fields::default().with("type", event_type);
    let response = api.send(Method::POST, &path, fields).await?;

    // A failed test decides the exit code even if printing failed too.
    let printed = api.output.print_object(&response);
    let attempt: Attempt = serde_json::from_str(response.get())?;
    if attempt.error.is_some() {
        bail!("the test failed");
    }
    printed
}
