//! The commands that read and change what a server keeps. They print the API's own objects, and
//! repeat no call.

pub mod deliveries;
pub mod endpoints;
pub mod keys;
pub mod organizations;
pub mod replays;

use std::num::NonZeroUsize;

use anyhow::Result;
use http::Method;
use serde_json::value::RawValue;

use super::{
    client::{Client, Fields, Remote},
    exit::usage,
    output::{Column, Output, Table, note},
};

/// A group of commands, such as `endpoints`, with the flags that they share.
#[derive(clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Length {
    /// At most this many, newest first
    #[arg(long, value_name = "COUNT", default_value = "50")]
    limit: NonZeroUsize,
    /// However many there are
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

struct Api {
    client: Client,
    output: Output,
}

impl<C: clap::Subcommand> Group<C> {
    fn open(self) -> Result<(C, Api)> {
        let (client, output) = self.remote.open()?;
        Ok((self.command, Api { client, output }))
    }
}

impl Api {
    async fn list(
        &self,
        path: &str,
        query: Fields,
        Length { limit, all }: Length,
        columns: &[Column],
    ) -> Result<()> {
        let (mut table, limit) = (
            Table::new(self.output, columns),
            if all { usize::MAX } else { limit.get() },
        );
        if self
            .client
            .pages(path, &query, limit, |items| table.add(items))
            .await?
        {
            note("There are more; see --limit and --all.");
        } else if table.is_empty {
            self.tell("There are none.");
        }
        Ok(())
    }

    async fn read(&self, path: &str) -> Result<Box<RawValue>> {
        Ok(self.client.get(path, &Fields::default()).await?)
    }

    async fn show(&self, path: &str) -> Result<()> {
        self.output.object(&self.read(path).await?)
    }

    async fn call(&self, method: Method, path: &str, fields: Fields) -> Result<Box<RawValue>> {
        Ok(self.client.write(method, path, fields.json()).await?)
    }

    async fn write(&self, method: Method, path: &str, fields: Fields) -> Result<()> {
        self.output.object(&self.call(method, path, fields).await?)
    }

    async fn delete(&self, path: &str, done: &str) -> Result<()> {
        self.client.delete(path).await?;
        self.tell(done);
        Ok(())
    }

    fn tell(&self, line: &str) {
        if !self.output.json {
            note(line);
        }
    }
}

fn changes(fields: Fields) -> Result<Fields> {
    if fields.is_empty() {
        Err(usage(
            "give at least one flag that changes something; see --help",
        ))
    } else {
        Ok(fields)
    }
}
