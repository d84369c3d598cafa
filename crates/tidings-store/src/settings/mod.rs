//! The things that callers set up: organizations, plans, credentials, the catalog of event types,
//! resources, endpoints and sources, and the settings of the installation as a whole.

mod catalog;
mod credentials;
mod encrypted;
mod endpoints;
mod installation;
mod organizations;
mod passes;
mod plain_urls;
mod plans;
mod pull_tokens;
mod resources;
mod sources;

pub use catalog::CatalogEntry;
pub use credentials::{Credential, CredentialKind, Role, Scope};
pub use encrypted::*;
pub use endpoints::{Endpoint, Retry, Selection, pull_endpoint_name};
pub use installation::{Grace, StoredSettings};
pub(crate) use organizations::ON_PLAN;
pub use organizations::{Organization, OrganizationFilter};
pub use passes::{Pass, PassKind};
pub use plain_urls::{ResponseTable, RowKey, RowText};
pub use plans::Plan;
pub use pull_tokens::PullToken;
pub use resources::Resource;
pub use sources::Source;
