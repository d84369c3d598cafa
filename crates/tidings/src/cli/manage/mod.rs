//! The commands that read and change what a server stores, with a module for each kind of object.
//! They print the API's own objects, and never retry a call.

pub mod audit;
pub mod deliveries;
pub mod endpoints;
pub mod erasures;
pub mod event_types;
pub mod events;
pub mod feed;
mod filters;
pub mod inbox;
pub mod keys;
mod leases;
pub mod organizations;
pub mod plans;
pub mod replays;
pub mod resources;
pub mod sessions;
pub mod sources;
pub mod usage;

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use http::Method;
use serde_json::value::RawValue;

use super::{
    client::{Client, Fields, ServerFlags},
    exit::{Exit, usage_error},
    outcome::exit_for,
    output::{Column, Output, Table, note},
};

/// A group of commands, such as `endpoints`, with the flags that they share.
#[derive(clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    server: ServerFlags,
}

/// The flags that say how much of a list to print.
#[derive(clap::Args)]
pub struct ListLimit {
    /// At most this many, newest first
    #[arg(long, value_name = "COUNT", default_value = "50")]
    limit: NonZeroUsize,
    /// However many there are
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

/// Calls the API and prints what it returns.
struct Api {
    client: Client,
    output: Output,
}

impl<C: clap::Subcommand> Group<C> {
    /// Returns the chosen command, and the client with which to carry it out.
    fn into_parts(self) -> Result<(C, Api)> {
        let (client, output) = self.server.into_client()?;
        Ok((self.command, Api { client, output }))
    }
}

impl ListLimit {
    fn max_items(&self) -> usize {
        if self.all {
            usize::MAX
        } else {
            self.limit.get()
        }
    }
}

impl Api {
    async fn get(&self, path: &str) -> Result<Box<RawValue>> {
        Ok(self.client.get(path, &Fields::default()).await?)
    }

    async fn send(&self, method: Method, path: &str, body: Fields) -> Result<Box<RawValue>> {
        Ok(self
            .client
            .send_json(method, path, body.into_json())
            .await?)
    }

    async fn get_and_print(&self, path: &str) -> Result<()> {
        let object = self.get(path).await?;
        self.output.print_object(&object)
    }

    async fn send_and_print(&self, method: Method, path: &str, body: Fields) -> Result<()> {
        let object = self.send(method, path, body).await?;
        self.output.print_object(&object)
    }

    /// Creates and prints the object at `path`, which an error calls `name`.
    ///
    /// The API's `PUT` both creates and updates. So this and [`update`](Self::update) each look the
    /// object up first, and a mistyped id neither changes another object nor makes one up.
    async fn create(&self, path: &str, name: &str, fields: Fields) -> Result<()> {
        let (path_without_query, _) = path.split_once('?').unwrap_or((path, ""));
        match self.get(path_without_query).await {
            Ok(_) => bail!("{name} exists; change it with `update`"),
            Err(error) if exit_for(&error) == Exit::NotFound => {
                self.send_and_print(Method::PUT, path, fields).await
            }
            Err(error) => Err(error),
        }
    }

    /// Changes and prints the object at `path`. Fails if there is none.
    async fn update(&self, path: &str, fields: Fields) -> Result<()> {
        ensure_some_change(&fields)?;
        self.get(path).await?;
        self.send_and_print(Method::PUT, path, fields).await
    }

    /// Prints the list at `path` as a table.
    async fn list(
        &self,
        path: &str,
        query: Fields,
        limit: ListLimit,
        columns: &[Column],
    ) -> Result<()> {
        let mut table = Table::new(self.output, columns);
        let print_page = |items: &[Box<RawValue>]| table.print_page(items);
        let has_more = self
            .client
            .for_each_page(path, &query, limit.max_items(), print_page)
            .await?;

        if has_more {
            note("There are more; see --limit and --all.");
        } else if table.is_empty {
            self.note_unless_json("There are none.");
        }
        Ok(())
    }

    async fn delete(&self, path: &str, confirmation: &str) -> Result<()> {
        self.client.delete(path).await?;
        self.note_unless_json(confirmation);
        Ok(())
    }

    fn note_unless_json(&self, line: &str) {
        if !self.output.json {
            note(line);
        }
    }
}

/// Rejects an update that would change nothing.
fn ensure_some_change(fields: &Fields) -> Result<()> {
    if fields.is_empty() {
        return Err(usage_error(
            "give at least one flag that changes something; see --help",
        ));
    }
    Ok(())
}
