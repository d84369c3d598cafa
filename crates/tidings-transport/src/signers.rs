//! Signing a message with each of an endpoint's schemes, and each of its keys that is in use.

use http::HeaderMap;
use secrecy::SecretString;
use tidings_engine::{EndpointId, Time};

use crate::{
    message::Message,
    schemes::{KeyKind, Scheme, Signer},
};

/// The keys that an endpoint has had between two rotations.
pub struct SigningKeys {
    pub secret: SecretString,
    pub private_key: Option<SecretString>,
    /// When these keys go out of use. `None` for the present ones.
    pub expires_at: Option<Time>,
}

pub struct Signers(Box<[ExpiringSigner]>);

struct ExpiringSigner {
    signer: Box<dyn Signer>,
    expires_at: Option<Time>,
}

impl Signers {
    /// `all_keys` are newest first. An error says which kind of key did not suit its scheme, and
    /// why.
    pub fn new(
        endpoint: &EndpointId,
        schemes: &[Scheme],
        all_keys: &[SigningKeys],
    ) -> Result<Self, (KeyKind, String)> {
        let mut signers = Vec::new();
        for keys in all_keys {
            // The order of the list keeps a header the same, however an endpoint has ordered its
            // schemes.
            for scheme in Scheme::ALL.iter().filter(|scheme| schemes.contains(scheme)) {
                let key = match (scheme.key, &keys.private_key) {
                    (KeyKind::Secret, _) => &keys.secret,
                    (KeyKind::PrivateKey, Some(private_key)) => private_key,
                    // These keys were rotated out before the endpoint had a key pair.
                    (KeyKind::PrivateKey, None) => continue,
                };
                let signer = (scheme.new_signer)(key, endpoint).map_err(|why| (scheme.key, why))?;
                signers.push(ExpiringSigner {
                    signer,
                    expires_at: keys.expires_at,
                });
            }
        }
        Ok(Self(signers.into()))
    }

    pub fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap) {
        for ExpiringSigner { signer, expires_at } in &self.0 {
            if expires_at.is_none_or(|end| now < end) {
                signer.sign(message, now, headers);
            }
        }
    }
}
