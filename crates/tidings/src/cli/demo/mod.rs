//! `tidings demo`: starts a temporary server, and drives it through its public API as an
//! application would.

mod agent;
mod api;
mod receiver;
mod tour;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use secrecy::SecretString;
use tidings_pipeline::vault;
use tokio::time::timeout;

use self::api::Api;
use super::signals::stop_signal;
use crate::{
    config::{Config, Layer, Preset, Secrets},
    server::{Server, Surroundings},
};

const TOUR_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs the demo. Unless `once` is set, the server stays up after the tour until it is told to
/// stop.
pub async fn run(once: bool) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let operator_key = vault::new_token("tdo_");
    let stop = stop_signal()?;

    let server = start_server(directory.path(), operator_key.clone()).await?;
    let operator = Api::new(server.address, operator_key)?;
    let sign_in_link = server.sign_in_link().await?;
    let operator_link = if once { None } else { Some(sign_in_link) };

    let mut result = Ok(());
    let demo = async {
        let tour = tour::run(operator, operator_link);
        result = timeout(TOUR_TIMEOUT, tour)
            .await
            .context("the deliveries did not arrive")
            .flatten();
        if result.is_ok() && !once {
            std::future::pending().await
        }
    };
    let shutdown = async {
        tokio::select! {
            () = demo => {}
            () = stop => {}
        }
    };
    server.run_until(shutdown).await?;
    result
}

async fn start_server(data_dir: &Path, operator_key: SecretString) -> Result<Server> {
    let settings = Layer {
        listen: Some(([127, 0, 0, 1], 0).into()),
        data_dir: Some(data_dir.into()),
        preset: Some(Preset::Broodnet),
        dev: Some(true),
        ..Layer::default()
    };
    let config = Config::load(settings, None)?;
    let secrets = Secrets {
        operator_key: Some(operator_key),
        master_key: None,
    };
    Server::start(config, secrets, Surroundings::system()?).await
}
