//! `tidings serve`: starts the server, prints a banner that describes it, and runs it until it is
//! told to stop.

use std::{path::Path, pin::pin};

use anyhow::Result;
use tidings_pipeline::hold::HELD_ADVICE;

use super::{logging, output::say, signals::stop_signal};
use crate::{
    config::{Config, Layer, LogFormat, Secrets, SettingOrigin, SettingSummary},
    server::{Server, Surroundings},
};

const SETTINGS_PER_LINE: usize = 4;

/// `warnings` are logged as soon as the log has been set up.
pub async fn run(flags: Layer, file: Option<&Path>, warnings: &[String]) -> Result<()> {
    let config = Config::load(flags, file)?;
    let mut stop = pin!(stop_signal()?);
    logging::start(config.log_format)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }

    // A start may wait for as long as another node migrates. It changes the store only in
    // transactions, so it can be given up at any moment.
    tokio::select! {
        server = start(config) => server?.run_until(stop).await,
        () = &mut stop => {
            tracing::info!("stopped before the start was complete");
            Ok(())
        }
    }
}

/// Starts the server, and prints its banner.
async fn start(config: Config) -> Result<Server> {
    let is_dev = config.dev;
    let log_format = config.log_format;

    let secrets = Secrets::from_environment()?;
    let surroundings = Surroundings::system()?;
    let server = Server::start(config, secrets, surroundings).await?;

    // Making the link can still fail the start, so it comes before the banner says that the server
    // is listening.
    let sign_in_link = if is_dev {
        Some(server.sign_in_link().await?)
    } else {
        None
    };

    let lines = banner(&server, is_dev)?;
    match log_format {
        // The banner is one write, so that a program that waits for its first line gets all of it.
        LogFormat::Text => say(lines.join("\n")),
        LogFormat::Json => {
            for line in &lines {
                tracing::info!("{}", line.trim());
            }
        }
    }
    // The link is a secret, so it never goes to the log.
    if let Some(link) = sign_in_link {
        say(format!("  Console:      {link} (signs you in, once)"));
    }
    Ok(server)
}

/// Returns the lines that describe a server that has just started.
fn banner(server: &Server, is_dev: bool) -> Result<Vec<String>> {
    let version = env!("CARGO_PKG_VERSION");
    let config = server.config();
    let mut lines = vec![
        format!(
            "Tidings {version} is listening on http://{}",
            server.address
        ),
        data_line(server),
        endpoints_line(&config),
    ];
    lines.extend(settings_lines(&config)?);

    if !is_dev {
        lines.push(format!("  Console:      {}", server.console_url()));
    }
    if let Some(path) = &server.operator_key_file {
        lines.push(format!("  Operator key: {}", path.display()));
    }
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
    Ok(lines)
}

/// Says where the store is.
fn data_line(server: &Server) -> String {
    let store = server.config().store_name();
    let data = if server.is_new_store {
        format!("made a new, empty store in {store}")
    } else {
        store
    };
    format!("  Data:         {data}")
}

/// Says which schemes and addresses an endpoint may use.
fn endpoints_line(config: &Config) -> String {
    let policy = &config.transport.addresses;
    let schemes = if policy.allow_http {
        "https:// or http://"
    } else {
        "https://"
    };

    let ranges: Vec<_> = policy.allowed.iter().map(ToString::to_string).collect();
    let other_addresses = if ranges.is_empty() {
        "only (see --allow-network and --dev)".into()
    } else {
        format!("and {}", ranges.join(", "))
    };
    format!("  Endpoints:    {schemes}, on public addresses {other_addresses}")
}

/// Lists the settings, grouped by origin.
fn settings_lines(config: &Config) -> Result<Vec<String>> {
    let settings = config.summarize_settings()?;
    let mut lines = Vec::new();
    for origin in SettingOrigin::ALL {
        let assignments: Vec<_> = settings
            .iter()
            .filter(|setting| setting.origin == origin)
            .filter(|setting| is_worth_showing(setting))
            .map(|setting| format!("{}={}", setting.name, setting.value))
            .collect();
        for chunk in assignments.chunks(SETTINGS_PER_LINE) {
            let list = chunk.join(", ");
            lines.push(format!("  {:<14}{list} ({origin})", "Settings:"));
        }
    }
    Ok(lines)
}

/// A setting that is `none` by default is left out of the banner.
fn is_worth_showing(setting: &SettingSummary) -> bool {
    setting.origin != SettingOrigin::Default || setting.value != "none"
}
