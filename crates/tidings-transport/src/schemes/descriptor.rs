//! What a signature scheme must say about itself.

use http::HeaderMap;
use secrecy::SecretString;
use tidings_engine::Time;

use crate::message::Message;

/// Which of an endpoint's keys a scheme signs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// The signing secret, which the receiver knows too.
    Secret,
    /// The Ed25519 private key, whose public half the receiver knows.
    PrivateKey,
}

/// Makes a signer from a key, or says why the key does not suit the scheme.
type NewSigner = fn(&SecretString) -> Result<Box<dyn Signer>, String>;

pub struct SchemeDescriptor {
    pub(super) name: &'static str,
    /// How the console offers the scheme.
    pub label: &'static str,
    pub hint: &'static str,
    pub key: KeyKind,
    pub(crate) new_signer: NewSigner,
}

/// Signs with one scheme and one key.
pub trait Signer: Send + Sync {
    /// Adds the signature's headers.
    ///
    /// During a rotation's grace period, there is a signer for each key that is in use, and they
    /// are called from the newest key to the oldest.
    fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap);
}
