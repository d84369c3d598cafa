//! `tidings serve`.

use std::path::Path;

use anyhow::Result;

use super::{say, stop_signal};
use crate::{
    config::{Config, Layer, Secrets},
    server::{Server, Surroundings},
};

pub async fn run(settings: Layer, file: Option<&Path>) -> Result<()> {
    let (config, stop) = (Config::load(settings, file)?, stop_signal()?);
    let (dev, data_dir) = (config.dev, config.data_dir.clone());
    let server = Server::start(config, Secrets::from_environment()?, Surroundings::system()?).await?;

    say(format!("Tidings {} is listening on http://{}", env!("CARGO_PKG_VERSION"), server.address));
    say(format!("  Data:         {}", data_dir.display()));
    if let Some(path) = &server.operator_key_file {
        say(format!("  Operator key: {}", path.display()));
    }
    if let Some(path) = &server.master_key_file {
        say(format!("  Master key:   {} (back it up: stored secrets cannot be read without it)", path.display()));
    }
    if dev {
        say("  Development:  endpoints may use http:// and loopback, and the organization `demo` exists");
    }
    server.run_until(stop).await
}
