//! Making secrets, and encrypting those that must be read again.

pub mod endpoint_url;

use base64::prelude::*;
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, KeyInit, Payload},
};
use rand::random;
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{EndpointId, OrganizationSerial};
use tidings_store::Sealed;

/// The first byte of a sealed value, which leaves room for another cipher or key.
const SCHEME: u8 = 1;
const NONCE_BYTES: usize = 24;

/// Where a sealed value belongs. It opens nowhere else, so copying it to another row gains nothing.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    MasterKeyCheck,
    SigningSecret(OrganizationSerial, &'a EndpointId),
    PrivateKey(OrganizationSerial, &'a EndpointId),
    RetiredKeys(OrganizationSerial, &'a EndpointId),
    AuthHeader(OrganizationSerial, &'a EndpointId),
    Url(OrganizationSerial, &'a EndpointId),
    SourceSecret(OrganizationSerial, &'a str),
    AuditEnds(OrganizationSerial),
    /// The original of an audit entry's `changes`, by their masked text. It no longer opens if that
    /// text is edited.
    AuditChanges(OrganizationSerial, &'a str),
    /// By the hash of its secret.
    Pass(&'a [u8]),
}

impl Place<'_> {
    /// Part of the stored format.
    fn label(self) -> String {
        match self {
            Self::MasterKeyCheck => "master-key-check".into(),
            Self::AuditEnds(organization) => format!("audit-ends/{}", organization.0),
            Self::Pass(hash) => format!("pass/{}", hex::encode(hash)),
            Self::SigningSecret(organization, id) => {
                format!("signing-secret/{}/{id}", organization.0)
            }
            Self::PrivateKey(organization, id) => format!("private-key/{}/{id}", organization.0),
            Self::RetiredKeys(organization, id) => format!("retired-keys/{}/{id}", organization.0),
            Self::AuthHeader(organization, id) => format!("auth-header/{}/{id}", organization.0),
            Self::Url(organization, id) => format!("url/{}/{id}", organization.0),
            Self::AuditChanges(organization, masked) => {
                format!("audit-changes/{}/{masked}", organization.0)
            }
            Self::SourceSecret(organization, id) => {
                format!("source-secret/{}/{id}", organization.0)
            }
        }
    }
}

#[derive(Clone)]
pub struct Vault(XChaCha20Poly1305);

impl Vault {
    /// `None` unless the key is base64 of 32 bytes.
    pub fn new(master_key: &SecretString) -> Option<Self> {
        let key = BASE64_STANDARD.decode(master_key.expose_secret()).ok()?;
        XChaCha20Poly1305::new_from_slice(&key).ok().map(Self)
    }

    pub fn seal(&self, secret: &SecretString, place: Place<'_>) -> Sealed {
        let nonce: [u8; NONCE_BYTES] = random();
        let payload = Payload {
            msg: secret.expose_secret().as_bytes(),
            aad: &place.label().into_bytes(),
        };
        let ciphertext = self
            .0
            .encrypt(&nonce.into(), payload)
            .expect("secrets are far below the cipher's limit");
        Sealed([&[SCHEME][..], &nonce, &ciphertext].concat())
    }

    pub fn open(&self, sealed: &Sealed, place: Place<'_>) -> Option<SecretString> {
        let (nonce, ciphertext) = sealed
            .0
            .strip_prefix(&[SCHEME])?
            .split_first_chunk::<NONCE_BYTES>()?;
        let text = self
            .0
            .decrypt(
                nonce.into(),
                Payload {
                    msg: ciphertext,
                    aad: place.label().as_bytes(),
                },
            )
            .ok()?;
        String::from_utf8(text).ok().map(SecretString::from)
    }
}

/// A key or token that is sent in a header.
pub fn new_token(prefix: &str) -> SecretString {
    format!(
        "{prefix}{}",
        BASE64_URL_SAFE_NO_PAD.encode(random::<[u8; 32]>())
    )
    .into()
}

/// `prefix` and base64 of 32 random bytes.
pub fn new_key(prefix: &str) -> SecretString {
    format!("{prefix}{}", BASE64_STANDARD.encode(random::<[u8; 32]>())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_in_its_place() {
        let (vault, other) = (
            Vault::new(&new_key("")).unwrap(),
            Vault::new(&new_key("")).unwrap(),
        );
        let id = "a".parse().unwrap();
        let place = Place::AuthHeader(OrganizationSerial(1), &id);
        let sealed = vault.seal(&"Bearer token".into(), place);

        assert_eq!(
            vault.open(&sealed, place).unwrap().expose_secret(),
            "Bearer token"
        );
        assert!(other.open(&sealed, place).is_none());
        assert!(
            vault
                .open(&sealed, Place::AuthHeader(OrganizationSerial(2), &id))
                .is_none()
        );
        assert!(
            vault
                .open(&sealed, Place::SigningSecret(OrganizationSerial(1), &id))
                .is_none()
        );
    }
}
