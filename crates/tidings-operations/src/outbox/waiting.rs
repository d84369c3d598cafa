//! The `error` of a row that came before its organization or its resource.
//!
//! The application owns the table, so this text is all that Tidings can store of such a row, and it
//! is read back to learn what the row waits for. Its wording is therefore a stored format: every
//! earlier wording must still be understood.

use std::collections::HashSet;

use tidings_engine::{OrganizationSerial, ResourceId};
use tidings_events::{error::Result, input::NamedResource};
use tidings_store::{Store, Tx};

const NO_ORGANIZATION: &str = "There is no such organization";
/// Ends the error of every row that waits. The first release wrote the same errors without it.
pub(super) const WAIT_SUFFIX: &str = ". The row will be published once that exists";
/// The names under which an event can give its resource.
const RESOURCE_FIELDS: [&str; 4] = ["resourceId", "mailboxId", "resourceid", "mailboxid"];

/// Identifies a resource among those of all organizations.
pub(super) type ResourceKey = (OrganizationSerial, ResourceId);

/// Returns the error of a row that waits for its organization.
pub(super) fn for_organization() -> String {
    format!("{NO_ORGANIZATION}{WAIT_SUFFIX}")
}

/// Returns the error of a row that waits for a resource. If the row is a batch, `index` says which
/// of its events names the resource.
pub(super) fn for_resource(named: &NamedResource, index: Option<usize>) -> String {
    let prefix = index.map(|index| format!("[{index}].")).unwrap_or_default();
    let problem = no_resource(&named.id);
    format!("{prefix}{} {problem}{WAIT_SUFFIX}", named.field)
}

/// Whether the result of trying a row is that it must wait.
pub(super) fn is_wait(result: &Result<(), String>) -> bool {
    matches!(result, Err(error) if error.ends_with(WAIT_SUFFIX))
}

fn no_resource(id: &ResourceId) -> String {
    format!("`{id}` does not exist; create it with PUT /api/resources/{id}")
}

/// What a row waits for.
pub(super) struct Wait {
    /// The resource that the row waits for, or `None` if it waits for its organization.
    pub resource: Option<ResourceId>,
    /// Whether the first release wrote the error. That release did not reject waiting rows when
    /// their organization's id was used again.
    pub is_from_first_release: bool,
}

impl Wait {
    /// Parses a row's `error`. Returns `None` for a row that was rejected for another reason.
    pub fn parse(error: &str) -> Option<Self> {
        let is_from_first_release = !error.ends_with(WAIT_SUFFIX);
        let error = error.strip_suffix(WAIT_SUFFIX).unwrap_or(error);
        if error == NO_ORGANIZATION {
            return Some(Self {
                resource: None,
                is_from_first_release,
            });
        }

        // The text is as `for_resource` writes it, with the id between its first backticks.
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

/// Returns those of the `named` resources that an event may name. That includes deleted ones.
pub(super) async fn existing_resources(
    store: &Store,
    named: HashSet<ResourceKey>,
) -> Result<HashSet<ResourceKey>> {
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
    let found = store.read(read).await?;

    let existing = found
        .into_iter()
        .flatten()
        .map(|stored| (stored.record.organization, stored.record.id))
        .collect();
    Ok(existing)
}
