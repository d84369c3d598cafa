//! Organizations, each of which has its own stream of events. The built-in organization `operator`
//! has serial 0, and is on no plan.

use tidings_engine::{OrganizationId, OrganizationSerial, PlanId, Time};

use crate::{
    Page, PageRequest, Record, Result, Stored, Tx,
    sql::{params, record},
};

record! {
    pub struct Organization in "organizations" {
        pub id: OrganizationId,
        pub name: String,
        pub slug: String,
        pub plan_id: Option<PlanId>,
        pub suspended: bool,
        pub created_at: Time,
        pub updated_at: Time,
    }
}

impl Stored<Organization> {
    pub fn serial(&self) -> OrganizationSerial {
        OrganizationSerial(self.serial)
    }
}

impl Tx {
    /// Creates an organization with its empty stream, and with the inbox and audit readers at the
    /// start of that stream.
    pub async fn create_organization(
        &self,
        organization: Organization,
    ) -> Result<Stored<Organization>> {
        let stored = if organization.id == OrganizationId::operator() {
            self.insert_operator_organization(organization).await?
        } else {
            self.insert(organization).await?
        };

        let sql = "INSERT INTO streams (organization, sequence, accepted_at, version) \
                   VALUES (?1, 0, 0, 0)";
        self.execute(sql, params![stored.serial]).await?;

        let sql = "INSERT INTO positions (organization, reader, sequence) \
                   VALUES (?1, 'inbox', 0), (?1, 'audit', 0)";
        self.execute(sql, params![stored.serial]).await?;
        Ok(stored)
    }

    /// Inserts the organization `operator`, whose serial is fixed and not generated.
    async fn insert_operator_organization(
        &self,
        record: Organization,
    ) -> Result<Stored<Organization>> {
        let serial = OrganizationSerial::OPERATOR.0;
        let sql = Organization::insert_into("organizations", &["serial"]);
        self.execute(&sql, &record.values_and(params![serial]))
            .await?;
        Ok(Stored { serial, record })
    }

    pub async fn organization(&self, id: &OrganizationId) -> Result<Option<Stored<Organization>>> {
        self.find("id = ?1", params![id]).await
    }

    pub async fn organization_by_serial(
        &self,
        serial: OrganizationSerial,
    ) -> Result<Option<Stored<Organization>>> {
        self.find("serial = ?1", params![serial]).await
    }

    /// Lists the organizations other than `operator`. With `search`, it lists only those whose id
    /// or name contains that text, ignoring the case of ASCII letters.
    pub async fn organizations(
        &self,
        search: Option<&str>,
        page: PageRequest,
    ) -> Result<Page<Stored<Organization>>> {
        let Some(search) = search else {
            return self.find_page("serial > 0", &[], page).await;
        };

        // This tests for a substring in a way that both databases accept: removing it changes the
        // text.
        let condition = "serial > 0 \
            AND replace(lower(id || ' ' || name), lower(?1), '') <> lower(id || ' ' || name)";
        self.find_page(condition, params![search], page).await
    }

    pub async fn organization_serials(&self) -> Result<Vec<OrganizationSerial>> {
        self.query_all("SELECT serial FROM organizations ORDER BY serial", &[])
            .await
    }

    /// Returns the organizations that name this plan. If it is the default plan, those that name no
    /// plan are included, except for `operator`.
    pub async fn organizations_on_plan(
        &self,
        plan: &PlanId,
        is_default: bool,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = "SELECT serial FROM organizations \
                   WHERE plan_id = ?1 OR (plan_id IS NULL AND ?2 AND serial > 0) \
                   ORDER BY serial";
        self.query_all(sql, params![plan, is_default]).await
    }

    /// Deletes an organization. Its endpoints and credentials are deleted at once, and
    /// [`Tx::sweep_deletion`] removes the rest of its data later.
    pub async fn delete_organization(&self, organization: &Stored<Organization>) -> Result<()> {
        let sql = "INSERT INTO erasures (organization, endpoint)
                   SELECT organization, serial FROM endpoints WHERE organization = ?1 \
                   UNION ALL SELECT ?1, NULL";
        self.execute(sql, params![organization.serial]).await?;

        self.remember_deletion(&organization.id, organization.serial())
            .await?;
        self.delete(organization).await
    }
}
