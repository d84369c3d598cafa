//! What `listen` signs with.

use anyhow::Result;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::SigningKey;
use tidings_pipeline::vault;
use tidings_transport::{
    Branding, Message, Signers, SigningKeys,
    schemes::{KeyKind, Scheme},
};

use crate::cli::{
    exit::usage,
    output::note,
    secrets::{self, PRIVATE_KEY, SIGNING_SECRET},
};

pub struct Signer {
    branding: Branding,
    signers: Signers,
}

impl Signer {
    /// Prints what the receiver needs in order to verify, unless that is a secret which the user
    /// already has.
    pub fn new(schemes: &[Scheme], brand: &str) -> Result<Self> {
        let needs = |kind| schemes.iter().any(|scheme| scheme.key == kind);
        let keys = SigningKeys {
            secret: if needs(KeyKind::Secret) {
                secret()?
            } else {
                SecretString::default()
            },
            private_key: needs(KeyKind::PrivateKey).then(private_key).transpose()?,
            expires_at: None,
        };

        let signers = Signers::new(schemes, &[keys]).map_err(|(kind, why)| match kind {
            KeyKind::Secret => usage(format!("{SIGNING_SECRET} {why}")),
            KeyKind::PrivateKey => usage(format!("{PRIVATE_KEY} {why}")),
        })?;
        Ok(Self {
            branding: Branding::new(brand)?,
            signers,
        })
    }

    /// Adds the headers that describe and sign the message, as the server would.
    pub fn sign(&self, message: &Message<'_>, headers: &mut HeaderMap) {
        self.branding.describe(message, headers);
        self.signers
            .sign(message, jiff::Timestamp::now().into(), headers);
    }
}

fn secret() -> Result<SecretString> {
    if let Some(given) = secrets::optional(SIGNING_SECRET)? {
        return Ok(given);
    }
    let secret = vault::new_key("whsec_");
    note(format!(
        "Signing secret for this run: {} (to keep one, set {SIGNING_SECRET})",
        secret.expose_secret()
    ));
    Ok(secret)
}

fn private_key() -> Result<SecretString> {
    let private_key = secrets::optional(PRIVATE_KEY)?.unwrap_or_else(|| vault::new_key("whsk_"));
    let pair = SigningKey::from_private_key(private_key.expose_secret())
        .map_err(|why| usage(format!("{PRIVATE_KEY} {why}")))?;
    note(format!(
        "Public key: {}",
        pair.public_key().unwrap_or_default()
    ));
    Ok(private_key)
}
