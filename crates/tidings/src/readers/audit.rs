//! Making audit entries of events, and removing those that have had their time.

use serde_json::json;
use tidings_engine::{OrganizationSerial, Time, filter::Document, routing::SYSTEM_PREFIX};
use tidings_store::{AuditEntry, Event, Position, Reader, StoreError, Tx, Untaken};

use super::Output;
use crate::{app::App, chain::Ends, error::Result, event_view::ActorView, keys, system};

fn target(event: &Event) -> Option<serde_json::Value> {
    let (kind, id, name) = match (
        event.event_type.as_str().strip_prefix(SYSTEM_PREFIX),
        &event.subject,
        &event.context.resource,
    ) {
        (Some("delivery.exhausted" | "replay.started"), Some(id), _) => ("endpoint", id, None),
        (Some(name), Some(id), _) => (name.split('.').next()?, id, None),
        (None, Some(subject), _) => ("subject", subject, None),
        (_, None, Some(resource)) => (
            &*event.context.resource_name,
            &resource.id,
            Some(&resource.name),
        ),
        (_, None, None) => return None,
    };
    Some(json!({"type": kind, "id": id, "name": name}))
}

/// With no hash yet. It has nothing of an application's `data`.
fn entry(event: &Event) -> AuditEntry {
    let own_data = event.data.as_ref().filter(|_| event.event_type.is_system());
    let is_failure = [system::DISABLED, system::EXHAUSTED].contains(&event.event_type.as_str());
    AuditEntry {
        organization: event.organization,
        sequence: event.sequence,
        accepted_at: event.accepted_at,
        time: event.time.timestamp().into(),
        event_id: event.id.clone(),
        event_type: event.event_type.to_string(),
        resource_id: event.resource_id.as_ref().map(ToString::to_string),
        subject: event.subject.clone(),
        actor_id: event.actor_id().cloned(),
        actor: json!(ActorView::from(event.context.actor.clone())).to_string(),
        target: target(event).map(|target| target.to_string()),
        outcome: if is_failure { "failure" } else { "success" }.into(),
        changes: own_data
            .and_then(|data| Document::new(data.as_str()).find("/changes"))
            .map(String::from),
        hash: String::new(),
    }
}

pub(super) async fn take(app: &App, stretches: Vec<Untaken>) -> Result<()> {
    let output =
        |stretch: Untaken| Output::new(&stretch, stretch.events.iter().map(entry).collect());
    let (outputs, parts) = (stretches.into_iter().map(output).collect(), app.clone());

    let write = async move |tx: Tx| {
        let (mut entries, mut positions) = (Vec::new(), Vec::new());
        let claimed = Output::claim(&tx, Reader::Audit, outputs).await?;
        keys::confirm(&tx, &parts.vault).await?;
        for (mut output, position) in claimed {
            let mut ends = Ends::open(&parts.vault, &position);
            output.rows.retain(|entry| entry.sequence > ends.through);
            output.rows.iter_mut().for_each(|entry| ends.append(entry));
            ends.through = ends.through.max(output.through);
            let seal = Some(ends.seal(&parts.vault, position.organization));
            positions.push(Position {
                sequence: output.through,
                seal,
                ..position
            });
            entries.extend(output.rows);
        }
        tx.add_audit_entries(&entries).await?;
        tx.set_positions(&positions).await
    };
    Ok(app.store.write_aside(write).await?)
}

/// Removes the entries that were accepted at or before `horizon`, `slice` at a time.
pub async fn prune(app: &App, horizon: Time, slice: usize) -> Result<(), StoreError> {
    let held = app.cluster.held();
    for organization in app
        .store
        .read(async move |tx| tx.audits_to_prune(held, horizon).await)
        .await?
    {
        let step =
            |app: App| async move |tx| prune_some(&app, &tx, organization, horizon, slice).await;
        let may_prune = || app.may_delete_until(horizon, app.config().audit_retention);
        while may_prune() && app.store.write_aside(step(app.clone())).await? {}
    }
    Ok(())
}

/// Returns whether there may be more.
async fn prune_some(
    app: &App,
    tx: &Tx,
    organization: OrganizationSerial,
    horizon: Time,
    slice: usize,
) -> Result<bool, StoreError> {
    let Some(Some(position)) = tx
        .lock_positions(Reader::Audit, &[organization])
        .await?
        .pop()
    else {
        return Ok(false);
    };
    keys::confirm(tx, &app.vault).await?;
    let mut ends = Ends::open(&app.vault, &position);
    let mut front = tx.audit_chain(organization, i64::MIN, slice).await?;
    keys::plain_urls::restore_hashed_changes(tx, &app.vault, &mut front.items).await?;
    let corrections = tx.time_corrections(organization).await?;
    let is_expired =
        |entry: &&AuditEntry| corrections.apply(entry.sequence, entry.accepted_at) <= horizon;
    let expired: Vec<_> = front.items.iter().take_while(is_expired).collect();
    let Some(last) = expired.last() else {
        return Ok(false);
    };
    expired.iter().for_each(|entry| ends.prune(entry));
    tx.prune_audit(organization, last.sequence).await?;
    tx.set_positions(&[Position {
        seal: Some(ends.seal(&app.vault, organization)),
        ..position
    }])
    .await?;
    Ok(expired.len() == front.items.len())
}
