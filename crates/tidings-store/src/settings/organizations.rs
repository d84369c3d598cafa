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
    /// Creates it with its empty stream.
    pub async fn create_organization(
        &self,
        organization: Organization,
    ) -> Result<Stored<Organization>> {
        let stored = if organization.id == OrganizationId::operator() {
            let (sql, serial) = (
                Organization::insert_into("organizations", &["serial"]),
                OrganizationSerial::OPERATOR,
            );
            self.execute(&sql, &organization.values_and(params![serial]))
                .await?;
            Stored {
                serial: serial.0,
                record: organization,
            }
        } else {
            self.insert(organization).await?
        };
        let sql = "INSERT INTO streams (organization, sequence, accepted_at, version) VALUES (?1, 0, 0, 0)";
        self.execute(sql, params![stored.serial]).await?;
        let sql = "INSERT INTO positions (organization, reader, sequence) VALUES (?1, 'inbox', 0), (?1, 'audit', 0)";
        self.execute(sql, params![stored.serial]).await?;
        Ok(stored)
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

    /// Without `operator`, which is on no plan either. `part` is of the id or the name, whatever
    /// the case of its ASCII.
    pub async fn organizations(
        &self,
        part: Option<&str>,
        page: PageRequest,
    ) -> Result<Page<Stored<Organization>>> {
        let Some(part) = part else {
            return self.find_page("serial > 0", &[], page).await;
        };
        let condition = "serial > 0 AND replace(lower(id || ' ' || name), lower(?1), '') <> lower(id || ' ' || name)";
        self.find_page(condition, params![part], page).await
    }

    pub async fn organization_serials(&self) -> Result<Vec<OrganizationSerial>> {
        self.all("SELECT serial FROM organizations ORDER BY serial", &[])
            .await
    }

    /// Those that name the plan, and if it is the default, those that name none.
    pub async fn organizations_on(
        &self,
        plan: &PlanId,
        is_default: bool,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = "SELECT serial FROM organizations WHERE plan_id = ?1 OR (plan_id IS NULL AND ?2 AND serial > 0) ORDER BY serial";
        self.all(sql, params![plan, is_default]).await
    }

    /// Its endpoints and credentials go at once; [`Tx::sweep_erasure`] removes the rest.
    pub async fn erase_organization(&self, organization: &Stored<Organization>) -> Result<()> {
        let sql = "INSERT INTO erasures (organization, endpoint)
                   SELECT organization, serial FROM endpoints WHERE organization = ?1 UNION ALL SELECT ?1, NULL";
        self.execute(sql, params![organization.serial]).await?;
        self.remember_deletion(&organization.id, organization.serial())
            .await?;
        self.delete(organization).await
    }
}
