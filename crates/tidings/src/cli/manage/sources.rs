//! `tidings sources`: lists, shows, creates and deletes the sources through which an organization
//! takes in other senders' webhooks.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use http::Method;
use secrecy::ExposeSecret;
use tidings_transport::schemes::{Scheme, SourceScheme};
use uuid::Uuid;

use super::{Api, Group, ListLimit};
use crate::cli::{client::Fields, output::Column, secrets};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("SCHEME", "scheme"),
    ("CREATED", "createdAt"),
    ("URL", "url"),
    ("NAME", "name"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them
    List(ListLimit),
    /// Show one, without its secret
    Get { id: Uuid },
    /// Create one, and print the URL that the sender posts to and, this once, its secret
    Create(NewSource),
    /// Delete one. The events that it brought stay
    Delete { id: Uuid },
}

#[derive(clap::Args)]
pub struct NewSource {
    /// How the sender signs
    #[arg(long, value_parser = source_schemes())]
    scheme: String,
    /// What it is for
    #[arg(long)]
    name: Option<String>,
    /// The `source` of its events, within which their ids are unique [default: made of its id]
    #[arg(long, value_name = "URI")]
    source: Option<String>,
    /// Take the sender's secret from TIDINGS_SIGNING_SECRET, and do not generate one
    #[arg(long)]
    own_secret: bool,
}

fn source_schemes() -> PossibleValuesParser {
    let names = Scheme::ALL.iter().map(|scheme| scheme.as_str());
    PossibleValuesParser::new(names.filter(|name| SourceScheme::parse(name).is_ok()))
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::List(limit) => api.list("sources", Fields::default(), limit, COLUMNS).await,
        Command::Get { id } => api.get_and_print(&format!("sources/{id}")).await,
        Command::Create(source) => create(&api, source).await,
        Command::Delete { id } => {
            api.delete(&format!("sources/{id}"), "The source is deleted.")
                .await
        }
    }
}

async fn create(api: &Api, source: NewSource) -> Result<()> {
    let mut fields = Fields::default()
        .with("scheme", source.scheme)
        .with("name", source.name)
        .with("source", source.source);
    if source.own_secret {
        let secret = secrets::required(secrets::SIGNING_SECRET)?;
        fields = fields.with("secret", secret.expose_secret());
    }

    // The answer has the secret only if the server generated it.
    api.send_and_print(Method::POST, "sources", fields).await?;
    if !source.own_secret {
        api.note_unless_json("Keep the secret now: it is not shown again.");
    }
    Ok(())
}
