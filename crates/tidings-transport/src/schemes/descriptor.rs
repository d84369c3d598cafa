//! What a signature scheme must say about itself.

use http::HeaderMap;
use secrecy::SecretString;
use tidings_core::{VerifyError, standard::KeyError};
use tidings_engine::{EndpointId, Time};

use crate::message::Message;

/// Which of an endpoint's keys a scheme signs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// The signing secret, which the receiver knows too.
    Secret,
    /// The Ed25519 private key, whose public half the receiver knows.
    PrivateKey,
}

/// Makes an endpoint's signer from a key, or says why the key does not suit the scheme.
type NewSigner = fn(&SecretString, &EndpointId) -> Result<Box<dyn Signer>, String>;

/// Makes a verifier from a source's key, or says why the key does not suit the scheme.
type NewVerifier = fn(&SecretString) -> Result<Box<dyn Verifier>, KeyError>;

pub struct SchemeDescriptor {
    pub(super) name: &'static str,
    /// How the console offers the scheme.
    pub label: &'static str,
    pub hint: &'static str,
    pub key: KeyKind,
    pub(crate) new_signer: NewSigner,
    /// How requests with this scheme are received. If it is `None`, no source can have the scheme.
    pub(super) receiving: Option<Receiving>,
}

/// What a source needs to know of the scheme by which its sender signs.
pub struct Receiving {
    pub new_verifier: NewVerifier,
    /// Whether the signature covers the `webhook-id` header. If not, whoever has captured a request
    /// can change that header.
    pub signs_id: bool,
    /// Whether the signature covers the time of sending. If not, a captured request stays valid for
    /// ever.
    pub signs_time: bool,
    /// Whether this is the Tracker's own scheme, so that a request with one of the Tracker's event
    /// types is taken to come from it.
    pub is_used_by_tracker: bool,
}

/// Signs with one scheme and one key.
pub trait Signer: Send + Sync {
    /// Adds the signature's headers.
    ///
    /// During a rotation's grace period, there is a signer for each key that is in use, and they
    /// are called from the newest key to the oldest.
    fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap);
}

/// Verifies with one scheme and one key.
pub trait Verifier: Send + Sync {
    /// Checks a request's signature. A scheme that signs the time compares that with `now`.
    fn verify(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), VerifyError>;
}
