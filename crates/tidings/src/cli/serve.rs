//! `tidings serve`.

use std::path::Path;

use anyhow::Result;
use tidings_pipeline::hold::HELD_ADVICE;

use super::{logging, say, stop_signal};
use crate::{
    config::{Config, Layer, LogFormat, Origin, Secrets, Setting},
    server::{Server, Surroundings},
};

const SETTINGS_IN_LINE: usize = 4;

pub async fn run(settings: Layer, file: Option<&Path>) -> Result<()> {
    let (config, stop) = (Config::load(settings, file)?, stop_signal()?);
    logging::start(config.log_format)?;
    let (is_dev, format) = (config.dev, config.log_format);
    let server = Server::start(
        config,
        Secrets::from_environment()?,
        Surroundings::system()?,
    )
    .await?;
    // Before it says that it listens, since this can still fail the start.
    let link = if is_dev {
        Some(server.sign_in_link().await?)
    } else {
        None
    };

    let mut lines = vec![format!(
        "Tidings {} is listening on http://{}",
        env!("CARGO_PKG_VERSION"),
        server.address
    )];
    lines.extend(summary(&server)?);
    lines.extend((!is_dev).then(|| format!("  Console:      {}", server.console_url())));
    lines.extend(
        server
            .operator_key_file
            .as_ref()
            .map(|path| format!("  Operator key: {}", path.display())),
    );
    if let Some(path) = &server.master_key_file {
        lines.push(format!(
            "  Master key:   {} (back it up: stored secrets cannot be read without it)",
            path.display()
        ));
    }
    if server.is_held() {
        lines.push(format!(
            "  Held:         the store was restored from a backup. {HELD_ADVICE}"
        ));
    }
    match format {
        // In one write, so that whoever waits for the first line has them all.
        LogFormat::Text => say(lines.join("\n")),
        LogFormat::Json => lines
            .iter()
            .for_each(|line| tracing::info!("{}", line.trim())),
    }
    // It is a secret, and so never in the log.
    if let Some(link) = link {
        say(format!("  Console:      {link} (signs you in, once)"));
    }
    server.run_until(stop).await
}

/// Where the store is, what endpoints may use, and each setting under where it came from.
fn summary(server: &Server) -> Result<Vec<String>> {
    let config = server.config();
    let store = config.store_name();
    let data = if server.is_new_store {
        format!("made a new, empty store in {store}")
    } else {
        store
    };
    let schemes = if config.transport.addresses.allow_http {
        "https:// or http://"
    } else {
        "https://"
    };
    let ranges: Vec<_> = config
        .transport
        .addresses
        .allowed
        .iter()
        .map(ToString::to_string)
        .collect();
    let more = if ranges.is_empty() {
        "only (see --allow-network and --dev)".into()
    } else {
        format!("and {}", ranges.join(", "))
    };
    let mut lines = vec![
        format!("  Data:         {data}"),
        format!("  Endpoints:    {schemes}, on public addresses {more}"),
    ];

    let settings = config.settings()?;
    for origin in Origin::ALL {
        let is_worth_showing =
            |setting: &&Setting| origin != Origin::Default || setting.value != "none";
        let from_there = settings
            .iter()
            .filter(|setting| setting.origin == origin)
            .filter(is_worth_showing);
        let pairs =
            Vec::from_iter(from_there.map(|setting| format!("{}={}", setting.name, setting.value)));
        for some in pairs.chunks(SETTINGS_IN_LINE) {
            lines.push(format!(
                "  {:<14}{} ({origin})",
                "Settings:",
                some.join(", ")
            ));
        }
    }
    Ok(lines)
}
