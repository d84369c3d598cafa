//! Keeping a deleted organization's rows from a later one with the same id, its *successor*.
//!
//! A row names its organization only by id, and has no time. So all rows with that id are rejected
//! at the moment when it is used again, and only those that are inserted afterwards are the
//! successor's. If the outbox cannot be reached at that moment, the drain does the same when it
//! gets there, and may then reject the successor's first rows too.
//!
//! A deletion is *cleared* once its rows have been rejected in this way.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_events::error::Result;
use tidings_pipeline::hold::StoreHold;
use tidings_store::{
    DeletedOrganization, Outbox, PostgresUrl, Store, StoreError, Tx, join_queries,
};
use tokio::sync::Mutex;

/// The `error` of a deleted organization's rows.
pub(super) const ERROR: &str =
    "There is no such organization: the one that had this id was deleted";

/// Says which organization has, or had, an id.
pub(super) enum IdOwner {
    /// No organization has had the id so far.
    NotYet,
    /// This organization has the id, and had no predecessor.
    First(OrganizationSerial),
    /// The organization that had the id was deleted, and has no successor.
    Deleted(DeletedOrganization),
    /// This organization has the id, which a deleted one had before it.
    Successor(OrganizationSerial, DeletedOrganization),
}

/// Looks up the owner of each id. A text that cannot be an organization's id gets no entry.
pub(super) async fn owners(store: &Store, ids: BTreeSet<&str>) -> Result<HashMap<String, IdOwner>> {
    let ids: Vec<OrganizationId> = ids.into_iter().filter_map(|id| id.parse().ok()).collect();
    if ids.is_empty() {
        return Ok(HashMap::new());
    }

    let read = async move |tx: Tx| -> Result<_, StoreError> {
        let (serials, deletions) = join_queries(
            tx.organization_serials_by_id(&ids),
            tx.deletions_by_id(&ids),
        )
        .await?;

        let owners = serials.into_iter().zip(deletions).map(|found| match found {
            (None, None) => IdOwner::NotYet,
            (Some(serial), None) => IdOwner::First(serial),
            (None, Some(deletion)) => IdOwner::Deleted(deletion),
            (Some(serial), Some(deletion)) => IdOwner::Successor(serial, deletion),
        });
        Ok(ids.iter().map(ToString::to_string).zip(owners).collect())
    };
    Ok(store.read(read).await?)
}

/// Records in the store that this installation has an outbox. It must be called at each start that
/// has one.
pub async fn record_outbox_in_use(store: &Store) -> Result<()> {
    let record = async |tx: Tx| {
        if tx.has_had_outbox().await? {
            Ok(())
        } else {
            tx.begin_outbox().await
        }
    };
    Ok(store.write(record).await?)
}

/// Keeps a new organization from getting its predecessor's rows.
#[derive(Clone)]
pub struct OutboxGuard {
    pub url: Option<PostgresUrl>,
    pub store: Store,
    pub hold: StoreHold,
}

impl OutboxGuard {
    /// Rejects the rows of a deleted organization that had this id. It must be called before an
    /// organization is created.
    ///
    /// The API does not depend on the application's database, so if that cannot be reached, the
    /// work is left to the drain.
    pub(crate) async fn reject_predecessors_rows(&self, id: &OrganizationId) -> Result<()> {
        let Some(url) = &self.url else {
            return Ok(());
        };
        // A held store may be a backup that is being tried out with the live outbox.
        if self.hold.is_held() {
            return Ok(());
        }

        let mut owners = owners(&self.store, BTreeSet::from([id.as_str()])).await?;
        let Some(IdOwner::Deleted(deletion)) = owners.remove(id.as_str()) else {
            return Ok(());
        };

        let outbox = Outbox::new(url);
        if let Err(error) = clear(&self.store, &outbox, deletion).await {
            tracing::warn!(
                %error,
                organization = %id,
                "a deleted organization's rows in the outbox will be refused later"
            );
        }
        Ok(())
    }
}

/// Clears the deletions whose ids were used again while the outbox could not be reached. Clones
/// take turns, since clearing a deletion a second time would reject the successor's rows.
#[derive(Clone, Default)]
pub(super) struct Clearer(Arc<Mutex<()>>);

impl Clearer {
    pub async fn clear_reused_ids(&self, store: &Store, outbox: &Outbox) -> Result<()> {
        let _guard = self.0.lock().await;
        let deletions = store
            .read(async |tx| tx.uncleared_deletions_of_reused_ids().await)
            .await?;
        for deletion in deletions {
            clear(store, outbox, deletion).await?;
        }
        Ok(())
    }
}

/// Rejects every row that has the deleted organization's id, and records that this was done.
async fn clear(store: &Store, outbox: &Outbox, deletion: DeletedOrganization) -> Result<()> {
    outbox.reject_all(deletion.id.to_string(), ERROR).await?;
    store
        .write(async move |tx| tx.set_outbox_cleared(&deletion).await)
        .await?;
    Ok(())
}
