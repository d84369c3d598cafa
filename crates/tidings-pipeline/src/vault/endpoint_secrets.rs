//! Decrypting all of an endpoint's secrets, for sending to it and for hiding them in its responses.

use secrecy::SecretString;
use tidings_store::{EncryptedColumn, Endpoint};
use tidings_transport::{RecipientSecrets, Redactor};

use super::{cipher::Vault, endpoint_url, keyring};

/// `None` if any of them is damaged.
pub fn decrypt(endpoint: &Endpoint, vault: &Vault) -> Option<RecipientSecrets> {
    let auth_header = match (&endpoint.auth_header_name, &endpoint.auth_header_value) {
        (Some(name), Some(_)) => Some((name.clone(), auth_header_value(endpoint, vault)?)),
        _ => None,
    };
    Some(RecipientSecrets {
        url: endpoint_url::decrypt(endpoint, vault)?,
        auth_header,
        keys: keyring::signing_keys(endpoint, vault)?,
    })
}

/// A redactor for as many of the secrets as can be decrypted.
pub fn redactor(endpoint: &Endpoint, vault: &Vault) -> Redactor {
    let url = endpoint_url::decrypt(endpoint, vault);
    let auth_header = auth_header_value(endpoint, vault);
    let binding = EncryptedColumn::SigningSecret.at(endpoint.organization, &endpoint.id);
    let signing_secret = vault.decrypt(&endpoint.secret, binding);
    Redactor::new(url.as_ref(), auth_header.as_ref(), signing_secret.as_ref())
}

fn auth_header_value(endpoint: &Endpoint, vault: &Vault) -> Option<SecretString> {
    let binding = EncryptedColumn::AuthHeader.at(endpoint.organization, &endpoint.id);
    vault.decrypt(endpoint.auth_header_value.as_ref()?, binding)
}
