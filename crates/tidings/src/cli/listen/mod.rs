//! `tidings listen`: acts as an endpoint on this machine, without the server knowing of it. The
//! events are read from the stream, and rendered and signed here by the code that the server uses.
//!
//! With `--endpoint` it is a worker of a real endpoint instead, as [`pull`] describes.

mod event;
mod forward;
mod leased;
mod pull;
mod signer;

use std::{collections::HashSet, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use http::{HeaderMap, HeaderName};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tidings_engine::{
    DeliveryId, EndpointId,
    routing::{EventType, TypePattern},
};
use tidings_events::formats::Format;
use tidings_pipeline::sender;
use tidings_store::Event;
use tidings_transport::{is_reserved_header, schemes::Scheme};
use url::Url;

use self::{
    forward::{Origin, Receiver},
    pull::Worker,
    signer::Signer,
};
use super::{
    client::{Client, Fields, ServerFlags, parse_http_url},
    exit::usage_error,
    follow::FollowFlags,
    output::{note, pluralize},
    secrets, values,
};
use crate::config::{Config, Layer, Preset};

pub const HELP: &str = "\
The key comes from TIDINGS_KEY, else TIDINGS_OPERATOR_KEY; with --endpoint, its pull token will do. \
Requests are signed with \
TIDINGS_SIGNING_SECRET, and for ed25519 with TIDINGS_PRIVATE_KEY; one that is not set is made up \
for this run. With _FILE after its name, a variable gives a path.";

/// The flags that choose events or shape their bodies, which a pull endpoint does itself.
const STREAM_ONLY_FLAGS: [&str; 6] = [
    "types",
    "resource",
    "after",
    "format",
    "resource_name",
    "time_zone",
];

#[derive(clap::Args)]
#[command(mut_arg("no_follow", |flag| {
    flag.help("Exit at the end of the stream, or with --endpoint when no delivery is due")
}))]
pub struct Arguments {
    /// Your receiver, such as http://localhost:3000/hook
    #[arg(long, value_name = "URL")]
    forward_to: String,
    /// Forward this pull endpoint's deliveries instead of the stream: acknowledge each at a 2xx, and
    /// reject it otherwise. The endpoint decides which events come, and in what format
    #[arg(long, value_name = "ID")]
    #[arg(conflicts_with_all = STREAM_ONLY_FLAGS)]
    endpoint: Option<EndpointId>,
    /// With --endpoint, how long a delivery stays leased if this command is killed [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    #[arg(requires = "endpoint", conflicts_with_all = STREAM_ONLY_FLAGS)]
    lease: Option<Duration>,
    /// Of the body [default: standard, or the preset's]
    #[arg(long, value_parser = values::one_of(Format::ALL, Format::as_str))]
    format: Option<Format>,
    /// Separated by commas [default: as for a new endpoint]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = values::one_of(Scheme::ALL, Scheme::as_str))]
    signatures: Vec<Scheme>,
    /// Also send this header, with the value of TIDINGS_AUTH_HEADER_VALUE
    #[arg(long, value_name = "NAME")]
    auth_header: Option<HeaderName>,
    #[command(flatten)]
    stream: FollowFlags,
    #[command(flatten)]
    server_settings: ServerSettings,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The server's settings that show in a request")]
struct ServerSettings {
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

impl ServerSettings {
    fn load(self) -> Result<Config> {
        let flags = Layer {
            preset: self.preset,
            brand: self.brand,
            resource_name: self.resource_name,
            time_zone: self.time_zone,
            ..Layer::default()
        };
        Config::load(flags, self.config.as_deref()).map_err(usage_error)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let config = arguments.server_settings.load()?;
    let format = arguments.format.unwrap_or(config.default_format);
    if format.carries_audit_entries && arguments.endpoint.is_none() {
        return Err(usage_error(
            "--format: the stream has no audit entries; follow those with `tidings audit list --after`",
        ));
    }
    let schemes = if arguments.signatures.is_empty() {
        config.schemes_for(format)
    } else {
        arguments.signatures
    };
    let mut stream = arguments.stream;
    stream.types = routed_patterns(stream.types, format)?;

    let url = parse_http_url("--forward-to", &arguments.forward_to)?;
    let headers = auth_headers(arguments.auth_header, &config)?;
    let (client, output) = arguments.server.into_client()?;

    if let Some(endpoint) = arguments.endpoint {
        note(format!("Forwarding to {}.", without_query(&url)));
        let signer = Signer::new(&schemes, &config.brand)?;
        let worker = Worker {
            client,
            endpoint,
            lease: arguments.lease.unwrap_or(pull::DEFAULT_LEASE),
            no_follow: stream.no_follow,
            receiver: Receiver::new(url, headers, signer)?,
            output,
        };
        return worker.run().await;
    }

    // Like a resource's endpoint, `--resource` gets no system events.
    let is_for_resource = stream.resource.is_some();
    let withheld_types = withheld_types(&client, &config, is_for_resource).await?;
    let is_withheld = |event_type: &EventType| {
        (is_for_resource && event_type.is_system()) || withheld_types.contains(event_type)
    };

    let shown_url = without_query(&url);
    note(format!("Forwarding to {shown_url} in the {format} format."));
    let signer = Signer::new(&schemes, &config.brand)?;
    let receiver = Receiver::new(url, headers, signer)?;

    let mut rejected = 0;
    let forwarding = stream.follow(&client, async |header, json| {
        if is_withheld(&header.event_type) {
            return Ok(());
        }

        let event = event::from_stream_json(json, &config)?;
        if !event.is_deliverable() {
            return Ok(());
        }
        let id = delivery_id(&event)?;
        let message = sender::render(format, id, id.sequence(), &event);
        let outcome = receiver
            .deliver(Origin::Stream, &header.event_type, &message)
            .await;
        if !outcome.is_success() {
            rejected += 1;
        }
        output.print_line(&outcome, &outcome)
    });
    forwarding.await?;

    if stream.no_follow && rejected > 0 {
        bail!("the receiver refused {}", pluralize(rejected, "event"));
    }
    Ok(())
}

/// Returns the part of a URL that is safe to print. The query may hold a token.
fn without_query(url: &Url) -> &str {
    &url[..url::Position::AfterPath]
}

/// Returns the event's `webhook-id`. It is derived from the event, so that a receiver can tell a
/// repeat after `listen` restarts.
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
    let hash_prefix = u128::from_be_bytes(hash[..16].try_into()?);
    Ok(DeliveryId::new(event.sequence, hash_prefix))
}

/// Returns the patterns of the types that an endpoint with this `format` and these `eventTypes`
/// would get. No types means all.
fn routed_patterns(given: Vec<TypePattern>, format: Format) -> Result<Vec<TypePattern>> {
    let patterns = if given.is_empty() {
        vec![values::type_pattern("*")?]
    } else {
        given
    };
    if let Some(pattern) = patterns.iter().find(|pattern| !format.can_carry(pattern)) {
        return Err(usage_error(format!(
            "--type: `{pattern}` cannot go out in the {format} format"
        )));
    }
    Ok(format.routed_patterns(&patterns))
}

/// Returns the header that `--auth-header` asks for, or no headers if it was not given.
fn auth_headers(auth_header: Option<HeaderName>, config: &Config) -> Result<HeaderMap> {
    let Some(name) = auth_header else {
        return Ok(HeaderMap::new());
    };
    if is_reserved_header(&name, &config.brand) {
        return Err(usage_error(format!(
            "--auth-header: `{name}` is a transport or delivery header"
        )));
    }

    let secret = secrets::required(secrets::AUTH_HEADER_VALUE)?;
    let value = secrets::header_value(secrets::AUTH_HEADER_VALUE, secret.expose_secret())?;
    Ok(HeaderMap::from_iter([(name, value)]))
}

/// Fetches the types that an endpoint would not get: the internal ones and, if it is a resource's, those
/// that are only for the organization.
async fn withheld_types(
    client: &Client,
    config: &Config,
    is_for_resource: bool,
) -> Result<HashSet<EventType>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        name: EventType,
        organization_only: bool,
        internal: bool,
    }

    let mut types = HashSet::new();
    if is_for_resource {
        types.insert(config.catalog.resource_created.clone());
        types.insert(config.catalog.resource_deleted.clone());
    }
    let add_page = |page: &[Box<RawValue>]| {
        for json in page {
            let entry: Entry = serde_json::from_str(json.get())?;
            if entry.internal || (is_for_resource && entry.organization_only) {
                types.insert(entry.name);
            }
        }
        Ok(())
    };
    client
        .for_each_page("event-types", &Fields::default(), usize::MAX, add_page)
        .await?;
    Ok(types)
}
