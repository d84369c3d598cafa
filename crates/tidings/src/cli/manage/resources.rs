//! `tidings resources`: lists, shows, creates, changes and deletes an organization's resources.

use anyhow::Result;
use tidings_engine::ResourceId;

use super::{Group, ListLimit};
use crate::cli::{
    client::Fields,
    output::Column,
    values::{Clearable, Json},
};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("CREATED", "createdAt"),
    ("NAME", "name"),
    ("ATTRIBUTES", "attributes"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them
    List(ListLimit),
    /// Show one
    Get { id: ResourceId },
    /// Create one, and publish an event that says so
    Create {
        #[command(flatten)]
        flags: ResourceFlags,
        #[command(flatten)]
        announcement: Announcement,
    },
    /// Change what the flags name
    Update(ResourceFlags),
    /// Delete one, with its endpoints and their waiting deliveries, and publish an event that says
    /// so
    Delete {
        id: ResourceId,
        #[command(flatten)]
        announcement: Announcement,
    },
}

#[derive(clap::Args)]
pub struct ResourceFlags {
    id: ResourceId,
    /// As receivers see it; '' is the id [default: the id]
    #[arg(long)]
    name: Option<Clearable<String>>,
    /// All the other fields that receivers see, such as {"address": "a@example.com"}; '' is none
    #[arg(long, value_name = "JSON")]
    attributes: Option<Clearable<Json>>,
}

/// Says whether an event tells receivers that a resource was created or deleted.
#[derive(clap::Args)]
pub struct Announcement {
    /// Publish no event, as when bringing in resources that exist already
    #[arg(long)]
    no_publish: bool,
}

impl ResourceFlags {
    fn fields(&self) -> Fields {
        Fields::default()
            .with_nullable("name", self.name.as_ref())
            .with_nullable("attributes", self.attributes.as_ref())
    }
}

impl Announcement {
    fn add_to(&self, path: String) -> String {
        let query = Fields::default().with("publish", self.no_publish.then_some(false));
        query.appended_to(path)
    }
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::List(limit) => {
            api.list("resources", Fields::default(), limit, COLUMNS)
                .await
        }
        Command::Get { id } => api.get_and_print(&path_of(&id)).await,
        Command::Create {
            flags,
            announcement,
        } => {
            let path = announcement.add_to(path_of(&flags.id));
            let name = format!("the resource `{}`", flags.id);
            api.create(&path, &name, flags.fields()).await
        }
        Command::Update(flags) => api.update(&path_of(&flags.id), flags.fields()).await,
        Command::Delete { id, announcement } => {
            let path = announcement.add_to(path_of(&id));
            api.delete(&path, "The resource is deleted, with its endpoints.")
                .await
        }
    }
}

fn path_of(id: &ResourceId) -> String {
    format!("resources/{id}")
}
