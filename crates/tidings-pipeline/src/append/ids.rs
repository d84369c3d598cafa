//! Deciding, within one commit, whether each draft is a new event, a duplicate or a conflict.

use std::collections::HashMap;

use tidings_engine::{OrganizationSerial, routing::EventType};
use tidings_events::{
    draft::{
        Draft, EventDefaults,
        message::{self, Message},
    },
    error::{EarlierEvent, Error, IdConflict, Result},
};
use tidings_store::{
    AppendedEvent, ExpiredMessageQuery, MessageQuery, Receipt, SameIdEvent, StoreError, Tx,
    join_queries,
};

/// An organization, a `source` and an `id`.
type Key<'a> = (OrganizationSerial, &'a str, &'a str);
/// An organization, a `source` and a message's fallback id, which is that message's alone.
type MessageKey<'a> = Key<'a>;

const EXPIRED: Error = Error::Unauthenticated(
    "The request is no newer than an event of this source that retention has removed, so it may be a captured one",
);

/// The ids that one commit's drafts ask for, and the events that have them.
pub(super) struct Ids<'a> {
    defaults: &'a EventDefaults,
    /// Events that are stored, or numbered and not yet written.
    receipts: HashMap<Key<'a>, Receipt>,
    /// For each message, the stored event that has the id which it asks for.
    namesakes: HashMap<MessageKey<'a>, SameIdEvent>,
    /// Messages whose event retention may have removed.
    expired: Vec<MessageKey<'a>>,
}

impl<'a> Ids<'a> {
    /// The organizations' streams must be locked. Drafts with no id cost no query.
    pub async fn load(
        defaults: &'a EventDefaults,
        tx: &Tx,
        batches: &[(OrganizationSerial, &'a [Draft])],
    ) -> Result<Self, StoreError> {
        let mut keys = Vec::new();
        let mut messages = Vec::new();
        let mut dated = Vec::new();
        for &(organization, drafts) in batches {
            for draft in drafts {
                let Some(id) = draft.id.as_deref() else {
                    continue;
                };
                let source = draft.source(defaults);
                let Some(message) = &draft.message else {
                    keys.push((organization, source, id));
                    continue;
                };
                let key = (organization, source, message.fallback_id.as_str());
                keys.push(key);
                let data = message::stored_bytes(draft.data.as_ref());
                messages.push((
                    key,
                    MessageQuery {
                        organization,
                        source,
                        id,
                        data,
                    },
                ));
                if let Some(message::Expiry {
                    signed_at,
                    any_until,
                }) = message.expiry
                {
                    let ids = [id, &message.fallback_id];
                    dated.push((
                        key,
                        ExpiredMessageQuery {
                            organization,
                            source,
                            signed_at,
                            ids,
                            match_any_id_until: any_until,
                        },
                    ));
                }
            }
        }
        let (message_keys, queries): (Vec<_>, Vec<_>) = messages.into_iter().unzip();
        let (receipts, namesakes) =
            join_queries(tx.receipts(&keys), tx.same_id_events(&queries)).await?;

        // Retention takes no lock. Asked in this order, an event that it removes meanwhile is seen
        // one way or the other.
        let (dated_keys, queries): (Vec<_>, Vec<_>) = dated.into_iter().unzip();
        let have_expired = tx.match_expired_messages(&queries).await?;
        let expired = dated_keys
            .into_iter()
            .zip(have_expired)
            .filter_map(|(key, is)| is.then_some(key))
            .collect();
        Ok(Self {
            defaults,
            receipts: found(keys, receipts),
            namesakes: found(message_keys, namesakes),
            expired,
        })
    }

    /// Refuses a draft whose id belongs to an event of another type, be that stored or earlier in
    /// `drafts`.
    pub fn check_conflicts(
        &self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<(), (usize, Error)> {
        let mut types: HashMap<Key<'a>, &EventType> = HashMap::new();
        for (index, draft) in drafts.iter().enumerate() {
            let (Some(id), None) = (&draft.id, &draft.message) else {
                continue;
            };
            let key = (organization, draft.source(self.defaults), id.as_str());
            let stored = self.receipts.get(&key);
            let first_type = match stored {
                Some(receipt) => &receipt.event_type,
                None => *types.entry(key).or_insert(&draft.event_type),
            };
            if *first_type != draft.event_type {
                let earlier = stored.map(|receipt| EarlierEvent {
                    id: id.clone(),
                    sequence: receipt.sequence,
                    event_type: receipt.event_type.clone(),
                });
                return Err((
                    index,
                    Error::IdConflict(Box::new(IdConflict {
                        index: None,
                        earlier,
                    })),
                ));
            }
        }
        Ok(())
    }

    /// The id that a draft's event has or will get. `None` if one is to be generated. `unwritten`
    /// has the events that this commit has added to the organization's stream so far.
    pub fn choose(
        &self,
        organization: OrganizationSerial,
        draft: &'a Draft,
        unwritten: &[AppendedEvent],
    ) -> Result<Option<Choice<'a>>> {
        let Some(id) = draft.id.as_deref() else {
            return Ok(None);
        };
        let key = (organization, draft.source(self.defaults), id);
        match &draft.message {
            Some(message) => self
                .choose_for_message(key, draft, message, unwritten)
                .map(Some),
            None => Ok(Some(Choice {
                id,
                earlier: self.receipts.get(&key).cloned(),
            })),
        }
    }

    fn choose_for_message(
        &self,
        (organization, source, id): Key<'a>,
        draft: &Draft,
        message: &'a Message,
        unwritten: &[AppendedEvent],
    ) -> Result<Choice<'a>> {
        let fallback = message.fallback_id.as_str();
        let message_key = (organization, source, fallback);
        if let Some(receipt) = self.receipts.get(&message_key) {
            return Ok(Choice {
                id: fallback,
                earlier: Some(receipt.clone()),
            });
        }
        let namesake = self.namesakes.get(&message_key).cloned().or_else(|| {
            let same_id = unwritten
                .iter()
                .find(|added| added.event.id == id && added.event.source == source)?;
            Some(message::namesake(&same_id.event, draft))
        });
        match namesake {
            Some(earlier) if message.is_repeat_of(draft, &earlier) => Ok(Choice {
                id,
                earlier: Some(earlier.receipt),
            }),
            _ if self.expired.contains(&message_key) => Err(EXPIRED),
            Some(_) => Ok(Choice {
                id: fallback,
                earlier: None,
            }),
            None => Ok(Choice { id, earlier: None }),
        }
    }

    pub fn record(
        &mut self,
        organization: OrganizationSerial,
        draft: &'a Draft,
        id: &'a str,
        receipt: Receipt,
    ) {
        self.receipts
            .insert((organization, draft.source(self.defaults), id), receipt);
    }
}

pub(super) struct Choice<'a> {
    pub id: &'a str,
    /// The event that the draft is a duplicate of.
    pub earlier: Option<Receipt>,
}

fn found<'a, T>(keys: Vec<Key<'a>>, values: Vec<Option<T>>) -> HashMap<Key<'a>, T> {
    keys.into_iter()
        .zip(values)
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}
