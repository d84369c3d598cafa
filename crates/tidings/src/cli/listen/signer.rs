//! Signs the requests of `listen`, with keys from the environment or ones that are made up for this
//! run.

use anyhow::Result;
use http::{HeaderMap, HeaderName};
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::SigningKey;
use tidings_pipeline::vault;
use tidings_transport::{
    Branding, Message, Signers, SigningKeys,
    schemes::{KeyKind, Scheme},
};

use crate::cli::{
    exit::usage_error,
    output::note,
    secrets::{self, PRIVATE_KEY, SIGNING_SECRET},
};

/// Stands for an endpoint's id in the `v2a` signature, which covers one.
const ENDPOINT_ID: &str = "listen";

pub struct Signer {
    branding: Branding,
    organization_header: HeaderName,
    signers: Signers,
}

impl Signer {
    /// Loads or generates the keys that `schemes` need. Prints what the receiver needs in order to
    /// verify, unless that is a secret which the user already has.
    pub fn new(schemes: &[Scheme], brand: &str) -> Result<Self> {
        let needs = |kind| schemes.iter().any(|scheme| scheme.key == kind);
        let secret = if needs(KeyKind::Secret) {
            load_or_generate_secret()?
        } else {
            SecretString::default()
        };
        let mut keys = SigningKeys {
            secret,
            private_key: None,
            expires_at: None,
        };

        // The secret is checked first, so that no public key is announced for a run that fails.
        let mut signers = new_signers(schemes, &keys)?;
        if needs(KeyKind::PrivateKey) {
            keys.private_key = Some(load_or_generate_private_key()?);
            signers = new_signers(schemes, &keys)?;
        }
        Ok(Self {
            branding: Branding::new(brand)?,
            organization_header: format!("x-{brand}-organization").parse()?,
            signers,
        })
    }

    /// Adds the headers that describe and sign the message, as the server would.
    pub fn sign(&self, message: &Message<'_>, headers: &mut HeaderMap) {
        self.branding.describe(message, None, headers);
        // A pull token does not tell its organization, and no header is better than an empty one.
        if message.organization_id.is_empty() {
            headers.remove(&self.organization_header);
        }
        let now = jiff::Timestamp::now().into();
        self.signers.sign(message, now, headers);
    }
}

fn load_or_generate_secret() -> Result<SecretString> {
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

fn load_or_generate_private_key() -> Result<SecretString> {
    let private_key = secrets::optional(PRIVATE_KEY)?.unwrap_or_else(|| vault::new_key("whsk_"));
    let pair = SigningKey::from_private_key(private_key.expose_secret())
        .map_err(|why| usage_error(format!("{PRIVATE_KEY} {why}")))?;

    let public_key = pair.public_key().unwrap_or_default();
    note(format!("Endpoint id: {ENDPOINT_ID}"));
    note(format!("Public key: {public_key}"));
    Ok(private_key)
}

fn new_signers(schemes: &[Scheme], keys: &SigningKeys) -> Result<Signers> {
    Signers::new(&ENDPOINT_ID.parse()?, schemes, std::slice::from_ref(keys)).map_err(
        |(kind, why)| match kind {
            KeyKind::Secret => usage_error(format!("{SIGNING_SECRET} {why}")),
            KeyKind::PrivateKey => usage_error(format!("{PRIVATE_KEY} {why}")),
        },
    )
}
