//! The log, on standard error.

use anyhow::{Context, Result};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::config::LogFormat;

pub fn start(format: LogFormat) -> Result<()> {
    let mut filter: Targets = std::env::var("TIDINGS_LOG")
        .as_deref()
        .unwrap_or("tidings=info")
        .parse()
        .context("TIDINGS_LOG")?;
    // Any word is read as the name of a module, so a misspelt level would silence all.
    if filter.default_level().is_none() && filter.iter().all(|(target, _)| target != "tidings") {
        filter = filter.with_target("tidings", tracing::Level::INFO);
    }
    // A line that cannot be written is dropped. Saying so on the same stream would panic.
    let lines = fmt::layer()
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
    Ok(())
}
