//! `tidings listen`: an endpoint on this machine, which the server knows nothing of. The events are
//! read from the stream, and rendered and signed here by the code that the server uses.

mod event;
mod forward;
mod signer;

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, ensure};
use forward::Receiver;
use http::{HeaderMap, HeaderName};
use secrecy::ExposeSecret;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use signer::Signer;
use tidings_engine::{
    DeliveryId,
    routing::{EventType, TypePattern},
};
use tidings_events::formats::Format;
use tidings_pipeline::sender;
use tidings_store::Event;
use tidings_transport::{is_reserved_header, schemes::Scheme};

use super::{
    client::{Client, Fields, Remote, http_url},
    exit::usage,
    follow::Following,
    output::{count, note},
    secrets, values,
};
use crate::config::{Config, Layer, Preset};

pub const HELP: &str = "\
The key comes from TIDINGS_KEY, else TIDINGS_OPERATOR_KEY. Requests are signed with TIDINGS_SIGNING_SECRET, and for \
ed25519 with TIDINGS_PRIVATE_KEY; one that is not set is made up for this run. With _FILE after its name, a variable \
gives a path.";

#[derive(clap::Args)]
pub struct Arguments {
    /// Your receiver, such as http://localhost:3000/hook
    #[arg(long, value_name = "URL")]
    forward_to: String,
    /// Of the body [default: standard, or the preset's]
    #[arg(long, value_parser = values::word(Format::ALL, Format::as_str))]
    format: Option<Format>,
    /// Separated by commas [default: as for a new endpoint]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::word(Scheme::ALL, Scheme::as_str))]
    signatures: Vec<Scheme>,
    /// Also send this header, with the value of TIDINGS_AUTH_HEADER_VALUE
    #[arg(long, value_name = "NAME")]
    auth_header: Option<HeaderName>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    sender: Sender,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The server's settings that show in a request")]
struct Sender {
    /// Its configuration file
    #[arg(long, env = "TIDINGS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Its preset
    #[arg(long, env = "TIDINGS_PRESET", value_name = "NAME")]
    preset: Option<Preset>,
    /// Gives `X-NAME-Event` and `User-Agent` [default: Tidings]
    #[arg(long, env = "TIDINGS_BRAND", value_name = "NAME")]
    brand: Option<String>,
    /// The envelope's key for the resource [default: resource]
    #[arg(long, env = "TIDINGS_RESOURCE_NAME", value_name = "NAME")]
    resource_name: Option<String>,
    /// Of `sent_at` in the tracker format [default: UTC]
    #[arg(long, env = "TIDINGS_TIME_ZONE", value_name = "ZONE")]
    time_zone: Option<String>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        forward_to,
        format,
        signatures,
        auth_header,
        mut following,
        sender,
        remote,
    } = arguments;
    let Sender {
        config,
        preset,
        brand,
        resource_name,
        time_zone,
    } = sender;
    let settings = Layer {
        preset,
        brand,
        resource_name,
        time_zone,
        ..Layer::default()
    };
    let config = Config::load(settings, config.as_deref()).map_err(usage)?;
    let format = format.unwrap_or(config.default_format);
    let signatures = if signatures.is_empty() {
        config.schemes_for(format)
    } else {
        signatures
    };
    following.types = subscriptions(following.types, format)?;
    let (url, headers) = (
        http_url("--forward-to", &forward_to)?,
        own_headers(auth_header, &config)?,
    );
    let (client, output) = remote.open()?;
    let withheld = if following.resource.is_some() {
        organization_only(&client, &config).await?
    } else {
        [].into()
    };

    // Without the query, which may hold a token.
    note(format!(
        "Forwarding to {} in the {format} format.",
        &url[..url::Position::AfterPath]
    ));
    let receiver = Receiver::new(url, headers, Signer::new(&signatures, &config.brand)?)?;
    let mut refused = 0;
    let forward = following.run(&client, async |heading, json| {
        let event_type = &heading.event_type;
        if following.resource.is_some() && (event_type.is_system() || withheld.contains(event_type))
        {
            return Ok(());
        }
        let event = event::read(json, &config)?;
        let id = delivery_id(&event)?;
        let outcome = receiver
            .deliver(&heading, &sender::render(format, id, id.sequence(), &event))
            .await;
        refused += u64::from(!outcome.is_success());
        output.line(&outcome, &outcome)
    });
    forward.await?;
    ensure!(
        refused == 0 || !following.no_follow,
        "the receiver refused {}",
        count(refused, "event")
    );
    Ok(())
}

/// The event's `webhook-id`. It is derived from the event, so that a receiver can tell a repeat
/// after `listen` restarts.
fn delivery_id(event: &Event) -> Result<DeliveryId> {
    // The time tells apart the events of an organization, or an installation, that was deleted and
    // made again.
    let identity = (
        &event.context.0.organization.id,
        &event.source,
        &event.id,
        event.accepted_at.to_string(),
    );
    let hash = Sha256::digest(serde_json::to_vec(&identity)?);
    Ok(DeliveryId::new(
        event.sequence,
        u128::from_be_bytes(hash[..16].try_into()?),
    ))
}

/// The types that an endpoint with these `eventTypes` gets.
fn subscriptions(given: Vec<TypePattern>, format: Format) -> Result<Vec<TypePattern>> {
    let patterns = if given.is_empty() {
        vec![values::pattern("*")?]
    } else {
        given
    };
    if let Some(pattern) = patterns.iter().find(|pattern| !format.can_carry(pattern)) {
        return Err(usage(format!(
            "--type: `{pattern}` cannot go out in the {format} format"
        )));
    }
    Ok(format.routed_patterns(&patterns))
}

fn own_headers(auth_header: Option<HeaderName>, config: &Config) -> Result<HeaderMap> {
    let Some(name) = auth_header else {
        return Ok(HeaderMap::new());
    };
    if is_reserved_header(&name, &config.brand) {
        return Err(usage(format!(
            "--auth-header: `{name}` is a transport or delivery header"
        )));
    }
    let value = secrets::required(secrets::AUTH_HEADER_VALUE)?;
    Ok(HeaderMap::from_iter([(
        name,
        secrets::header_value(secrets::AUTH_HEADER_VALUE, value.expose_secret())?,
    )]))
}

/// The types that never go to a resource's endpoint.
async fn organization_only(client: &Client, config: &Config) -> Result<HashSet<EventType>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        name: EventType,
        organization_only: bool,
    }
    let (mut types, all) = (
        HashSet::from([
            config.catalog.resource_created.clone(),
            config.catalog.resource_deleted.clone(),
        ]),
        Fields::default(),
    );
    let read = client.pages("event-types", &all, usize::MAX, |entries| {
        for entry in entries {
            let Entry {
                name,
                organization_only,
            } = serde_json::from_str(entry.get())?;
            types.extend(organization_only.then_some(name));
        }
        Ok(())
    });
    read.await?;
    Ok(types)
}
