//! `tidings keys`.

use anyhow::Result;
use http::Method;
use tidings_core::EventTime;
use tidings_store::Scope;
use uuid::Uuid;

use super::{Group, Length};
use crate::cli::{client::Fields, exit::usage, output::Column, values};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("NAME", "name"),
    ("CREATED", "createdAt"),
    ("EXPIRES", "expiresAt"),
    ("SCOPES", "scopes"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The operator's keys, not an organization's
    #[arg(long, global = true)]
    operator: bool,
    #[command(flatten)]
    group: Group<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List them
    List(Length),
    /// Show one, without the key itself
    Get { id: Uuid },
    /// Create one, and print it this once
    Create {
        /// What it may do, separated by commas
        #[arg(long, required = true, value_name = "LIST", value_delimiter = ',')]
        #[arg(value_parser = values::word(Scope::ALL, Scope::as_str))]
        scopes: Vec<Scope>,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
        /// A time, or a duration from now such as 90d [default: never]
        #[arg(long, value_name = "TIME", value_parser = values::future)]
        expires: Option<EventTime>,
    },
    /// End one at once
    Revoke { id: Uuid },
}

pub async fn run(Arguments { operator, group }: Arguments) -> Result<()> {
    let (command, api) = group.open()?;
    let path = match &api.client.organization {
        _ if operator => "operator-keys".into(),
        Some(id) => format!("organizations/{id}/keys"),
        None => return Err(usage("say whose keys, with --organization or --operator")),
    };
    match command {
        Command::List(length) => api.list(&path, Fields::default(), length, COLUMNS).await,
        Command::Get { id } => api.show(&format!("{path}/{id}")).await,
        Command::Create {
            scopes,
            name,
            expires,
        } => {
            let fields = Fields::default()
                .with("scopes", scopes)
                .with("name", name)
                .with("expiresAt", expires);
            api.write(Method::POST, &path, fields).await?;
            api.tell("Keep the key now: it is not shown again.");
            Ok(())
        }
        Command::Revoke { id } => {
            api.delete(&format!("{path}/{id}"), "The key is revoked.")
                .await
        }
    }
}
