//! Keeping a deleted organization's rows from a later one with the same id, its *successor*.
//!
//! A row names its organization only by id, and has no time. So all rows with that id are refused
//! at the moment when it is used again, and only those that are inserted afterwards are the
//! successor's. If the outbox cannot be reached at that moment, the drain does the same when it
//! gets there, and may then refuse the successor's first rows too.

use std::collections::{BTreeSet, HashMap};

use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_store::{DeletedOrganization, Outbox, OutboxRow, StoreError, Tx, together};

use crate::{app::App, error::Result};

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
pub(super) async fn owners(app: &App, ids: BTreeSet<&str>) -> Result<HashMap<String, Owner>> {
    let ids: Vec<OrganizationId> = ids.into_iter().filter_map(|id| id.parse().ok()).collect();
    let read = async move |tx: Tx| -> Result<_, StoreError> {
        let (serials, deletions) =
            together(tx.each_organization_serial(&ids), tx.each_deletion(&ids)).await?;
        let owners = serials.into_iter().zip(deletions).map(|found| match found {
            (None, None) => Owner::NotYet,
            (Some(serial), None) => Owner::First(serial),
            (None, Some(deletion)) => Owner::Deleted(deletion),
            (Some(serial), Some(deletion)) => Owner::Successor(serial, deletion),
        });
        Ok(ids.iter().map(ToString::to_string).zip(owners).collect())
    };
    Ok(app.store.read(read).await?)
}

/// To be called at each start that has an outbox.
pub async fn note_outbox(app: &App) -> Result<()> {
    let note = async |tx: Tx| {
        if tx.has_had_outbox().await? {
            Ok(())
        } else {
            tx.begin_outbox().await
        }
    };
    Ok(app.store.write(note).await?)
}

/// To be called before an organization is created. The API does not depend on the application's
/// database, so a failure to reach that is left to the drain.
pub async fn refuse_predecessors_rows(app: &App, id: &OrganizationId) -> Result<()> {
    let config = app.config();
    // A held store may be a backup that is tried out with the live outbox.
    let Some(url) = config
        .outbox_url
        .as_ref()
        .filter(|_| !app.installation.is_held())
    else {
        return Ok(());
    };
    let owner = owners(app, [id.as_str()].into()).await?.remove(id.as_str());
    let Some(Owner::Deleted(deletion)) = owner else {
        return Ok(());
    };
    if let Err(error) = clear(app, &Outbox::new(url), deletion).await {
        tracing::warn!(%error, organization = %id, "a deleted organization's rows in the outbox will be refused later");
    }
    Ok(())
}

/// Catches up on the ids that were used again while the outbox could not be reached.
pub(super) async fn clear_reused_ids(app: &App, outbox: &Outbox) -> Result<()> {
    for deletion in app
        .store
        .read(async |tx| tx.uncleared_reuses().await)
        .await?
    {
        clear(app, outbox, deletion).await?;
    }
    Ok(())
}

/// Drops those of `rows` that were the deleted organization's. They may have been read just before
/// they were refused.
pub(super) async fn keep_successors_rows(
    app: &App,
    outbox: &Outbox,
    deletion: &DeletedOrganization,
    rows: &mut Vec<OutboxRow>,
) -> Result<()> {
    if !deletion.outbox_cleared {
        clear(app, outbox, deletion.clone()).await?;
    }
    let unmarked = outbox
        .unmarked(rows.iter().map(|row| row.position).collect())
        .await?;
    rows.retain(|row| unmarked.contains(&row.position));
    Ok(())
}

async fn clear(app: &App, outbox: &Outbox, deletion: DeletedOrganization) -> Result<()> {
    outbox.refuse_all(deletion.id.to_string(), ERROR).await?;
    Ok(app
        .store
        .write(async move |tx| tx.set_outbox_cleared(&deletion).await)
        .await?)
}
