//! The keys that an endpoint signs with: its secret, its Ed25519 key, and the *retired* ones that a
//! rotation's grace period still keeps in use.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidings_core::standard::SigningKey;
use tidings_engine::Time;
use tidings_events::error::{Error, Result};
use tidings_store::{Binding, EncryptedColumn, Endpoint};
use tidings_transport::{SigningKeys, schemes};

use super::{cipher::Vault, generate::new_key};

/// Limits the retired keys, because a receiver's library need not read more than a few entries of
/// `webhook-signature`.
const MAX_RETIRED: usize = 3;
/// The `until` of the present keys.
const FOREVER: i64 = i64::MAX;

/// The keys that an endpoint had between two rotations. The retired ones are stored as encrypted
/// JSON, so these fields are part of the stored format.
#[derive(Serialize, Deserialize)]
struct KeySet {
    secret: String,
    private_key: Option<String>,
    /// When they go out of use, in Unix milliseconds.
    until: i64,
}

/// Gives the endpoint an Ed25519 key pair, if one of its schemes needs one and it has none. The
/// pair is not derived from the secret, which the receiver knows.
pub fn ensure_key_pair(endpoint: &mut Endpoint, vault: &Vault) {
    if endpoint.private_key.is_some() || !schemes::any_needs_key_pair(&endpoint.signatures) {
        return;
    }
    let private_key = new_key("whsk_");
    let signing_key = SigningKey::from_private_key(private_key.expose_secret()).ok();
    endpoint.public_key = signing_key.and_then(|key| key.public_key());
    endpoint.private_key =
        Some(vault.encrypt(&private_key, binding(EncryptedColumn::PrivateKey, endpoint)));
}

/// Gives the endpoint a new secret. After `grace`, only the new keys sign. An earlier rotation's
/// grace period goes on until then at the latest, since its receiver may not have changed over yet.
pub fn rotate(
    endpoint: &mut Endpoint,
    secret: &SecretString,
    grace: Duration,
    vault: &Vault,
    now: Time,
) -> Result<()> {
    let mut retired = decrypt_all(endpoint, vault).unwrap_or_default();
    // A request that is repeated changes no key.
    let is_repeat = retired
        .first()
        .is_some_and(|present| present.secret == secret.expose_secret());
    if is_repeat {
        retired.remove(0);
    }

    for keys in &mut retired {
        keys.until = keys.until.min((now + grace).0);
    }
    retired.retain(|keys| keys.until > now.0);
    if retired.len() > MAX_RETIRED {
        let why = "Three old secrets are still in their grace periods. Wait, or rotate with none, \
                   which ends them all";
        return Err(Error::Conflict(why.into()));
    }

    endpoint.retired_keys = if retired.is_empty() {
        None
    } else {
        let json = serde_json::to_string(&retired).expect("its keys are strings");
        Some(vault.encrypt(
            &json.into(),
            binding(EncryptedColumn::RetiredKeys, endpoint),
        ))
    };
    endpoint.secret = vault.encrypt(secret, binding(EncryptedColumn::SigningSecret, endpoint));
    if !is_repeat {
        endpoint.private_key = None;
        endpoint.public_key = None;
    }
    ensure_key_pair(endpoint, vault);
    Ok(())
}

/// When the secret that was last rotated out goes out of use.
pub fn grace_end(endpoint: &Endpoint, vault: &Vault) -> Option<Time> {
    let all = decrypt_all(endpoint, vault)?;
    all.get(1).map(|keys| Time(keys.until))
}

/// The present keys and then the retired ones, or `None` if what is stored is damaged.
pub(super) fn signing_keys(endpoint: &Endpoint, vault: &Vault) -> Option<Vec<SigningKeys>> {
    let all = decrypt_all(endpoint, vault)?
        .into_iter()
        .map(|keys| SigningKeys {
            secret: keys.secret.into(),
            private_key: keys.private_key.map(SecretString::from),
            expires_at: (keys.until != FOREVER).then_some(Time(keys.until)),
        });
    Some(all.collect())
}

/// Newest first. No set outlasts a newer one.
fn decrypt_all(endpoint: &Endpoint, vault: &Vault) -> Option<Vec<KeySet>> {
    let decrypt = |encrypted, column| {
        let text = vault.decrypt(encrypted, binding(column, endpoint))?;
        Some(text.expose_secret().to_owned())
    };

    let secret = decrypt(&endpoint.secret, EncryptedColumn::SigningSecret)?;
    let private_key = match &endpoint.private_key {
        Some(encrypted) => Some(decrypt(encrypted, EncryptedColumn::PrivateKey)?),
        None => None,
    };
    let mut all = vec![KeySet {
        secret,
        private_key,
        until: FOREVER,
    }];

    if let Some(encrypted) = &endpoint.retired_keys {
        let json = decrypt(encrypted, EncryptedColumn::RetiredKeys)?;
        let retired: Vec<KeySet> = serde_json::from_str(&json).ok()?;
        all.extend(retired);
    }
    Some(all)
}

fn binding(column: EncryptedColumn, endpoint: &Endpoint) -> Binding {
    column.at(endpoint.organization, &endpoint.id)
}
