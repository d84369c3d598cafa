//! `tidings organizations`.

use anyhow::{Result, bail};
use http::Method;
use tidings_engine::{OrganizationId, PlanId};

use super::{Group, Length, changes};
use crate::cli::{
    client::Fields,
    exit::{Exit, usage},
    output::Column,
    values::Clearable,
};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("PLAN", "planId"),
    ("SUSPENDED", "suspended"),
    ("CREATED", "createdAt"),
    ("NAME", "name"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them
    List(Length),
    /// Show one
    Get { id: OrganizationId },
    /// Create one
    Create(Settings),
    /// Change what the flags name
    Update(Settings),
    /// Erase one, with its events, endpoints and keys
    Delete {
        id: OrganizationId,
        /// Confirm it, since it cannot be undone
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    id: OrganizationId,
    /// As receivers see it [default: the id]
    #[arg(long)]
    name: Option<String>,
    /// As receivers see it [default: the id]
    #[arg(long)]
    slug: Option<String>,
    /// Its plan; '' is the server's default
    #[arg(long, value_name = "ID")]
    plan: Option<Clearable<PlanId>>,
    /// Hold all its sending
    #[arg(long, value_name = "BOOL")]
    suspended: Option<bool>,
}

impl Settings {
    fn fields(&self) -> Fields {
        let fields = Fields::default()
            .with("name", &self.name)
            .with("slug", &self.slug);
        fields
            .with_nullable("planId", self.plan.as_ref())
            .with("suspended", self.suspended)
    }
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let ((command, api), path) = (group.open()?, |id: &OrganizationId| {
        format!("organizations/{id}")
    });
    match command {
        Command::List(length) => {
            api.list("organizations", Fields::default(), length, COLUMNS)
                .await
        }
        Command::Get { id } => api.show(&path(&id)).await,
        // One route does both, so each looks first: a mistyped id must neither rename a customer
        // nor make one up.
        Command::Create(new) => match api.read(&path(&new.id)).await {
            Ok(_) => bail!(
                "the organization `{}` exists; change it with `update`",
                new.id
            ),
            Err(error) if Exit::of(&error) == Exit::Absent => {
                api.write(Method::PUT, &path(&new.id), new.fields()).await
            }
            Err(error) => Err(error),
        },
        Command::Update(settings) => {
            let (path, fields) = (path(&settings.id), changes(settings.fields())?);
            api.read(&path).await?;
            api.write(Method::PUT, &path, fields).await
        }
        Command::Delete { id, yes: true } => {
            api.delete(&path(&id), "The organization is erased.").await
        }
        Command::Delete { id, .. } => Err(usage(format!(
            "this erases all that `{id}` owns; add --yes to go ahead"
        ))),
    }
}
