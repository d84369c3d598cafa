//! The reader that makes audit entries of events, and adds them to the
//! [hash chain](crate::audit_chain).

use serde_json::{Value, json};
use tidings_engine::{filter::Document, routing::SYSTEM_PREFIX};
use tidings_events::{error::Result, object_name, system, view::ActorView};
use tidings_store::{AuditEntry, Event, Reader, ReaderBatch, ReaderPosition, Store, Tx};

use super::output::{BatchOutput, lock_positions};
use crate::{
    audit_chain::ChainEnds,
    blocking::run_blocking,
    vault::{Vault, master_key},
};

/// An entry that was hashed before the transaction that stores it.
struct HashedEntry {
    entry: AuditEntry,
    /// The hash that the entry's own goes on from.
    previous_hash: Option<String>,
}

pub(super) async fn add_entries(
    store: &Store,
    vault: &Vault,
    batches: Vec<ReaderBatch>,
) -> Result<()> {
    let outputs = make_entries(store, vault, batches).await?;

    let vault = vault.clone();
    let write = async move |tx: Tx| {
        let storable = lock_positions(&tx, Reader::Audit, outputs).await?;
        master_key::confirm(&tx, &vault).await?;

        let mut entries = Vec::new();
        let mut positions = Vec::new();
        for (output, position) in storable {
            let mut ends = ChainEnds::from_position(&vault, &position);
            for HashedEntry {
                mut entry,
                previous_hash,
            } in output.rows
            {
                // If somebody has moved the position back, the chain already has this entry.
                if entry.sequence <= ends.through {
                    continue;
                }
                // The head differs only if somebody has changed the ends since they were read.
                if previous_hash == ends.head {
                    ends.head = Some(entry.hash.clone());
                } else {
                    ends.append(&mut entry);
                }
                entries.push(entry);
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

/// Makes each batch's entries, and hashes them on from the head that its log has now.
async fn make_entries(
    store: &Store,
    vault: &Vault,
    batches: Vec<ReaderBatch>,
) -> Result<Vec<BatchOutput<HashedEntry>>> {
    if batches.iter().all(|batch| batch.events.is_empty()) {
        let outputs = batches
            .iter()
            .map(|batch| BatchOutput::new(batch, Vec::new()));
        return Ok(outputs.collect());
    }

    let organizations: Vec<_> = batches.iter().map(|batch| batch.organization).collect();
    let read = async move |tx: Tx| tx.audit_positions(&organizations).await;
    let positions = store.read(read).await?;

    let vault = vault.clone();
    run_blocking(move || {
        let mut outputs = Vec::new();
        for (batch, position) in batches.iter().zip(positions) {
            let mut ends = position
                .map(|position| ChainEnds::from_position(&vault, &position))
                .unwrap_or_default();
            let mut entries = Vec::new();
            for event in &batch.events {
                let previous_hash = ends.head.clone();
                let mut entry = unhashed_entry(event);
                ends.append(&mut entry);
                entries.push(HashedEntry {
                    entry,
                    previous_hash,
                });
            }
            outputs.push(BatchOutput::new(batch, entries));
        }
        outputs
    })
    .await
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
