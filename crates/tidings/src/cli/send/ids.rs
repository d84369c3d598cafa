//! Ids for events that have none. They come out the same whenever a run is repeated, so the server
//! knows its duplicates.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::split::Event;

#[derive(Clone)]
pub struct Run {
    name: String,
    /// By the user, who may be repeating it.
    pub is_named: bool,
}

impl FromStr for Run {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        // It is printed as part of a command.
        let is_plain = !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        is_plain
            .then(|| Self {
                name: name.into(),
                is_named: true,
            })
            .ok_or("must be letters, digits or any of _ . -")
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Run {
    pub fn random() -> Self {
        Self {
            name: hex::encode(rand::random::<[u8; 8]>()),
            is_named: false,
        }
    }

    /// Changes no other byte. What the server will refuse, such as a CloudEvent with no id, is left
    /// as it is.
    pub fn identify(&self, event: &mut Event) {
        let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(&event.json) else {
            return;
        };
        let id = || self.id(event);
        let (range, text) = match members.get("id").map(|id| id.get()) {
            _ if members.is_empty() || members.contains_key("specversion") => return,
            None => (1..1, format!(r#""id":"{}","#, id())),
            Some(null @ "null") => {
                let start = null.as_ptr().addr() - event.json.as_ptr().addr();
                (start..start + null.len(), format!(r#""{}""#, id()))
            }
            Some(_) => return,
        };
        event.json.replace_range(range, &text);
    }

    /// The text is part of it, so that a name which is used for another file hides no other event.
    /// A run's ids ascend, which keeps the server's writes to its index together.
    fn id(&self, Event { json, place, .. }: &Event) -> Uuid {
        let run = Sha256::digest(&self.name);
        let hash = Sha256::new()
            .chain_update(run)
            .chain_update(place.number.to_be_bytes())
            .chain_update(json)
            .finalize();
        let mut bytes = [0; 16];
        bytes[..2].copy_from_slice(&run[..2]);
        bytes[2..6].copy_from_slice(&(place.number as u32).to_be_bytes());
        bytes[6..].copy_from_slice(&hash[..10]);
        uuid::Builder::from_custom_bytes(bytes).into_uuid()
    }
}
