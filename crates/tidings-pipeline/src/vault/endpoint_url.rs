//! An endpoint's URL is stored twice: whole and encrypted, and masked in plain text. These
//! functions keep the two in step.

use secrecy::SecretString;
use tidings_engine::destination::masking;
use tidings_store::{Binding, EncryptedColumn, Endpoint};

use super::cipher::Vault;

/// Gives the endpoint a new URL, in both forms.
pub fn set(endpoint: &mut Endpoint, url: &str, vault: &Vault) {
    endpoint.masked_url = masking::mask(url);
    let encrypted = vault.encrypt(&url.into(), binding(endpoint));
    endpoint.sealed_url = Some(encrypted);
}

/// Returns the whole URL, or `None` if what is stored is damaged.
pub fn decrypt(endpoint: &Endpoint, vault: &Vault) -> Option<SecretString> {
    let encrypted = endpoint.sealed_url.as_ref()?;
    vault.decrypt(encrypted, binding(endpoint))
}

fn binding(endpoint: &Endpoint) -> Binding {
    EncryptedColumn::Url.at(endpoint.organization, &endpoint.id)
}
