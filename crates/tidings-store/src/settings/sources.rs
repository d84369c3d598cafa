//! Sources, which let another system publish to an organization's stream by sending it signed
//! webhooks.

use tidings_engine::{OrganizationSerial, Time};

use crate::{
    Encrypted, Page, PageRequest, Result, Stored, Tx,
    sql::{params, record, single_param_sets},
};

record! {
    /// Another sender, whose signed webhooks feed an organization's stream.
    pub struct Source in "sources" {
        pub id: String,
        pub organization: OrganizationSerial,
        pub name: Option<String>,
        /// The name of the scheme by which the sender signs. The schemes are described in
        /// `tidings-transport`.
        pub scheme: String,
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

    /// Like [`Tx::source`], for each of several ids.
    pub async fn sources_by_id(&self, ids: &[String]) -> Result<Vec<Option<Stored<Source>>>> {
        self.find_each("id = ?1", single_param_sets(ids)).await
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
