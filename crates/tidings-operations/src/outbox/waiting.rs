//! The `error` of a row that came before its organization or its resource.
//!
//! The application owns the table, so this text is all that Tidings can store of such a row, and it
//! is read back to learn what the row waits for. Its wording is therefore a stored format: every
//! earlier one must still be read.

use std::collections::HashSet;

use tidings_engine::{OrganizationSerial, ResourceId};
use tidings_events::{error::Result, input::NamedResource};
use tidings_store::{Store, Tx};

const NO_ORGANIZATION: &str = "There is no such organization";
/// The first release wrote the same errors without this ending.
const WAITS: &str = ". The row will be published once that exists";
const RESOURCE_FIELDS: [&str; 4] = ["resourceId", "mailboxId", "resourceid", "mailboxid"];

pub(super) fn for_organization() -> String {
    format!("{NO_ORGANIZATION}{WAITS}")
}

/// `index` is the event's place in its row's batch.
pub(super) fn for_resource(named: &NamedResource, index: Option<usize>) -> String {
    let place = index.map(|index| format!("[{index}].")).unwrap_or_default();
    format!("{place}{} {}{WAITS}", named.field, no_resource(&named.id))
}

fn no_resource(id: &ResourceId) -> String {
    format!("`{id}` does not exist; create it with PUT /api/resources/{id}")
}

/// What a row waits for.
pub(super) struct Wait {
    /// `None` if it waits for its organization.
    pub resource: Option<ResourceId>,
    /// The first release marked it, and did not refuse such rows when their organization's id was
    /// used again.
    pub is_from_first_release: bool,
}

impl Wait {
    /// `None` for a row that was refused for another reason.
    pub fn read(error: &str) -> Option<Self> {
        let is_from_first_release = !error.ends_with(WAITS);
        let error = error.strip_suffix(WAITS).unwrap_or(error);
        if error == NO_ORGANIZATION {
            return Some(Self {
                resource: None,
                is_from_first_release,
            });
        }
        let (path, problem) = error.split_once(' ')?;
        let field = path.rsplit_once("].").map_or(path, |(_, field)| field);
        let id: ResourceId = problem.split('`').nth(1)?.parse().ok()?;
        let is_about_resource = RESOURCE_FIELDS.contains(&field) && problem == no_resource(&id);
        is_about_resource.then_some(Self {
            resource: Some(id),
            is_from_first_release,
        })
    }
}

/// Returns those that an event may name, which a deleted one is too.
pub(super) async fn existing_resources(
    store: &Store,
    named: HashSet<(OrganizationSerial, ResourceId)>,
) -> Result<HashSet<(OrganizationSerial, ResourceId)>> {
    if named.is_empty() {
        return Ok(named);
    }
    let read = async move |tx: Tx| {
        let keys: Vec<_> = named
            .iter()
            .map(|(organization, id)| (*organization, id))
            .collect();
        tx.resources_by_key(&keys).await
    };
    let found = store.read(read).await?.into_iter().flatten();
    Ok(found
        .map(|stored| (stored.record.organization, stored.record.id))
        .collect())
}
