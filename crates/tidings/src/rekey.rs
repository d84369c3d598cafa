//! Changing the master key.
//!
//! The database changes in one transaction, so it fits one key or the other. A key that is kept in
//! the data directory is on disk as `master.key.next` before that, and whoever next finds that it
//! fits puts it in place.

use anyhow::Result;
use jiff::Timestamp;
use tidings_engine::OrganizationSerial;
use tidings_store::{Sealed, SealedColumn, Store, StoreError, Tx};

use crate::{
    data_dir::{DataDir, KeyFile, read_secret},
    keys,
    vault::{Place, Vault},
};

#[derive(Default)]
pub struct Resealed {
    pub values: usize,
    /// The old key did not open these, so they are as they were.
    pub damaged: usize,
}

pub async fn reseal(store: &Store, old: Vault, new: Vault) -> Result<Resealed, StoreError> {
    let is_shared = store.is_shared();
    let work = async move |tx: Tx| {
        keys::lock_settings(&tx, &old).await?;
        if is_shared && tx.nodes().await?.iter().any(|node| node.is_live) {
            let why = "a node is running; stop them all first. One that was killed counts for ten seconds more";
            return Err(StoreError::Unfit(why.into()));
        }
        let mut count = Resealed::default();
        let again =
            |sealed: &Sealed, place: Place<'_>| Some(new.seal(&old.open(sealed, place)?, place));
        tx.reseal(|column, organization, id, sealed| {
            let resealed = in_place(column, organization, id, |place| again(sealed, place));
            *(if resealed.is_some() {
                &mut count.values
            } else {
                &mut count.damaged
            }) += 1;
            resealed
        })
        .await?;
        let check = tx
            .master_key_check()
            .await?
            .and_then(|check| again(&check, Place::MasterKeyCheck));
        tx.set_master_key_check(&check.ok_or(StoreError::OtherKey)?)
            .await
            .map(|()| count)
    };
    store.upkeep(work).await
}

fn in_place<T>(
    column: SealedColumn,
    organization: OrganizationSerial,
    id: &str,
    work: impl Fn(Place<'_>) -> Option<T>,
) -> Option<T> {
    let endpoint = id.parse().ok();
    work(match column {
        SealedColumn::SigningSecret => Place::SigningSecret(organization, endpoint.as_ref()?),
        SealedColumn::PrivateKey => Place::PrivateKey(organization, endpoint.as_ref()?),
        SealedColumn::RetiredKeys => Place::RetiredKeys(organization, endpoint.as_ref()?),
        SealedColumn::AuthHeader => Place::AuthHeader(organization, endpoint.as_ref()?),
        SealedColumn::Url => Place::Url(organization, endpoint.as_ref()?),
        SealedColumn::AuditChanges => Place::AuditChanges(organization, id),
        SealedColumn::SourceSecret => Place::SourceSecret(organization, id),
        SealedColumn::AuditEnds => Place::AuditEnds(organization),
    })
}

pub fn next_key(data_dir: &DataDir) -> KeyFile {
    data_dir.key_file("master.key.next")
}

/// Makes the next key the master key, if the database has gone over to it. Returns where the old
/// one is kept, which older backups need.
pub async fn finish(store: &Store, data_dir: &DataDir) -> Result<Option<KeyFile>> {
    let (current, next) = (data_dir.key_file(keys::MASTER_FILE), next_key(data_dir));
    let Some(key) = next
        .path
        .exists()
        .then(|| read_secret(&next.path))
        .transpose()?
    else {
        return Ok(None);
    };
    if !keys::fits(store, &keys::vault(&key, &next.path.display())?).await? {
        return Ok(None);
    }
    let old = read_secret(&current.path)?;
    let retired = data_dir.key_file(
        &Timestamp::now()
            .strftime("master.key.until-%Y%m%dT%H%M%S%.3fZ")
            .to_string(),
    );
    retired.write(&old)?;
    // A power cut may undo this, and then it is done again.
    std::fs::rename(&next.path, &current.path)?;
    Ok(Some(retired))
}
