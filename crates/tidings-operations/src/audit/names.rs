//! Finds the names that entries lack, for showing them to people.
//!
//! An entry of format version 3 has only the id of its target, and of an operator key. It cannot be
//! rewritten, since its hash covers both. So the names are worked out when it is shown.

use serde_json::Value;
use tidings_engine::{
    OrganizationSerial, destination::masking::mask_without_query, routing::SYSTEM_PREFIX,
};
use tidings_events::{error::Result, object_name, system};
use tidings_store::{CredentialKind, EventFilter, Order, Page, PageRequest, Tx, Visibility};

use super::EntryView;

/// Limits the later changes to endpoints that are read for one page of entries.
const MAX_LATER_CHANGES: usize = 1000;

/// Fills in the `name` of each actor and target of a `system.` event, where one can be found.
pub(super) async fn fill_in(
    tx: &Tx,
    organization: OrganizationSerial,
    entries: &mut [EntryView],
) -> Result<()> {
    let mut unnamed_endpoints = Vec::new();
    for entry in entries {
        if !entry.action.starts_with(SYSTEM_PREFIX) {
            continue;
        }
        name_operator_key(tx, &mut entry.actor).await?;

        if id_if_unnamed(&entry.target).is_none() {
            continue;
        }
        let own_name = name_in_changes(entry, "to").or_else(|| name_in_changes(entry, "from"));
        if own_name.is_some() {
            entry.target["name"] = own_name.into();
        } else if entry.target["type"] == "organization" {
            name_organization(tx, &mut entry.target).await?;
        } else if entry.target["type"] == "endpoint" && !may_be_a_copy(organization, entry) {
            unnamed_endpoints.push(entry);
        }
    }
    name_endpoints(tx, organization, unnamed_endpoints).await
}

/// Returns the id of an actor or a target, unless it has a name.
fn id_if_unnamed(object: &Value) -> Option<&str> {
    object["id"].as_str().filter(|_| object["name"].is_null())
}

/// Returns the target's name before or after a change to it, for the `side` `from` or `to`.
fn name_in_changes(entry: &EntryView, side: &str) -> Option<String> {
    let kind = entry.target["type"].as_str()?;
    let field = object_name::field_of(kind)?;
    object_name::from_field(kind, &entry.changes[field][side])
}

/// Whether the entry may be the operator's copy of one about another organization's endpoint.
fn may_be_a_copy(organization: OrganizationSerial, entry: &EntryView) -> bool {
    organization == OrganizationSerial::OPERATOR
        && system::COPIED_TO_OPERATOR.contains(&entry.action.as_str())
}

async fn name_operator_key(tx: &Tx, actor: &mut Value) -> Result<()> {
    if actor["type"] == "operator"
        && let Some(id) = id_if_unnamed(actor)
        && let Some(key) = tx.credential(None, CredentialKind::OperatorKey, id).await?
    {
        actor["name"] = key.record.name.into();
    }
    Ok(())
}

async fn name_organization(tx: &Tx, target: &mut Value) -> Result<()> {
    if let Some(id) = id_if_unnamed(target)
        && let Ok(id) = id.parse()
        && let Some(organization) = tx.organization(&id).await?
    {
        target["name"] = organization.record.name.into();
    }
    Ok(())
}

/// Names each entry's endpoint by the URL that it had at the time.
async fn name_endpoints(
    tx: &Tx,
    organization: OrganizationSerial,
    entries: Vec<&mut EntryView>,
) -> Result<()> {
    let Some(oldest) = entries.iter().map(|entry| entry.sequence).min() else {
        return Ok(());
    };
    let filter = EventFilter {
        event_types: system::patterns(&[system::ENDPOINT_UPDATED, system::ENDPOINT_DELETED]),
        ..EventFilter::new(Visibility::ALL)
    };
    let request = PageRequest::first(MAX_LATER_CHANGES);
    let sequences = oldest..=i64::MAX;
    let later = tx
        .audit_entries(
            organization,
            &filter,
            sequences,
            Order::OldestFirst,
            request,
        )
        .await?
        .map(EntryView::new);

    for entry in entries {
        let name = url_at(tx, organization, entry, &later).await?;
        entry.target["name"] = name.into();
    }
    Ok(())
}

/// Returns the URL that the next change to it replaced, or else the present one.
async fn url_at(
    tx: &Tx,
    organization: OrganizationSerial,
    entry: &EntryView,
    later: &Page<EntryView>,
) -> Result<Option<String>> {
    let replaced = later
        .items
        .iter()
        .filter(|change| change.sequence > entry.sequence)
        .filter(|change| change.target["id"] == entry.target["id"])
        .find_map(|change| name_in_changes(change, "from"));
    // If some changes were not read, the present URL may not be the one of that time.
    if replaced.is_some() || later.next.is_some() {
        return Ok(replaced);
    }

    let id = entry.target["id"].as_str().unwrap_or_default();
    let Ok(id) = id.parse() else {
        return Ok(None);
    };
    let endpoint = tx.endpoint(organization, &id).await?;
    Ok(endpoint.map(|endpoint| mask_without_query(&endpoint.name())))
}
