//! Keeping a deleted organization's rows from a later one with the same id, its *successor*.
//!
//! A row names its organization only by id, and has no time. So all rows with that id are refused
//! at the moment when it is used again, and only those that are inserted afterwards are the
//! successor's. If the outbox cannot be reached at that moment, the drain does the same when it
//! gets there, and may then refuse the successor's first rows too.

use std::collections::{BTreeSet, HashMap};

use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_events::error::Result;
use tidings_pipeline::hold::StoreHold;
use tidings_store::{
    DeletedOrganization, Outbox, OutboxRow, PostgresUrl, Store, StoreError, Tx, join_queries,
};

pub(super) const ERROR: &str =
    "There is no such organization: the one that had this id was deleted";

/// Who has an id.
pub(super) enum Owner {
    NotYet,
    First(OrganizationSerial),
    Deleted(DeletedOrganization),
    Successor(OrganizationSerial, DeletedOrganization),
}

/// The owner of each text that can be an organization's id.
pub(super) async fn owners(store: &Store, ids: BTreeSet<&str>) -> Result<HashMap<String, Owner>> {
    let ids: Vec<OrganizationId> = ids.into_iter().filter_map(|id| id.parse().ok()).collect();
    let read = async move |tx: Tx| -> Result<_, StoreError> {
        let (serials, deletions) = join_queries(
            tx.organization_serials_by_id(&ids),
            tx.deletions_by_id(&ids),
        )
        .await?;
        let owners = serials.into_iter().zip(deletions).map(|found| match found {
            (None, None) => Owner::NotYet,
            (Some(serial), None) => Owner::First(serial),
            (None, Some(deletion)) => Owner::Deleted(deletion),
            (Some(serial), Some(deletion)) => Owner::Successor(serial, deletion),
        });
        Ok(ids.iter().map(ToString::to_string).zip(owners).collect())
    };
    Ok(store.read(read).await?)
}

/// To be called at each start that has an outbox.
pub async fn note_outbox(store: &Store) -> Result<()> {
    let note = async |tx: Tx| {
        if tx.has_had_outbox().await? {
            Ok(())
        } else {
            tx.begin_outbox().await
        }
    };
    Ok(store.write(note).await?)
}

/// Keeps a new organization from getting its predecessor's rows.
#[derive(Clone)]
pub struct OutboxGuard {
    pub url: Option<PostgresUrl>,
    pub store: Store,
    pub hold: StoreHold,
}

impl OutboxGuard {
    /// To be called before an organization is created. The API does not depend on the application's
    /// database, so a failure to reach that is left to the drain.
    pub async fn refuse_predecessors_rows(&self, id: &OrganizationId) -> Result<()> {
        // A held store may be a backup that is tried out with the live outbox.
        let Some(url) = self.url.as_ref().filter(|_| !self.hold.is_held()) else {
            return Ok(());
        };
        let owner = owners(&self.store, [id.as_str()].into())
            .await?
            .remove(id.as_str());
        let Some(Owner::Deleted(deletion)) = owner else {
            return Ok(());
        };
        if let Err(error) = clear(&self.store, &Outbox::new(url), deletion).await {
            tracing::warn!(%error, organization = %id, "a deleted organization's rows in the outbox will be refused later");
        }
        Ok(())
    }
}

/// Catches up on the ids that were used again while the outbox could not be reached.
pub(super) async fn clear_reused_ids(store: &Store, outbox: &Outbox) -> Result<()> {
    for deletion in store
        .read(async |tx| tx.uncleared_deletions_of_reused_ids().await)
        .await?
    {
        clear(store, outbox, deletion).await?;
    }
    Ok(())
}

/// Drops those of `rows` that were the deleted organization's. They may have been read just before
/// they were refused.
pub(super) async fn keep_successors_rows(
    store: &Store,
    outbox: &Outbox,
    deletion: &DeletedOrganization,
    rows: &mut Vec<OutboxRow>,
) -> Result<()> {
    if !deletion.outbox_cleared {
        clear(store, outbox, deletion.clone()).await?;
    }
    let unmarked = outbox
        .still_pending(rows.iter().map(|row| row.position).collect())
        .await?;
    rows.retain(|row| unmarked.contains(&row.position));
    Ok(())
}

async fn clear(store: &Store, outbox: &Outbox, deletion: DeletedOrganization) -> Result<()> {
    outbox.reject_all(deletion.id.to_string(), ERROR).await?;
    Ok(store
        .write(async move |tx| tx.set_outbox_cleared(&deletion).await)
        .await?)
}
