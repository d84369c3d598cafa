//! Sets up the log, which goes to standard error.

mod error_counter;

use anyhow::{Context, Result};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::exit::usage_error;
use crate::{config::LogFormat, input::variable};

/// The variable that says what is logged.
pub const VARIABLE: &str = "TIDINGS_LOG";

pub fn start(format: LogFormat) -> Result<()> {
    let filter = filter_from_environment()?;

    // A line that cannot be written is dropped, because reporting that on the same stream would
    // panic.
    let layer = fmt::layer()
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };

    tracing_subscriber::registry()
        .with(layer.with_filter(filter))
        .with(error_counter::layer())
        .init();
    Ok(())
}

fn filter_from_environment() -> Result<Targets> {
    let directives = match variable::list(VARIABLE).map_err(usage_error)? {
        Some(directives) => directives.join(","),
        None => "tidings=info".into(),
    };
    let filter: Targets = directives.parse().context(VARIABLE)?;

    // An unknown word is read as the name of a module, so a misspelt level would silence the whole
    // log. Tidings therefore logs at `info` unless the filter gives it a level.
    let names_tidings = filter.iter().any(|(target, _)| target == "tidings");
    if names_tidings || filter.default_level().is_some() {
        Ok(filter)
    } else {
        Ok(filter.with_target("tidings", tracing::Level::INFO))
    }
}
