//! Reading and checking the audit log.

pub mod export;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Result},
    view::ActorView,
};
use tidings_pipeline::{
    audit_chain::{self, Check, Ends},
    long_reads::LongReads,
    plain_urls::restore_hashed_changes,
    readers::Readers,
    vault::Vault,
};
use tidings_store::{
    AuditEntry, EventFilter, Order, Page, PageRequest, Reader, ReaderPosition, Tx,
};
use utoipa::{IntoParams, ToSchema};

use super::access::{AuditRead, Within};
use crate::{
    access::Access,
    query::{Narrowing, TypeList},
};

/// Of one read, in a walk over the whole log.
const STEP_ENTRIES: usize = 500;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Action {
    /// Another name for `type`.
    #[serde(default)]
    #[param(value_type = Option<Vec<String>>)]
    action: TypeList,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Saved {
    /// A `head` from an earlier answer. The log is valid only if it still leads through that entry.
    head: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditEntry)]
pub struct EntryView {
    /// Of its event, in the stream.
    pub sequence: i64,
    pub event_id: String,
    /// When it happened, as its publisher says.
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    #[schema(value_type = String, format = DateTime)]
    pub received_at: Time,
    #[schema(value_type = ActorView)]
    pub actor: Value,
    /// The event's type.
    pub action: String,
    /// `{"type", "id", "name"}`.
    #[schema(value_type = Option<Object>)]
    pub target: Value,
    pub resource_id: Option<String>,
    /// `success` or `failure`.
    pub outcome: String,
    /// `{"field": {"from", "to"}}`. Empty but for Tidings' own changes.
    #[schema(value_type = Object)]
    pub changes: Value,
    pub hash: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub valid: bool,
    pub entries: usize,
    /// The hash of the last entry. Keep it elsewhere, to show a rollback later.
    pub head: Option<String>,
    /// The sequence at which the chain first breaks.
    pub first_invalid: Option<i64>,
    /// With `head`. If it is false and the log is valid, retention has removed that entry, and it proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_found: Option<bool>,
}

fn view(entry: AuditEntry) -> EntryView {
    let AuditEntry {
        sequence,
        event_id,
        time,
        accepted_at,
        event_type,
        resource_id,
        outcome,
        hash,
        ..
    } = entry;
    let parse = |json: Option<String>| serde_json::from_str::<Value>(&json?).ok();
    let [actor, target] =
        [Some(entry.actor), entry.target].map(|json| parse(json).unwrap_or_default());
    let changes = parse(entry.changes).unwrap_or(json!({}));
    EntryView {
        sequence,
        event_id,
        time,
        received_at: accepted_at,
        actor,
        action: event_type,
        target,
        resource_id,
        outcome,
        changes,
        hash,
    }
}

fn filter(
    permit: &Within<AuditRead>,
    narrowing: Narrowing,
    Action { action }: Action,
) -> Result<EventFilter> {
    let filter = narrowing.filter(&permit.caller)?;
    let TypeList(actions) = action;
    if actions.is_empty() {
        return Ok(filter);
    }
    if !filter.event_types.is_empty() && filter.event_types != actions {
        return Err(Error::invalid("action", "must be the same as type"));
    }
    Ok(EventFilter {
        event_types: actions,
        ..filter
    })
}

#[derive(Clone)]
pub struct AuditLog {
    pub long_reads: LongReads,
    pub readers: Arc<Readers>,
    pub vault: Vault,
    pub access: Arc<Access>,
}

impl AuditLog {
    /// The log's ends, for one step of a walk over it.
    ///
    /// A deleted organization's entries go in slices, so a step must see in its own snapshot that the organization is there.
    async fn read_ends(&self, tx: &Tx, organization: OrganizationSerial) -> Result<Ends> {
        tx.stream(organization)
            .await?
            .ok_or(Error::NotFound("organization"))?;
        let lost = ReaderPosition {
            organization,
            reader: Reader::Audit,
            sequence: 0,
            seal: None,
        };
        let position = tx
            .reader_position(Reader::Audit, organization)
            .await?
            .unwrap_or(lost);
        Ok(Ends::open(&self.vault, &position))
    }

    pub async fn list(
        &self,
        permit: Within<AuditRead>,
        narrowing: Narrowing,
        action: Action,
        page: PageRequest,
    ) -> Result<Page<EntryView>> {
        let (filter, span) = (
            filter(&permit, narrowing, action)?,
            (0..=page.before.saturating_sub(1), Order::NewestFirst),
        );
        self.long_reads
            .read(permit.organization, async move |tx| {
                Ok(tx
                    .audit_entries(permit.organization, &filter, span, page)
                    .await?
                    .map(view))
            })
            .await
    }

    pub async fn verify(
        &self,
        permit: Within<AuditRead>,
        Saved { head }: Saved,
    ) -> Result<Verdict> {
        if head
            .as_deref()
            .is_some_and(|head| audit_chain::sequence_of(head).is_none())
        {
            return Err(Error::invalid(
                "head",
                "must be an entry's hash: 64 hexadecimal digits",
            ));
        }
        let (mut check, organization) = (
            Check::against(head.as_ref().map(|head| head.to_ascii_lowercase())),
            permit.organization,
        );
        self.readers.catch_up_audit(organization).await?;
        loop {
            let this = self.clone();
            let step = async move |tx: Tx| {
                let ends = this.read_ends(&tx, organization).await?;
                let mut page = tx
                    .audit_chain(organization, check.resume(&ends), STEP_ENTRIES)
                    .await?;
                restore_hashed_changes(&tx, &this.vault, &mut page.items).await?;
                page.items
                    .into_iter()
                    .for_each(|entry| check.follow(&ends, entry));
                Ok((check, page.next.is_none().then_some(ends)))
            };
            let last;
            (check, last) = self.long_reads.read(organization, step).await?;
            if let Some(ends) = last {
                check.finish(&ends);
                let Check {
                    entries,
                    first_invalid,
                    has_met_saved,
                    ..
                } = check;
                let head_found = head.map(|_| has_met_saved);
                return Ok(Verdict {
                    valid: first_invalid.is_none(),
                    entries,
                    head: ends.head,
                    first_invalid,
                    head_found,
                });
            }
        }
    }
}
