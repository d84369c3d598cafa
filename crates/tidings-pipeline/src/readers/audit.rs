//! Making audit entries of events.

use serde_json::json;
use tidings_engine::{filter::Document, routing::SYSTEM_PREFIX};
use tidings_events::{error::Result, system, view::ActorView};
use tidings_store::{AuditEntry, Event, Reader, ReaderBatch, ReaderPosition, Store, Tx};

use super::Output;
use crate::{
    audit_chain::Ends,
    vault::{Vault, master_key},
};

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

pub(super) async fn take(store: &Store, vault: &Vault, stretches: Vec<ReaderBatch>) -> Result<()> {
    let output =
        |stretch: ReaderBatch| Output::new(&stretch, stretch.events.iter().map(entry).collect());
    let (outputs, vault) = (stretches.into_iter().map(output).collect(), vault.clone());

    let write = async move |tx: Tx| {
        let (mut entries, mut positions) = (Vec::new(), Vec::new());
        let claimed = Output::claim(&tx, Reader::Audit, outputs).await?;
        master_key::confirm(&tx, &vault).await?;
        for (mut output, position) in claimed {
            let mut ends = Ends::open(&vault, &position);
            output.rows.retain(|entry| entry.sequence > ends.through);
            output.rows.iter_mut().for_each(|entry| ends.append(entry));
            ends.through = ends.through.max(output.through);
            let seal = Some(ends.seal(&vault, position.organization));
            positions.push(ReaderPosition {
                sequence: output.through,
                seal,
                ..position
            });
            entries.extend(output.rows);
        }
        tx.add_audit_entries(&entries).await?;
        tx.set_positions(&positions).await
    };
    Ok(store.write_secondary(write).await?)
}
