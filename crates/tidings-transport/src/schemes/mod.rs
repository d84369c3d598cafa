//! The signature schemes. Each is a file with one [`SchemeDescriptor`], and the API, the console
//! and the command line offer whatever is listed here. A source can have those that also say how
//! they are received.

mod descriptor;
mod skribly;
mod source_scheme;
mod standard_webhooks;

use tidings_engine::listed::{Descriptor, Listed};

pub use descriptor::{KeyKind, Receiving, SchemeDescriptor, Signer, Verifier};
pub use source_scheme::SourceScheme;

pub type Scheme = Listed<SchemeDescriptor>;

impl Descriptor for SchemeDescriptor {
    const ALL: &[Scheme] = &[
        Listed(&standard_webhooks::HMAC),
        Listed(&standard_webhooks::ED25519),
        Listed(&skribly::SCHEME),
    ];

    fn name(&self) -> &'static str {
        self.name
    }
}

/// Whether an endpoint may have these schemes: at least one, and none twice.
pub fn are_valid_choice(schemes: &[Scheme]) -> bool {
    let has_repeat = (0..schemes.len()).any(|index| schemes[..index].contains(&schemes[index]));
    !schemes.is_empty() && !has_repeat
}

/// Whether any of the named schemes signs with an Ed25519 key pair.
pub fn any_needs_key_pair(names: &[String]) -> bool {
    names
        .iter()
        .filter_map(|name| Scheme::find(name))
        .any(|scheme| scheme.key == KeyKind::PrivateKey)
}
