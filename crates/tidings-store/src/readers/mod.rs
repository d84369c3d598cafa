//! Reading the stream, and what its three readers make of it: the search index, the inboxes and the
//! audit log.
//!
//! A reader writes its output and its position in one transaction, and only if the position is
//! still where it read it. So it takes each event once, whatever crashes and whichever node runs
//! it.

mod audit;
mod filter;
mod gaps;
mod inbox;
mod notifications;
mod pages;
mod positions;
mod search;
mod search_document;
mod search_fts5;
mod search_gin;
mod search_halves;
mod search_lookup;
mod search_query;
mod tokens;

pub use audit::AuditEntry;
pub use filter::{EventFilter, Facets, Order};
pub use inbox::{Inbox, InboxItem, Shelf};
pub use notifications::{Addressed, Audience, Notification, Tone};
pub use pages::Extent;
pub use positions::{Lag, Position, Reader, Untaken};
pub use search::{Indexed, Trim};
pub use search_document::SearchDocument;
pub use search_lookup::SearchCoverage;
