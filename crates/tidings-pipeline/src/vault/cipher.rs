//! Encrypting and decrypting one value with the master key.
//!
//! A stored value is one byte that names the cipher, a random nonce, and the ciphertext.

use base64::prelude::*;
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, KeyInit, Payload},
};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::{Binding, Encrypted};

/// The first byte of a stored value, which leaves room for another cipher or key.
const CIPHER_ID: u8 = 1;
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct Vault(XChaCha20Poly1305);

impl Vault {
    /// `None` unless the key is base64 of 32 bytes.
    pub fn new(master_key: &SecretString) -> Option<Self> {
        let key = BASE64_STANDARD.decode(master_key.expose_secret()).ok()?;
        XChaCha20Poly1305::new_from_slice(&key).ok().map(Self)
    }

    pub fn encrypt(&self, secret: &SecretString, binding: Binding) -> Encrypted {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let payload = Payload {
            msg: secret.expose_secret().as_bytes(),
            aad: binding.as_bytes(),
        };
        let ciphertext = self
            .0
            .encrypt(&nonce.into(), payload)
            .expect("secrets are far below the cipher's limit");
        Encrypted([&[CIPHER_ID][..], &nonce, &ciphertext].concat())
    }

    /// `None` if the value is damaged, or was encrypted with another key or another binding.
    pub fn decrypt(&self, encrypted: &Encrypted, binding: Binding) -> Option<SecretString> {
        let after_id = encrypted.0.strip_prefix(&[CIPHER_ID])?;
        let (nonce, ciphertext) = after_id.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload {
            msg: ciphertext,
            aad: binding.as_bytes(),
        };
        let plaintext = self.0.decrypt(nonce.into(), payload).ok()?;
        String::from_utf8(plaintext).ok().map(SecretString::from)
    }
}

#[cfg(test)]
mod tests {
    use tidings_engine::OrganizationSerial;
    use tidings_store::EncryptedColumn;

    use super::*;
    use crate::vault::new_key;

    #[test]
    fn a_value_is_decrypted_only_with_its_key_and_its_binding() {
        let vault = Vault::new(&new_key("")).unwrap();
        let other_vault = Vault::new(&new_key("")).unwrap();
        let binding = EncryptedColumn::AuthHeader.at(OrganizationSerial(1), "a");
        let other_organization = EncryptedColumn::AuthHeader.at(OrganizationSerial(2), "a");
        let other_column = EncryptedColumn::SigningSecret.at(OrganizationSerial(1), "a");

        let encrypted = vault.encrypt(&"Bearer token".into(), binding.clone());

        let decrypted = vault.decrypt(&encrypted, binding.clone()).unwrap();
        assert_eq!(decrypted.expose_secret(), "Bearer token");
        assert!(other_vault.decrypt(&encrypted, binding).is_none());
        assert!(vault.decrypt(&encrypted, other_organization).is_none());
        assert!(vault.decrypt(&encrypted, other_column).is_none());
    }
}
