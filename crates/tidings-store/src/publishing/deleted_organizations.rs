//! What the outbox needs to know of organizations: which ids have been deleted, and whether any is
//! new.

use tidings_engine::{OrganizationId, OrganizationSerial};

use crate::{
    Result, Tx,
    sql::{each_alone, params, record},
};

const HAS_HAD_OUTBOX: &str = "has_had_outbox";

record! {
    /// An id that was deleted. Another organization may have it now.
    pub struct DeletedOrganization in "deleted_organizations" {
        pub id: OrganizationId,
        /// The serial that it had, which tells one deletion of an id from the next.
        pub organization: OrganizationSerial,
        /// Whether the rows that it left in the outbox have been refused.
        pub outbox_cleared: bool,
    }
}

/// Changes when an organization or a resource is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreationMark(Option<(Option<i64>, Option<i64>)>);

impl Tx {
    pub(crate) async fn remember_deletion(
        &self,
        id: &OrganizationId,
        serial: OrganizationSerial,
    ) -> Result<()> {
        let sql = "INSERT INTO deleted_organizations (id, organization, outbox_cleared) VALUES (?1, ?2, FALSE)
                   ON CONFLICT (id) DO UPDATE SET organization = ?2, outbox_cleared = FALSE";
        self.execute(sql, params![id, serial]).await.map(drop)
    }

    pub async fn each_organization_serial(
        &self,
        ids: &[OrganizationId],
    ) -> Result<Vec<Option<OrganizationSerial>>> {
        self.one_each(
            "SELECT serial FROM organizations WHERE id = ?1",
            each_alone(ids),
        )
        .await
    }

    pub async fn each_deletion(
        &self,
        ids: &[OrganizationId],
    ) -> Result<Vec<Option<DeletedOrganization>>> {
        let sql =
            "SELECT id, organization, outbox_cleared FROM deleted_organizations WHERE id = ?1";
        self.one_each(sql, each_alone(ids)).await
    }

    pub async fn has_had_outbox(&self) -> Result<bool> {
        Ok(self.installation_value(HAS_HAD_OUTBOX).await?.is_some())
    }

    /// An id that was used again before the store had an outbox has left no rows there.
    pub async fn begin_outbox(&self) -> Result<()> {
        let sql = "UPDATE deleted_organizations SET outbox_cleared = TRUE WHERE id IN (SELECT id FROM organizations)";
        self.execute(sql, &[]).await?;
        self.set_installation_value(HAS_HAD_OUTBOX, &[]).await
    }

    /// Deletions whose id is in use again, and whose rows in the outbox have yet to be refused.
    pub async fn uncleared_reuses(&self) -> Result<Vec<DeletedOrganization>> {
        let sql = "SELECT id, organization, outbox_cleared FROM deleted_organizations
                   WHERE NOT outbox_cleared AND id IN (SELECT id FROM organizations)";
        self.all(sql, &[]).await
    }

    pub async fn set_outbox_cleared(&self, deletion: &DeletedOrganization) -> Result<()> {
        let sql = "UPDATE deleted_organizations SET outbox_cleared = TRUE WHERE id = ?1 AND organization = ?2";
        self.execute(sql, params![deletion.id, deletion.organization])
            .await
            .map(drop)
    }

    pub async fn creation_mark(&self) -> Result<CreationMark> {
        let sql =
            "SELECT (SELECT MAX(serial) FROM organizations), (SELECT MAX(serial) FROM resources)";
        self.one(sql, &[]).await.map(CreationMark)
    }
}
