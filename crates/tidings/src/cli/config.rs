//! `tidings config`: prints a preset's text, or the settings that the server would start with and
//! where each comes from. It never changes the store.

use std::path::Path;

use anyhow::{Context, Result};
use tidings_pipeline::{clock::Clock, hold::HELD_ADVICE};
use tidings_store::Tx;

use super::output;
use crate::{
    config::{Config, Layer},
    startup::{StartPlan, describe_graces},
};

pub const HELP: &str = "\
With --preset as its only flag, this prints that preset. Otherwise it takes the flags of `serve`, \
reads the store without changing it, and lists each setting's value and origin: flag, variable, \
file, stored, preset or default.";

pub async fn run(flags: Layer, file: Option<&Path>, wants_preset_text: bool) -> Result<()> {
    if wants_preset_text && let Some(preset) = flags.preset {
        return output::print(preset.text());
    }

    let mut config = Config::load(flags, file)?;
    let store_name = config.store_name();
    let clock = Clock::system();
    let now = clock.now();

    let given_config = config.clone();
    let plan_start = async move |tx: Tx| {
        let start = StartPlan::plan(&tx, &given_config, &clock).await;
        let is_held = tx.needs_resume().await?;
        Ok((start, is_held))
    };
    let planned = config
        .store_location()
        .read(plan_start)
        .await
        .with_context(|| format!("cannot read {store_name}"))?;

    let mut notes = Vec::new();
    if let Some((start, is_held)) = planned {
        config = config.with_stored(start?.settings, now)?;
        notes.extend(describe_graces(&config.stored, now)?);
        if is_held {
            notes.push(format!(
                "The store was restored from a backup, and is held. {HELD_ADVICE}"
            ));
        }
    } else {
        notes.push(format!(
            "There is no store in {store_name} yet, so nothing is stored"
        ));
    }

    print_settings(&config)?;
    for note in notes {
        output::note(format!("{note}."));
    }
    Ok(())
}

/// Prints a line for each setting, with its name, origin and value.
fn print_settings(config: &Config) -> Result<()> {
    let mut table = String::new();
    for setting in config.summarize_settings()? {
        let origin = setting.origin.to_string();
        let line = format!("{:<20}{origin:<10}{}\n", setting.name, setting.value);
        table.push_str(&line);
    }
    output::print(table)
}
