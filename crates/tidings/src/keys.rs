//! Finding a server's two secrets, the master key and the operator key. Each is given in the
//! environment or, on SQLite, generated into the data directory.
//!
//! When `tidings rekey` changes a master key that is kept there, the new key is on disk as
//! `master.key.next` before the database changes. Whoever next finds that it fits puts it in place.

use std::{fmt::Display, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use tidings_pipeline::{
    plain_urls,
    vault::{self, Vault, master_key},
};
use tidings_store::Store;

use crate::{
    config::Secrets,
    data_dir::{DataDir, KeyFile},
    input::file::read_secret,
};

pub const MASTER: &str = "TIDINGS_MASTER_KEY";
pub const MASTER_FILE: &str = "master.key";
const MIN_OPERATOR_KEY_CHARACTERS: usize = 16;
const BOTH_REQUIRED: &str = "with --database-url, every node needs the same TIDINGS_OPERATOR_KEY \
    and TIDINGS_MASTER_KEY; `openssl rand -base64 32` makes either";

pub struct ServerKeys {
    pub vault: Vault,
    pub operator_key: SecretString,
    /// Where each key that did not come from the environment is kept.
    pub operator_key_file: Option<PathBuf>,
    pub master_key_file: Option<PathBuf>,
}

struct FoundKey {
    key: SecretString,
    /// `None` if it came from the environment.
    file: Option<PathBuf>,
}

impl FoundKey {
    fn in_file(file: KeyFile, generate: impl FnOnce() -> SecretString) -> Result<Self> {
        Ok(Self {
            key: file.read_or_generate(generate)?,
            file: Some(file.path),
        })
    }

    /// What an error calls the key.
    fn origin(&self, variable: &str) -> String {
        match &self.file {
            Some(path) => path.display().to_string(),
            None => variable.into(),
        }
    }
}

impl ServerKeys {
    pub async fn open(store: &Store, data_dir: Option<&DataDir>, secrets: Secrets) -> Result<Self> {
        // The master key comes first, so that a restored directory whose keys have yet to be copied
        // gets no new operator key.
        let master = find_master_key(store, data_dir, secrets.master_key).await?;
        let origin = master.origin(MASTER);
        let vault = vault(&master.key, &origin)?;
        ensure!(
            master_key::adopt(store, &vault).await?,
            "the master key in {origin} does not fit this database, whose secrets were encrypted \
             with another"
        );

        let operator = find_operator_key(data_dir, secrets.operator_key)?;
        plain_urls::remove(store, &vault)
            .await
            .context("cannot encrypt the stored URLs")?;
        Ok(Self {
            vault,
            operator_key: operator.key,
            operator_key_file: operator.file,
            master_key_file: master.file,
        })
    }
}

/// To be called before anything is written to a shared database.
pub fn require_both(secrets: &Secrets) -> Result<()> {
    ensure!(
        secrets.operator_key.is_some(),
        "TIDINGS_OPERATOR_KEY is not set: {BOTH_REQUIRED}"
    );
    ensure!(
        secrets.master_key.is_some(),
        "TIDINGS_MASTER_KEY is not set: {BOTH_REQUIRED}"
    );
    Ok(())
}

/// `origin` names the key in an error.
pub fn vault(key: &SecretString, origin: &impl Display) -> Result<Vault> {
    Vault::new(key).ok_or_else(|| {
        anyhow!("{origin} must be base64 of 32 bytes; `openssl rand -base64 32` makes one")
    })
}

pub fn next_master_key(data_dir: &DataDir) -> KeyFile {
    data_dir.key_file("master.key.next")
}

/// Makes the next key the master key, if the database has gone over to it. Returns where the old
/// one is kept, which older backups need.
pub async fn finish_rekey(store: &Store, data_dir: &DataDir) -> Result<Option<KeyFile>> {
    let next = next_master_key(data_dir);
    if !next.path.exists() {
        return Ok(None);
    }
    let next_vault = vault(&read_secret(&next.path)?, &next.path.display())?;
    if !master_key::fits(store, &next_vault).await? {
        return Ok(None);
    }

    let current = data_dir.key_file(MASTER_FILE);
    let retired_name = Timestamp::now().strftime("master.key.until-%Y%m%dT%H%M%S%.3fZ");
    let retired = data_dir.key_file(&retired_name.to_string());
    retired.write(&read_secret(&current.path)?)?;
    // A power cut may undo this, and then it is done again.
    std::fs::rename(&next.path, &current.path)?;
    Ok(Some(retired))
}

async fn find_master_key(
    store: &Store,
    data_dir: Option<&DataDir>,
    given: Option<SecretString>,
) -> Result<FoundKey> {
    if let Some(key) = given {
        return Ok(FoundKey { key, file: None });
    }

    let data_dir = data_dir.context(BOTH_REQUIRED)?;
    if let Some(old) = finish_rekey(store, data_dir).await? {
        tracing::warn!(
            old = %old.path.display(),
            "an interrupted rekey is finished; back the new master key up"
        );
    }

    let file = data_dir.key_file(MASTER_FILE);
    if !file.path.exists()
        && store
            .read(async |tx| tx.master_key_check().await)
            .await?
            .is_some()
    {
        bail!(
            "the database was made with a master key, but TIDINGS_MASTER_KEY is not set and {} is \
             missing",
            file.path.display()
        );
    }
    FoundKey::in_file(file, || vault::new_key(""))
}

fn find_operator_key(data_dir: Option<&DataDir>, given: Option<SecretString>) -> Result<FoundKey> {
    let found = match given {
        Some(key) => FoundKey { key, file: None },
        None => {
            let file = data_dir.context(BOTH_REQUIRED)?.key_file("operator.key");
            FoundKey::in_file(file, || vault::new_token("tdo_"))?
        }
    };
    ensure!(
        found.key.expose_secret().chars().count() >= MIN_OPERATOR_KEY_CHARACTERS,
        "{} must be {MIN_OPERATOR_KEY_CHARACTERS} characters or more",
        found.origin("TIDINGS_OPERATOR_KEY")
    );
    Ok(found)
}
