use tidings_engine::{OrganizationSerial, Time, vocabulary};

use crate::{
    Page, PageRequest, Result, Sealed, Stored, Tx,
    sql::{params, record, text_column},
};

vocabulary! {
    /// How a source's sender signs.
    pub enum Scheme {
        Skribly = "skribly",
        Standard = "standard",
    }
}

text_column!(Scheme);

record! {
    /// Another sender, whose signed webhooks feed an organization's stream.
    pub struct Source in "sources" {
        pub id: String,
        pub organization: OrganizationSerial,
        pub name: Option<String>,
        pub scheme: Scheme,
        pub secret: Sealed,
        /// The `source` of its events.
        pub source: String,
        pub created_at: Time,
    }
}

impl Tx {
    /// Of any organization.
    pub async fn source(&self, id: &str) -> Result<Option<Stored<Source>>> {
        self.find("id = ?1", params![id]).await
    }

    pub async fn sources(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Source>>> {
        self.find_page("organization = ?1", params![organization], page)
            .await
    }
}
