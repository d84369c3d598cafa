//! An endpoint's URL is stored twice: whole and encrypted, and masked in plain text. These
//! functions keep the two in step.

use secrecy::SecretString;
use tidings_engine::destination::masking;
use tidings_store::{EncryptedColumn, Endpoint};

use super::cipher::Vault;

pub fn set(endpoint: &mut Endpoint, url: &str, vault: &Vault) {
    endpoint.masked_url = masking::mask(url);
    endpoint.sealed_url = Some(vault.encrypt(
        &url.into(),
        EncryptedColumn::Url.at(endpoint.organization, &endpoint.id),
    ));
}

/// The whole URL, or `None` if what is stored is damaged.
pub fn decrypt(endpoint: &Endpoint, vault: &Vault) -> Option<SecretString> {
    vault.decrypt(
        endpoint.sealed_url.as_ref()?,
        EncryptedColumn::Url.at(endpoint.organization, &endpoint.id),
    )
}
