//! `Idempotency-Key`: a request that is repeated with its key gets the first one's answer, and
//! stores nothing.

use http::HeaderMap;
use sha2::{Digest, Sha256};
use tidings_store::{IdempotencyKey, KeyedEvent};

use crate::{
    accepted::Accepted,
    error::{Error, Result},
};

const HEADER: &str = "idempotency-key";
/// What errors call the header.
const FIELD: &str = "Idempotency-Key";
const MAX_KEY_CHARACTERS: usize = 255;

/// The key of a request whose body has not been read yet.
pub struct KeyHeader {
    name: String,
    /// It has taken in the `ce-` headers.
    hasher: Sha256,
}

/// A key, with a digest of the request that it came with.
#[derive(Clone)]
pub struct RequestKey {
    pub name: String,
    pub digest: Vec<u8>,
}

impl KeyHeader {
    pub fn read(headers: &HeaderMap) -> Result<Option<Self>> {
        let mut values = headers
            .get_all(HEADER)
            .iter()
            .filter(|value| !value.is_empty());
        let Some(value) = values.next() else {
            return Ok(None);
        };
        if values.next().is_some() {
            return Err(Error::invalid(FIELD, "must be sent only once"));
        }
        let name = value
            .to_str()
            .ok()
            .filter(|name| (1..=MAX_KEY_CHARACTERS).contains(&name.len()));
        let name = name
            .ok_or_else(|| Error::invalid(FIELD, "must be 1 to 255 printable ASCII characters"))?;

        let mut attributes: Vec<_> = headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("ce-"))
            .collect();
        attributes.sort_by(|one, other| one.0.as_str().cmp(other.0.as_str()));
        // As in HTTP itself, no header holds a line break, and an empty line parts the headers from
        // the body.
        let mut hasher = Sha256::new();
        for (name, value) in attributes {
            hasher.update(name.as_str());
            hasher.update(":");
            hasher.update(value.as_bytes());
            hasher.update("\n");
        }
        hasher.update("\n");
        Ok(Some(Self {
            name: name.into(),
            hasher,
        }))
    }

    pub fn with_body(self, body: &[u8]) -> RequestKey {
        RequestKey {
            name: self.name,
            digest: self.hasher.chain_update(body).finalize().to_vec(),
        }
    }
}

impl RequestKey {
    /// The answer to this request, given the one that first used its key.
    pub fn answer_after(&self, first: &IdempotencyKey) -> Result<Vec<Accepted>> {
        if first.request != self.digest {
            let problem = "was already used with another body or other ce- headers; give each request its own key";
            return Err(Error::invalid(FIELD, problem));
        }
        let duplicate = |KeyedEvent {
                             id,
                             sequence,
                             deliveries,
                         }| Accepted {
            id,
            sequence,
            deliveries,
            duplicate: true,
        };
        Ok(first.answer.events.iter().cloned().map(duplicate).collect())
    }
}
