//! Gives ids to the events that have none.
//!
//! A *run* is one sending of an input, under a name. The ids come out the same whenever the same
//! input is sent under the same name, so the server recognizes the duplicates.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::split::Event;

#[derive(Clone)]
pub struct Run {
    name: String,
    /// Whether the user chose the name, and so may be repeating an earlier run.
    pub is_named_by_user: bool,
}

impl FromStr for Run {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        // The name is printed as part of a shell command, so it must need no quoting.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_allowed) {
            return Err("must be letters, digits or any of _ . -");
        }
        Ok(Self {
            name: name.into(),
            is_named_by_user: true,
        })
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
            is_named_by_user: false,
        }
    }

    /// Gives `event` an id if it has none or a null one, and changes no other byte. An event that
    /// the server will reject, such as a CloudEvent with no id, is left as it is.
    pub fn assign_id(&self, event: &mut Event) {
        let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(&event.json) else {
            return;
        };
        if members.is_empty() || members.contains_key("specversion") {
            return;
        }

        match members.get("id").map(|id| id.get()) {
            None => {
                // The new member goes straight after the opening brace.
                let member = format!(r#""id":"{}","#, self.id_for(event));
                event.json.insert_str(1, &member);
            }
            Some(null @ "null") => {
                // `null` is a slice of the event's text, so its address gives its offset.
                let start = null.as_ptr().addr() - event.json.as_ptr().addr();
                let end = start + null.len();
                let value = format!(r#""{}""#, self.id_for(event));
                event.json.replace_range(start..end, &value);
            }
            Some(_) => {}
        }
    }

    /// Derives an id from the run's name, and the event's number and text. Because the text counts,
    /// reusing a name for another file does not make a different event look like a duplicate.
    fn id_for(&self, event: &Event) -> Uuid {
        let number = event.position.number;
        let run_hash = Sha256::digest(&self.name);
        let event_hash = Sha256::new()
            .chain_update(run_hash)
            .chain_update(number.to_be_bytes())
            .chain_update(&event.json)
            .finalize();

        // The run and the number come first so that a run's ids ascend, which keeps the server's
        // writes to its index close together.
        let mut bytes = [0; 16];
        bytes[..2].copy_from_slice(&run_hash[..2]);
        bytes[2..6].copy_from_slice(&(number as u32).to_be_bytes());
        bytes[6..].copy_from_slice(&event_hash[..10]);
        uuid::Builder::from_custom_bytes(bytes).into_uuid()
    }
}
