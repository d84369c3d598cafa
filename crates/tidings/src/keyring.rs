//! What an endpoint signs with: its secret, its Ed25519 key, and those that a grace period still
//! keeps in use.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidings_core::standard::SigningKey;
use tidings_engine::{Signature, Time};
use tidings_store::Endpoint;

use crate::{
    error::{Error, Result},
    vault::{self, Place, Vault},
};

/// A library need not read more than a few entries of `webhook-signature`.
const MAX_RETIRED: usize = 3;

/// Sealed as JSON, which is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Keys {
    secret: String,
    private_key: Option<String>,
    /// In Unix milliseconds.
    until: i64,
}

/// Newest first. None outlasts a newer one.
fn open(endpoint: &Endpoint, vault: &Vault) -> Option<Vec<Keys>> {
    let (organization, id) = (endpoint.organization, &endpoint.id);
    let text = |sealed, place| {
        vault
            .open(sealed, place)
            .map(|text| text.expose_secret().to_owned())
    };
    let secret = text(&endpoint.secret, Place::SigningSecret(organization, id))?;
    let mut all = vec![Keys {
        secret,
        private_key: None,
        until: i64::MAX,
    }];
    if let Some(sealed) = &endpoint.private_key {
        all[0].private_key = Some(text(sealed, Place::PrivateKey(organization, id))?);
    }
    if let Some(sealed) = &endpoint.retired_keys {
        all.extend(
            serde_json::from_str::<Vec<Keys>>(&text(sealed, Place::RetiredKeys(organization, id))?)
                .ok()?,
        );
    }
    Some(all)
}

/// Makes an Ed25519 pair if the endpoint needs one. It is not derived from the secret, which the
/// receiver knows.
pub fn complete(endpoint: &mut Endpoint, vault: &Vault) {
    if endpoint.private_key.is_none() && endpoint.signatures.contains(&Signature::Ed25519) {
        let key = vault::new_key("whsk_");
        endpoint.public_key = SigningKey::from_private_key(key.expose_secret())
            .ok()
            .and_then(|key| key.public_key());
        endpoint.private_key =
            Some(vault.seal(&key, Place::PrivateKey(endpoint.organization, &endpoint.id)));
    }
}

/// After `grace`, only the new keys sign. An earlier rotation's grace goes on until then at the
/// latest, since its receiver may not have changed over yet.
pub fn rotate(
    endpoint: &mut Endpoint,
    secret: &SecretString,
    grace: Duration,
    vault: &Vault,
    now: Time,
) -> Result<()> {
    let mut retired = open(endpoint, vault).unwrap_or_default();
    // A request that is repeated changes no key.
    let is_same = retired
        .first()
        .is_some_and(|current| current.secret == secret.expose_secret());
    retired.drain(..usize::from(is_same));
    retired
        .iter_mut()
        .for_each(|keys| keys.until = keys.until.min((now + grace).0));
    retired.retain(|keys| keys.until > now.0);
    if retired.len() > MAX_RETIRED {
        let why = "Three old secrets are still in their grace periods. Wait, or rotate with none, which ends them all";
        return Err(Error::Conflict(why.into()));
    }
    let (organization, id) = (endpoint.organization, &endpoint.id);
    let json = serde_json::to_string(&retired)
        .expect("its keys are strings")
        .into();
    endpoint.retired_keys =
        (!retired.is_empty()).then(|| vault.seal(&json, Place::RetiredKeys(organization, id)));
    endpoint.secret = vault.seal(secret, Place::SigningSecret(organization, id));
    if !is_same {
        (endpoint.private_key, endpoint.public_key) = (None, None);
    }
    complete(endpoint, vault);
    Ok(())
}

/// When the last secret that was rotated out goes out of use.
pub fn grace_end(endpoint: &Endpoint, vault: &Vault) -> Option<Time> {
    open(endpoint, vault)?.get(1).map(|keys| Time(keys.until))
}

/// The keys of the signatures that an endpoint has asked for.
#[derive(Default)]
pub struct Keyring {
    /// Newest first, and beside them when each goes out of use.
    standard: Vec<SigningKey>,
    standard_ends: Vec<Time>,
    skribly: Vec<(SecretString, Time)>,
}

impl Keyring {
    /// `None` if what is stored is damaged.
    pub fn open(endpoint: &Endpoint, vault: &Vault) -> Option<Self> {
        let (mut ring, signs) = (Self::default(), |signature| {
            endpoint.signatures.contains(&signature)
        });
        for Keys {
            secret,
            private_key,
            until,
        } in open(endpoint, vault)?
        {
            if signs(Signature::Standard) {
                ring.standard.push(SigningKey::from_secret(&secret).ok()?);
            }
            if let Some(key) = private_key.filter(|_| signs(Signature::Ed25519)) {
                ring.standard.push(SigningKey::from_private_key(&key).ok()?);
            }
            ring.standard_ends.resize(ring.standard.len(), Time(until));
            ring.skribly
                .extend(signs(Signature::Skribly).then(|| (secret.into(), Time(until))));
        }
        ring.standard.shrink_to_fit();
        Some(ring)
    }

    /// For `webhook-signature`.
    pub fn standard(&self, now: Time) -> &[SigningKey] {
        &self.standard[..self.standard_ends.partition_point(|&end| now < end)]
    }

    /// That signature has room for one, so it stays on the oldest that is in use.
    pub fn skribly(&self, now: Time) -> Option<&SecretString> {
        self.skribly
            .iter()
            .rfind(|(_, end)| now < *end)
            .map(|(secret, _)| secret)
    }
}
