//! `tidings serve`.

use std::path::Path;

use anyhow::Result;

use super::{logging, say, stop_signal};
use crate::{
    config::{Config, Layer, LogFormat, Secrets},
    server::{Server, Surroundings},
};

pub async fn run(settings: Layer, file: Option<&Path>) -> Result<()> {
    let (config, stop) = (Config::load(settings, file)?, stop_signal()?);
    logging::start(config.log_format)?;
    let (mut lines, is_dev, format) = (summary(&config), config.dev, config.log_format);
    let server = Server::start(config, Secrets::from_environment()?, Surroundings::system()?).await?;
    // Before it says that it listens, since this can still fail the start.
    let link = if is_dev { Some(server.sign_in_link().await?) } else { None };

    lines.insert(0, format!("Tidings {} is listening on http://{}", env!("CARGO_PKG_VERSION"), server.address));
    lines.extend((!is_dev).then(|| format!("  Console:      {}", server.console_url())));
    lines.extend(server.operator_key_file.as_ref().map(|path| format!("  Operator key: {}", path.display())));
    if let Some(path) = &server.master_key_file {
        lines
            .push(format!("  Master key:   {} (back it up: stored secrets cannot be read without it)", path.display()));
    }
    match format {
        LogFormat::Text => lines.iter().for_each(say),
        LogFormat::Json => lines.iter().for_each(|line| tracing::info!("{}", line.trim())),
    }
    // It is a secret, and so never in the log.
    if let Some(link) = link {
        say(format!("  Console:      {link} (signs you in, once)"));
    }
    server.run_until(stop).await
}

/// The settings that are most often left out by mistake.
fn summary(config: &Config) -> Vec<String> {
    let Config { brand, resource_name, addresses, data_dir, .. } = config;
    let catalog = if config.strict_catalog { "only known event types" } else { "any event type" };
    let schemes = if addresses.allow_http { "https:// or http://" } else { "https://" };
    let ranges: Vec<_> = addresses.allowed.iter().map(ToString::to_string).collect();
    let more = if ranges.is_empty() {
        "only (see --allow-network and --dev)".into()
    } else {
        format!("and {}", ranges.join(", "))
    };
    let data = config.database_url.as_ref().map_or(data_dir.display().to_string(), ToString::to_string);
    let mut lines = vec![
        format!("  Sends as:     {brand}, with resources called `{resource_name}`, and {catalog}"),
        format!("  Endpoints:    {schemes}, on public addresses {more}"),
        format!("  Data:         {data}"),
    ];
    lines.extend(config.outbox_url.as_ref().map(|url| format!("  Outbox:       {url}")));
    lines.extend(config.proxy.as_ref().map(|proxy| format!("  Proxy:        {}", proxy.authority)));
    lines
}
