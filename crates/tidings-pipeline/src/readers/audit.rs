//! The reader that makes audit entries of events, and adds them to the
//! [hash chain](crate::audit_chain).

use serde_json::{Value, json};
use tidings_engine::{filter::Document, routing::SYSTEM_PREFIX};
use tidings_events::{error::Result, object_name, system, view::ActorView};
use tidings_store::{AuditEntry, Event, Reader, ReaderBatch, ReaderPosition, Store, Tx};

use super::output::{BatchOutput, lock_positions};
use crate::{
    audit_chain::ChainEnds,
    vault::{Vault, master_key},
};

pub(super) async fn add_entries(
    store: &Store,
    vault: &Vault,
    batches: Vec<ReaderBatch>,
) -> Result<()> {
    let mut outputs = Vec::with_capacity(batches.len());
    for batch in batches {
        let entries = batch.events.iter().map(unhashed_entry).collect();
        outputs.push(BatchOutput::new(&batch, entries));
    }

    let vault = vault.clone();
    let write = async move |tx: Tx| {
        let storable = lock_positions(&tx, Reader::Audit, outputs).await?;
        master_key::confirm(&tx, &vault).await?;

        let mut entries = Vec::new();
        let mut positions = Vec::new();
        for (output, position) in storable {
            let mut ends = ChainEnds::from_position(&vault, &position);
            for mut entry in output.rows {
                // If somebody has moved the position back, the chain already has this entry.
                if entry.sequence > ends.through {
                    ends.append(&mut entry);
                    entries.push(entry);
                }
            }
            ends.through = ends.through.max(output.through);

            positions.push(ReaderPosition {
                sequence: output.through,
                seal: Some(ends.encrypt(&vault, position.organization)),
                ..position
            });
        }

        tx.add_audit_entries(&entries).await?;
        tx.set_positions(&positions).await
    };
    Ok(store.write_secondary(write).await?)
}

/// Makes an event's entry, with no hash yet. The entry has nothing of an application's `data`.
fn unhashed_entry(event: &Event) -> AuditEntry {
    let changes = match &event.data {
        Some(data) if event.event_type.is_system() => Document::new(data.as_str())
            .find("/changes")
            .map(String::from),
        _ => None,
    };
    let is_failure = [system::ENDPOINT_DISABLED, system::DELIVERY_EXHAUSTED]
        .contains(&event.event_type.as_str());
    let outcome = if is_failure { "failure" } else { "success" };
    let actor = ActorView::from(event.context.actor.clone());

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
        actor: json!(actor).to_string(),
        target: entry_target(event).map(|target| target.to_string()),
        outcome: outcome.into(),
        changes,
        hash: String::new(),
    }
}

/// Says what an event is about: its subject, or else its resource.
fn entry_target(event: &Event) -> Option<Value> {
    let Some(subject) = &event.subject else {
        let resource = event.context.resource.as_ref()?;
        let kind = &*event.context.resource_name;
        return Some(json!({"type": kind, "id": resource.id, "name": resource.name}));
    };

    // The name of a `system.` type begins with the kind of its subject, except for these two.
    let kind = match event.event_type.as_str().strip_prefix(SYSTEM_PREFIX) {
        Some("delivery.exhausted" | "replay.started") => "endpoint",
        Some(name) => name.split('.').next()?,
        None => "subject",
    };
    let name = event
        .data
        .as_ref()
        .and_then(|data| object_name::in_data(kind, data.as_str()));
    Some(json!({"type": kind, "id": subject, "name": name}))
}
