//! The schemes that a source can have, which are those whose descriptor has a [`Receiving`] part.

use std::ops::Deref;

use tidings_engine::listed::Descriptor;

use super::descriptor::{Receiving, SchemeDescriptor};

/// A scheme that can be received.
#[derive(Clone, Copy)]
pub struct SourceScheme {
    name: &'static str,
    receiving: &'static Receiving,
}

impl SourceScheme {
    fn all() -> impl Iterator<Item = Self> {
        SchemeDescriptor::ALL.iter().filter_map(|scheme| {
            Some(Self {
                name: scheme.as_str(),
                receiving: scheme.0.receiving.as_ref()?,
            })
        })
    }

    /// Finds the scheme with this name. The error lists the valid names in alphabetical order.
    pub fn parse(name: &str) -> Result<Self, String> {
        if let Some(scheme) = Self::all().find(|scheme| scheme.name == name) {
            return Ok(scheme);
        }

        let mut names: Vec<_> = Self::all().map(Self::as_str).collect();
        names.sort_unstable();
        Err(format!("must be one of: {}", names.join(", ")))
    }

    /// Returns the names of the schemes that do not sign the time, and whose signatures therefore
    /// never expire.
    pub fn untimed_names() -> Vec<&'static str> {
        Self::all()
            .filter(|scheme| !scheme.signs_time)
            .map(Self::as_str)
            .collect()
    }

    pub fn as_str(self) -> &'static str {
        self.name
    }
}

impl Deref for SourceScheme {
    type Target = Receiving;

    fn deref(&self) -> &Receiving {
        self.receiving
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheme_that_cannot_be_received_is_rejected_with_those_that_can() {
        let error = SourceScheme::parse("ed25519").err();
        assert_eq!(error.as_deref(), Some("must be one of: skribly, standard"));
    }

    #[test]
    fn only_skribly_signatures_never_expire() {
        assert_eq!(SourceScheme::untimed_names(), ["skribly"]);
    }
}
