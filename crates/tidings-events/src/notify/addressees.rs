//! Working out whose inboxes an event goes to.

use std::collections::BTreeSet;

use serde_json::value::RawValue;
use tidings_engine::filter::Document;
use tidings_store::{Addressee, Audience, Event, Role};

use super::{NotifyRule, parse_role};
use crate::input::MAX_USER_ID_CHARACTERS;

/// Limits the users that one rule finds in the data of one event.
const MAX_USERS_FOUND: usize = 1000;

impl NotifyRule {
    /// The users and roles that this rule or the event itself names, apart from the event's actor.
    pub(super) fn addressees(&self, event: &Event) -> Vec<Addressee> {
        let mut users = BTreeSet::new();
        if let Some(data) = &event.data {
            users.extend(self.find_users(data.as_str()));
        }
        let mut roles = self.roles.clone();
        for recipient in &event.context.recipients {
            if let Some(Ok(role)) = parse_role(recipient) {
                roles.push(role);
            } else {
                users.insert(recipient.clone());
            }
        }

        let actor = event.actor_id().filter(|id| is_user_id(id));
        users.retain(|user| Some(user) != actor);

        let mut addressees = Vec::new();
        for user in &users {
            addressees.push(Addressee {
                audience: Audience::user(user),
                exceptions: Vec::new(),
            });
        }
        for &role in Role::ALL.iter().filter(|role| roles.contains(role)) {
            let audience = Audience::role(role, event.event_type.is_system());
            // A role's item is not for the actor, nor for users who get the item by name.
            let exceptions = users
                .iter()
                .chain(actor)
                .map(|user| audience.exceptions_for(user))
                .collect();
            addressees.push(Addressee {
                audience,
                exceptions,
            });
        }
        addressees
    }

    /// The ids that the rule's pointers find in `data`. A value in the data is only ever a user's
    /// id, even if it looks like a role.
    fn find_users(&self, data: &str) -> Vec<String> {
        let mut document = Document::new(data);
        self.pointers
            .iter()
            .filter_map(|pointer| document.find(pointer))
            .flat_map(elements_or_self)
            .filter_map(parse_id)
            .filter(|id| is_user_id(id))
            .take(MAX_USERS_FOUND)
            .collect()
    }
}

/// The elements of a JSON array, or the value itself if it is not an array.
fn elements_or_self(json: &str) -> Vec<&str> {
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(elements) => elements.into_iter().map(RawValue::get).collect(),
        Err(_) => vec![json],
    }
}

/// Reads an id from a JSON string, or from a number, whose digits are kept as they were written.
fn parse_id(json: &str) -> Option<String> {
    match json.as_bytes().first()? {
        b'0'..=b'9' | b'-' => Some(json.to_owned()),
        _ => serde_json::from_str(json).ok(),
    }
}

fn is_user_id(id: &str) -> bool {
    (1..=MAX_USER_ID_CHARACTERS).contains(&id.chars().count()) && !id.contains('\0')
}
