//! `tidings rekey`.

use anyhow::{Context, Result, bail, ensure};
use secrecy::{ExposeSecret, SecretString};
use tidings_pipeline::vault::{self, Vault, master_key};
use tidings_store::{Reencrypted, Store};

use super::{
    exit::usage,
    installation::{self, Installation},
    say, secrets,
};
use crate::{
    data_dir::{DataDir, read_secret},
    keys,
    startup::open_store,
};

const NEW: &str = "TIDINGS_NEW_MASTER_KEY";

pub const HELP: &str = "\
If the server has its key from TIDINGS_MASTER_KEY, give that, and the new one as TIDINGS_NEW_MASTER_KEY (or either \
with _FILE). If the key is in the data directory, a new one is generated and takes its place.

It is safe to interrupt: run it again.";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(Arguments { installation }: Arguments) -> Result<()> {
    let (config, old, new) = (
        installation.config()?,
        secrets::optional(keys::MASTER)?,
        secrets::optional(NEW)?,
    );
    if config.database_url.is_none() {
        installation::require(&config.data_dir)
            .and_then(|()| installation::refuse_root(&config.data_dir))?;
    }
    let (store, data_dir) = open_store(&config).await?;
    let is_made = store
        .read(async |tx| tx.master_key_check().await)
        .await?
        .is_some();
    ensure!(is_made, "no server has ever started on this database");
    let done = match (old, new, &data_dir) {
        (Some(old), Some(new), _) => with_given_keys(&store, &old, &new).await,
        (None, new, Some(data_dir)) => with_key_file(&store, data_dir, new).await,
        _ => Err(usage(format!(
            "set {} to the present key, and {NEW} to the new one",
            keys::MASTER
        ))),
    };
    store.close().await;
    done
}

async fn with_given_keys(store: &Store, old: &SecretString, new: &SecretString) -> Result<()> {
    ensure!(
        old.expose_secret() != new.expose_secret(),
        "{NEW} is the present key"
    );
    let (old, new) = (keys::vault(old, &keys::MASTER)?, keys::vault(new, &NEW)?);
    if master_key::fits(store, &new).await? {
        say("The database has the new key already.");
    } else {
        reencrypt(store, old, new).await?;
    }
    say(format!(
        "Start the server with it as {}. Keep the old key for as long as any backup from before now.",
        keys::MASTER
    ));
    Ok(())
}

async fn with_key_file(store: &Store, data_dir: &DataDir, new: Option<SecretString>) -> Result<()> {
    let file = data_dir.key_file(keys::MASTER_FILE).path;
    let mut retired = keys::finish_rekey(store, data_dir).await?;
    if retired.is_none() {
        let old = read_secret(&file).with_context(|| format!("{} is not set", keys::MASTER))?;
        let new = new.unwrap_or_else(|| vault::new_key(""));
        if old.expose_secret() == new.expose_secret() {
            say(format!("{} has the new key already.", file.display()));
            return Ok(());
        }
        let vaults = (
            keys::vault(&old, &file.display())?,
            keys::vault(&new, &NEW)?,
        );
        ensure!(
            master_key::fits(store, &vaults.0).await?,
            "{} does not fit this database",
            file.display()
        );
        keys::next_master_key(data_dir).write(&new)?;
        reencrypt(store, vaults.0, vaults.1).await?;
        retired = keys::finish_rekey(store, data_dir).await?;
    }
    let Some(retired) = retired else {
        bail!("the new key is not in place; run this again")
    };
    say(format!("The new key is {}. Back it up.", file.display()));
    say(format!(
        "The old key is {}. Move it to where the backups from before now can find it.",
        retired.path.display()
    ));
    Ok(())
}

async fn reencrypt(store: &Store, old: Vault, new: Vault) -> Result<()> {
    let Reencrypted { values, damaged } = master_key::replace(store, old, new).await?;
    say(format!(
        "Encrypted {values} values with the new key. Everyone is signed out of the console."
    ));
    if damaged > 0 {
        say(format!(
            "{damaged} more could not be read with the old key, and are as they were."
        ));
    }
    Ok(())
}
