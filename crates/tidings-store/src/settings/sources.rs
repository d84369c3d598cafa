//! Sources, which let another system publish to an organization's stream by sending it signed
//! webhooks.

use tidings_engine::{OrganizationSerial, Time, vocabulary};

use crate::{
    Encrypted, Page, PageRequest, Result, Stored, Tx,
    sql::{params, record, text_column},
};

vocabulary! {
    /// The scheme by which a source's sender signs its webhooks.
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
        pub secret: Encrypted,
        /// The value of the `source` attribute in the events from this source.
        pub source: String,
        pub created_at: Time,
    }
}

impl Tx {
    /// Finds a source by its id, whichever organization it belongs to.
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
