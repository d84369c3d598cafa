//! What `listen` signs with.

use anyhow::Result;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::SigningKey;
use tidings_engine::{DeliveryId, Signature};

use crate::{
    body::Body,
    cli::{
        exit::usage,
        output::note,
        secrets::{self, PRIVATE_KEY, SIGNING_SECRET},
    },
    egress::{Branding, Keys},
    vault,
};

pub struct Signer {
    branding: Branding,
    standard: Vec<SigningKey>,
    skribly: Option<SecretString>,
}

impl Signer {
    /// Tells what the receiver needs in order to verify, unless that is a secret which the user
    /// already has.
    pub fn new(signatures: &[Signature], brand: &str) -> Result<Self> {
        let (mut standard, signs) = (Vec::new(), |signature| signatures.contains(&signature));
        let secret = (signs(Signature::Standard) || signs(Signature::Skribly))
            .then(secret)
            .transpose()?;
        if let Some(secret) = secret.as_ref().filter(|_| signs(Signature::Standard)) {
            let key = SigningKey::from_secret(secret.expose_secret());
            standard.push(key.map_err(|why| usage(format!("{SIGNING_SECRET} {why}")))?);
        }
        if signs(Signature::Ed25519) {
            let key = secrets::optional(PRIVATE_KEY)?.unwrap_or_else(|| vault::new_key("whsk_"));
            let key = SigningKey::from_private_key(key.expose_secret());
            let key = key.map_err(|why| usage(format!("{PRIVATE_KEY} {why}")))?;
            note(format!(
                "Public key: {}",
                key.public_key().unwrap_or_default()
            ));
            standard.push(key);
        }
        Ok(Self {
            branding: Branding::new(brand)?,
            standard,
            skribly: secret.filter(|_| signs(Signature::Skribly)),
        })
    }

    pub fn sign(&self, headers: &mut HeaderMap, id: DeliveryId, body: &Body<'_>) {
        let keys = Keys {
            standard: &self.standard,
            skribly: self.skribly.as_ref(),
        };
        self.branding.sign(
            headers,
            body,
            (id, id.sequence()),
            keys,
            jiff::Timestamp::now().into(),
        );
    }
}

fn secret() -> Result<SecretString> {
    Ok(secrets::optional(SIGNING_SECRET)?.unwrap_or_else(|| {
        let secret = vault::new_key("whsec_");
        note(format!(
            "Signing secret for this run: {} (to keep one, set {SIGNING_SECRET})",
            secret.expose_secret()
        ));
        secret
    }))
}
