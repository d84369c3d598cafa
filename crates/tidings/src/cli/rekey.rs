//! `tidings rekey`: encrypts a stopped installation's secrets with a new master key. It can be
//! interrupted at any point and run again.

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use tidings_pipeline::vault::{self, Vault, master_key};
use tidings_store::{Reencrypted, Store};

use super::{
    exit::usage_error,
    installation::{self, Installation},
    output::say,
    secrets::{self, NEW_MASTER_KEY},
};
use crate::{data_dir::DataDir, input::file::read_secret, keys, startup::open_store};

pub const HELP: &str = "\
If the server has its key from TIDINGS_MASTER_KEY, give that, and the new one as \
TIDINGS_NEW_MASTER_KEY (or either with _FILE). If the key is in the data directory, a new one is \
generated and takes its place.

It is safe to interrupt: run it again.";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(Arguments { installation }: Arguments) -> Result<()> {
    let config = installation.load_config()?;
    let old_key = secrets::optional(keys::MASTER)?;
    let new_key = secrets::optional(NEW_MASTER_KEY)?;
    if config.database_url.is_none() {
        installation::ensure_exists(&config.data_dir)?;
        installation::ensure_not_root(&config.data_dir)?;
    }

    let (store, data_dir) = open_store(&config).await?;
    let key_check = store.read(async |tx| tx.master_key_check().await).await?;
    ensure!(
        key_check.is_some(),
        "no server has ever started on this database"
    );

    let result = match (old_key, new_key, &data_dir) {
        (Some(old_key), Some(new_key), _) => {
            rekey_with_given_keys(&store, &old_key, &new_key).await
        }
        (None, new_key, Some(data_dir)) => rekey_with_key_file(&store, data_dir, new_key).await,
        _ => Err(usage_error(format!(
            "set {} to the present key, and {NEW_MASTER_KEY} to the new one",
            keys::MASTER
        ))),
    };
    store.close().await;
    result
}

/// Rekeys an installation whose server gets its master key from the environment.
async fn rekey_with_given_keys(
    store: &Store,
    old_key: &SecretString,
    new_key: &SecretString,
) -> Result<()> {
    ensure!(
        old_key.expose_secret() != new_key.expose_secret(),
        "{NEW_MASTER_KEY} is the present key"
    );
    let old_vault = keys::vault(old_key, &keys::MASTER)?;
    let new_vault = keys::vault(new_key, &NEW_MASTER_KEY)?;

    if master_key::fits(store, &new_vault).await? {
        say("The database has the new key already.");
    } else {
        reencrypt(store, old_vault, new_vault).await?;
    }
    say(format!(
        "Start the server with it as {}. Keep the old key for as long as any backup from before \
         now.",
        keys::MASTER
    ));
    Ok(())
}

/// Rekeys an installation whose master key is a file in the data directory, and replaces that file.
/// A key is generated if `new_key` is `None`.
async fn rekey_with_key_file(
    store: &Store,
    data_dir: &DataDir,
    new_key: Option<SecretString>,
) -> Result<()> {
    let file = data_dir.key_file(keys::MASTER_FILE).path;

    // An interrupted run may have rekeyed the database already, and left only the file to replace.
    let mut retired = keys::finish_rekey(store, data_dir).await?;
    if retired.is_none() {
        let old_key = read_secret(&file).with_context(|| format!("{} is not set", keys::MASTER))?;
        let new_key = new_key.unwrap_or_else(|| vault::new_key(""));
        if old_key.expose_secret() == new_key.expose_secret() {
            say(format!("{} has the new key already.", file.display()));
            return Ok(());
        }

        let old_vault = keys::vault(&old_key, &file.display())?;
        let new_vault = keys::vault(&new_key, &NEW_MASTER_KEY)?;
        let old_key_fits = master_key::fits(store, &old_vault).await?;
        ensure!(
            old_key_fits,
            "{} does not fit this database",
            file.display()
        );

        // The new key is on disk before the database depends on it.
        keys::next_master_key(data_dir).write(&new_key)?;
        reencrypt(store, old_vault, new_vault).await?;
        retired = keys::finish_rekey(store, data_dir).await?;
    }

    let retired = retired.context("the new key is not in place; run this again")?;
    say(format!("The new key is {}. Back it up.", file.display()));
    say(format!(
        "The old key is {}. Move it to where the backups from before now can find it.",
        retired.path.display()
    ));
    Ok(())
}

async fn reencrypt(store: &Store, old_vault: Vault, new_vault: Vault) -> Result<()> {
    let Reencrypted { values, damaged } = master_key::replace(store, old_vault, new_vault).await?;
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
