//! Making sure that a node's master key is the store's, and changing that key.
//!
//! The store keeps an empty text that is encrypted with its key, the *check*. A key *fits* if it
//! decrypts the check.

use tidings_store::{Binding, Reencrypted, Result, Store, StoreError, Tx};

use super::cipher::Vault;

pub async fn fits(store: &Store, vault: &Vault) -> Result<bool> {
    let vault = vault.clone();
    store
        .read(async move |tx| decrypts_check(&tx, &vault).await)
        .await
}

/// Makes the vault's key the store's, unless the store has one. Returns whether the key fits. Of
/// nodes that start together, the first decides.
pub async fn adopt(store: &Store, vault: &Vault) -> Result<bool> {
    let vault = vault.clone();
    let adopt = async move |tx: Tx| {
        tx.lock_settings().await?;
        if tx.master_key_check().await?.is_none() {
            let check = vault.encrypt(&"".into(), Binding::master_key_check());
            tx.set_master_key_check(&check).await?;
        }
        decrypts_check(&tx, &vault).await
    };
    store.write(adopt).await
}

/// Encrypts everything with the `new` key in one transaction, so the store fits one key or the
/// other at every moment.
pub async fn replace(store: &Store, old: Vault, new: Vault) -> Result<Reencrypted> {
    let is_shared = store.is_shared();
    let replace = async move |tx: Tx| {
        lock_settings(&tx, &old).await?;
        if is_shared && tx.nodes().await?.iter().any(|node| node.is_live) {
            let why = "a node is running; stop them all first. One that was killed counts for ten \
                       seconds more";
            return Err(StoreError::Unusable(why.into()));
        }

        tx.reencrypt_all(|encrypted, binding| {
            let secret = old.decrypt(encrypted, binding.clone())?;
            Some(new.encrypt(&secret, binding))
        })
        .await
    };
    store.write_maintenance(replace).await
}

/// As [`Tx::lock_settings`], but a node that has slept through a change of the key gets no further.
pub(crate) async fn lock_settings(tx: &Tx, vault: &Vault) -> Result<()> {
    tx.lock_settings().await?;
    confirm(tx, vault).await
}

/// Fails unless the key fits. To be called before encrypting anything, and after taking a lock that
/// a change of the key takes too.
pub(crate) async fn confirm(tx: &Tx, vault: &Vault) -> Result<()> {
    if decrypts_check(tx, vault).await? {
        Ok(())
    } else {
        Err(StoreError::WrongMasterKey)
    }
}

async fn decrypts_check(tx: &Tx, vault: &Vault) -> Result<bool> {
    let Some(check) = tx.master_key_check().await? else {
        return Ok(false);
    };
    Ok(vault.decrypt(&check, Binding::master_key_check()).is_some())
}
