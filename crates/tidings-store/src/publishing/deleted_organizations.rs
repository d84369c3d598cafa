//! What the outbox needs to know of organizations: which ids have been deleted, and whether any
//! organization or resource is new.
//!
//! A row of the outbox names its organization by id, and an id can be used again. So each deletion
//! is remembered, to keep the rows that a deleted organization left from reaching a later one with
//! the same id.

use tidings_engine::{OrganizationId, OrganizationSerial};

use crate::{
    Result, Tx,
    sql::{params, record, single_param_sets},
};

/// The name of the installation's value that is present once the store has had an outbox.
const HAS_HAD_OUTBOX: &str = "has_had_outbox";

record! {
    /// An id that was deleted. Another organization may have it now.
    pub struct DeletedOrganization in "deleted_organizations" {
        pub id: OrganizationId,
        /// The deleted organization's serial, which tells one deletion of an id from the next.
        pub organization: OrganizationSerial,
        /// Whether the rows that the organization left in the outbox have been rejected.
        pub outbox_cleared: bool,
    }
}

/// A value that changes when an organization or a resource is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreationMark {
    last_organization: Option<i64>,
    last_resource: Option<i64>,
}

impl Tx {
    pub(crate) async fn remember_deletion(
        &self,
        id: &OrganizationId,
        serial: OrganizationSerial,
    ) -> Result<()> {
        let sql = "INSERT INTO deleted_organizations (id, organization, outbox_cleared)
                   VALUES (?1, ?2, FALSE)
                   ON CONFLICT (id) DO UPDATE SET organization = ?2, outbox_cleared = FALSE";
        self.execute(sql, params![id, serial]).await?;
        Ok(())
    }

    /// Returns the serial of the organization that now has each id, if any.
    pub async fn organization_serials_by_id(
        &self,
        ids: &[OrganizationId],
    ) -> Result<Vec<Option<OrganizationSerial>>> {
        let sql = "SELECT serial FROM organizations WHERE id = ?1";
        self.query_optional_each(sql, single_param_sets(ids)).await
    }

    /// Returns the last deletion of each id, if any.
    pub async fn deletions_by_id(
        &self,
        ids: &[OrganizationId],
    ) -> Result<Vec<Option<DeletedOrganization>>> {
        let sql =
            "SELECT id, organization, outbox_cleared FROM deleted_organizations WHERE id = ?1";
        self.query_optional_each(sql, single_param_sets(ids)).await
    }

    pub async fn has_had_outbox(&self) -> Result<bool> {
        let value = self.installation_value(HAS_HAD_OUTBOX).await?;
        Ok(value.is_some())
    }

    /// Records that the store now has an outbox.
    pub async fn begin_outbox(&self) -> Result<()> {
        // An id that was used again before the store had an outbox has left no rows there.
        let sql = "UPDATE deleted_organizations SET outbox_cleared = TRUE
                   WHERE id IN (SELECT id FROM organizations)";
        self.execute(sql, &[]).await?;

        self.set_installation_value(HAS_HAD_OUTBOX, &[]).await
    }

    /// Returns the deletions whose id is in use again, and whose rows in the outbox have yet to be
    /// rejected.
    pub async fn uncleared_deletions_of_reused_ids(&self) -> Result<Vec<DeletedOrganization>> {
        let sql = "SELECT id, organization, outbox_cleared FROM deleted_organizations
                   WHERE NOT outbox_cleared AND id IN (SELECT id FROM organizations)";
        self.query_all(sql, &[]).await
    }

    pub async fn set_outbox_cleared(&self, deletion: &DeletedOrganization) -> Result<()> {
        let sql = "UPDATE deleted_organizations SET outbox_cleared = TRUE
                   WHERE id = ?1 AND organization = ?2";
        self.execute(sql, params![deletion.id, deletion.organization])
            .await?;
        Ok(())
    }

    pub async fn creation_mark(&self) -> Result<CreationMark> {
        let sql =
            "SELECT (SELECT MAX(serial) FROM organizations), (SELECT MAX(serial) FROM resources)";
        let serials = self.query_optional(sql, &[]).await?;

        let (last_organization, last_resource) = serials.unwrap_or_default();
        Ok(CreationMark {
            last_organization,
            last_resource,
        })
    }
}
