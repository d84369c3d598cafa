//! `tidings config`: a preset's text, or the settings that a start would have and where each comes
//! from.

use std::path::Path;

use anyhow::{Context, Result};
use tidings_pipeline::{clock::Clock, hold::HELD_ADVICE};

use super::output;
use crate::{
    config::{Config, Layer},
    startup::{Start, describe_graces},
};

pub const HELP: &str = "\
With --preset as its only flag, this prints that preset. Otherwise it takes the flags of `serve`, reads the store \
without changing it, and lists each setting's value and origin: flag, variable, file, stored, preset or default.";

pub async fn run(settings: Layer, file: Option<&Path>, is_preset_alone: bool) -> Result<()> {
    if let Some(preset) = settings.preset.filter(|_| is_preset_alone) {
        return output::print(preset.text());
    }
    let mut config = Config::load(settings, file)?;
    let store = config.store_name();
    let clock = Clock::system();
    let now = clock.now();
    let given = config.clone();
    let read = async move |tx: tidings_store::Tx| {
        Ok((
            Start::plan(&tx, &given, &clock).await,
            tx.needs_resume().await?,
        ))
    };
    let found = config
        .store_location()
        .read(read)
        .await
        .with_context(|| format!("cannot read {store}"))?;

    let mut notes = Vec::new();
    match found {
        None => notes.push(format!(
            "There is no store in {store} yet, so nothing is stored"
        )),
        Some((start, is_held)) => {
            config = config.with_stored(start?.settings, now)?;
            notes.extend(describe_graces(&config.stored, now)?);
            notes.extend(is_held.then(|| {
                format!("The store was restored from a backup, and is held. {HELD_ADVICE}")
            }));
        }
    }
    let lines = config.settings()?.into_iter().map(|setting| {
        let origin = setting.origin.to_string();
        format!("{:<20}{origin:<10}{}\n", setting.name, setting.value)
    });
    output::print(String::from_iter(lines))?;
    notes
        .iter()
        .for_each(|note| output::note(format!("{note}.")));
    Ok(())
}
