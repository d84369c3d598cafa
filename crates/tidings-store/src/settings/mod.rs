//! What callers set up: organizations, plans, credentials, the catalogue, resources, endpoints and
//! sources.

mod catalog;
mod credentials;
mod endpoints;
mod installation;
mod organizations;
mod passes;
mod plain_urls;
mod plans;
mod resources;
mod sealed;
mod sources;

pub use catalog::CatalogEntry;
pub use credentials::{Credential, CredentialKind, Role, Scope};
pub use endpoints::{Endpoint, Retry, Selection};
pub use installation::{Grace, Sealed, StoredSettings};
pub use organizations::Organization;
pub use passes::{Pass, PassKind};
pub use plain_urls::{AnswerTable, RowKey, RowText};
pub use plans::Plan;
pub use resources::Resource;
pub use sealed::SealedColumn;
pub use sources::{Scheme, Source};
