//! `tidings organizations`: lists, shows, creates, changes and erases organizations.
//!
//! The API has one route that both creates and updates. So `create` and `update` each look the
//! organization up first, and a mistyped id neither renames a customer nor makes one up.

use anyhow::{Result, bail};
use http::Method;
use tidings_engine::{OrganizationId, PlanId};

use super::{Api, Group, ListLimit, ensure_some_change};
use crate::cli::{
    client::Fields,
    exit::{Exit, usage_error},
    outcome::exit_for,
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
    List(ListLimit),
    /// Show one
    Get { id: OrganizationId },
    /// Create one
    Create(OrganizationFlags),
    /// Change what the flags name
    Update(OrganizationFlags),
    /// Erase one, with its events, endpoints and keys
    Delete {
        id: OrganizationId,
        /// Confirm it, since it cannot be undone
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct OrganizationFlags {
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

impl OrganizationFlags {
    fn fields(&self) -> Fields {
        Fields::default()
            .with("name", &self.name)
            .with("slug", &self.slug)
            .with_nullable("planId", self.plan.as_ref())
            .with("suspended", self.suspended)
    }
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::List(limit) => {
            api.list("organizations", Fields::default(), limit, COLUMNS)
                .await
        }
        Command::Get { id } => api.get_and_print(&path_of(&id)).await,
        Command::Create(flags) => create(&api, flags).await,
        Command::Update(flags) => update(&api, flags).await,
        Command::Delete { id, yes: true } => {
            api.delete(&path_of(&id), "The organization is erased.")
                .await
        }
        Command::Delete { id, yes: false } => Err(usage_error(format!(
            "this erases all that `{id}` owns; add --yes to go ahead"
        ))),
    }
}

async fn create(api: &Api, flags: OrganizationFlags) -> Result<()> {
    let path = path_of(&flags.id);
    match api.get(&path).await {
        Ok(_) => bail!(
            "the organization `{}` exists; change it with `update`",
            flags.id
        ),
        Err(error) if exit_for(&error) == Exit::NotFound => {
            api.send_and_print(Method::PUT, &path, flags.fields()).await
        }
        Err(error) => Err(error),
    }
}

async fn update(api: &Api, flags: OrganizationFlags) -> Result<()> {
    let path = path_of(&flags.id);
    let fields = flags.fields();
    ensure_some_change(&fields)?;

    // This fails if the organization does not exist.
    api.get(&path).await?;
    api.send_and_print(Method::PUT, &path, fields).await
}

fn path_of(id: &OrganizationId) -> String {
    format!("organizations/{id}")
}
