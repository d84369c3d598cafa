//! The two secrets of a server: given, or on SQLite generated into the data directory.

pub mod plain_urls;

use std::{fmt::Display, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::{Store, StoreError, Tx};

use crate::{
    config::Secrets,
    data_dir::DataDir,
    operations::access::Access,
    rekey,
    vault::{self, Place, Vault},
};

pub struct Keys {
    pub vault: Vault,
    pub access: Access,
    /// Where each key that did not come from the environment is kept.
    pub operator_key_file: Option<PathBuf>,
    pub master_key_file: Option<PathBuf>,
}

pub const MASTER: &str = "TIDINGS_MASTER_KEY";
pub const MASTER_FILE: &str = "master.key";

const REQUIRED: &str = "with --database-url, every node needs the same TIDINGS_OPERATOR_KEY and TIDINGS_MASTER_KEY; \
                        `openssl rand -base64 32` makes either";

/// Before anything is written to a shared database.
pub fn require_both(secrets: &Secrets) -> Result<()> {
    ensure!(
        secrets.operator_key.is_some(),
        "TIDINGS_OPERATOR_KEY is not set: {REQUIRED}"
    );
    ensure!(
        secrets.master_key.is_some(),
        "TIDINGS_MASTER_KEY is not set: {REQUIRED}"
    );
    Ok(())
}

impl Keys {
    pub async fn open(store: &Store, data_dir: Option<&DataDir>, secrets: Secrets) -> Result<Self> {
        // In this order, so that a restored directory whose keys have yet to be copied gets no new
        // operator key.
        let (vault, master_key_file) = open_vault(store, data_dir, secrets.master_key).await?;
        let (access, operator_key_file) = open_access(data_dir, secrets.operator_key)?;
        plain_urls::remove(store, &vault)
            .await
            .context("cannot encrypt the stored URLs")?;
        Ok(Self {
            vault,
            access,
            operator_key_file,
            master_key_file,
        })
    }
}

/// `origin` names the key in an error.
pub fn vault(key: &SecretString, origin: &impl Display) -> Result<Vault> {
    Vault::new(key).ok_or_else(|| {
        anyhow!("{origin} must be base64 of 32 bytes; `openssl rand -base64 32` makes one")
    })
}

async fn opens(tx: &Tx, vault: &Vault) -> Result<bool, StoreError> {
    Ok(tx
        .master_key_check()
        .await?
        .is_some_and(|check| vault.open(&check, Place::MasterKeyCheck).is_some()))
}

pub async fn fits(store: &Store, vault: &Vault) -> Result<bool, StoreError> {
    let vault = vault.clone();
    store.read(async move |tx| opens(&tx, &vault).await).await
}

/// As [`Tx::lock_settings`], but a node that has slept through a change of the key gets no further.
pub async fn lock_settings(tx: &Tx, vault: &Vault) -> Result<(), StoreError> {
    tx.lock_settings().await?;
    confirm(tx, vault).await
}

/// Before sealing anything, and after taking a lock that a change of the key takes too.
pub async fn confirm(tx: &Tx, vault: &Vault) -> Result<(), StoreError> {
    if opens(tx, vault).await? {
        Ok(())
    } else {
        Err(StoreError::OtherKey)
    }
}

async fn open_vault(
    store: &Store,
    data_dir: Option<&DataDir>,
    given: Option<SecretString>,
) -> Result<(Vault, Option<PathBuf>)> {
    let (key, origin, path) = match given {
        Some(key) => (key, MASTER.into(), None),
        None => {
            let data_dir = data_dir.context(REQUIRED)?;
            if let Some(old) = rekey::finish(store, data_dir).await? {
                tracing::warn!(old = %old.path.display(), "an interrupted rekey is finished; back the new master key up");
            }
            let file = data_dir.key_file(MASTER_FILE);
            if !file.path.exists()
                && store
                    .read(async |tx| tx.master_key_check().await)
                    .await?
                    .is_some()
            {
                bail!(
                    "the database was made with a master key, but TIDINGS_MASTER_KEY is not set and {} is missing",
                    file.path.display()
                );
            }
            (
                file.read_or_generate(|| vault::new_key(""))?,
                file.path.display().to_string(),
                Some(file.path),
            )
        }
    };
    let vault = vault(&key, &origin)?;

    // Of nodes that start together, the first decides.
    let own = vault.clone();
    let agree = async move |tx: Tx| {
        tx.lock_settings().await?;
        if tx.master_key_check().await?.is_none() {
            tx.set_master_key_check(&own.seal(&"".into(), Place::MasterKeyCheck))
                .await?;
        }
        opens(&tx, &own).await
    };
    ensure!(
        store.write(agree).await?,
        "the master key in {origin} does not fit this database, whose secrets were encrypted with another"
    );
    Ok((vault, path))
}

fn open_access(
    data_dir: Option<&DataDir>,
    given: Option<SecretString>,
) -> Result<(Access, Option<PathBuf>)> {
    let (key, origin, path) = match given {
        Some(key) => (key, "TIDINGS_OPERATOR_KEY".into(), None),
        None => {
            let file = data_dir.context(REQUIRED)?.key_file("operator.key");
            (
                file.read_or_generate(|| vault::new_token("tdo_"))?,
                file.path.display().to_string(),
                Some(file.path),
            )
        }
    };
    ensure!(
        key.expose_secret().chars().count() >= 16,
        "{origin} must be 16 characters or more"
    );
    Ok((Access::new(&key), path))
}
