//! Ids as types, so that one kind cannot be passed as another.
//!
//! An *id* is what the API shows. A *serial* is the number by which the store knows the same thing.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be 1 to 128 letters, digits or any of _ . : @ -, and not . or .. alone")]
pub struct InvalidId;

fn is_valid_chosen_id(id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:@-".contains(&byte);
    // No URL can have one of these as a segment of its path.
    let is_dot_segment = id == "." || id == "..";
    (1..=128).contains(&id.len()) && !is_dot_segment && id.bytes().all(is_allowed)
}

/// Declares types for ids that a caller may choose.
macro_rules! chosen_id {
    ($($name:ident),+) => {$(
        /// An id that a caller may choose.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(id: String) -> Result<Self, InvalidId> {
                if is_valid_chosen_id(&id) {
                    Ok(Self(id))
                } else {
                    Err(InvalidId)
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(id: &str) -> Result<Self, InvalidId> {
                id.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )+};
}

chosen_id!(OrganizationId, PlanId, ResourceId, EndpointId);

impl OrganizationId {
    pub fn operator() -> Self {
        Self("operator".into())
    }
}

impl From<Uuid> for EndpointId {
    fn from(id: Uuid) -> Self {
        Self(id.to_string())
    }
}

/// The store's number for an organization. Unlike an id, it is not used again after a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OrganizationSerial(pub i64);

/// The store's number for an endpoint. Unlike an id, it is not used again after a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EndpointSerial(pub i64);

impl OrganizationSerial {
    /// The serial of the built-in organization `operator`. Customers' serials begin at 1.
    pub const OPERATOR: Self = Self(0);
}

const LAST_48_BITS: u128 = (1 << 48) - 1;

/// Declares types for ids that carry their event's sequence.
macro_rules! sequenced_id {
    ($($name:ident),+) => {$(
        /// A UUID (version 8) with 74 random bits, from which the event's sequence can be read
        /// back. What it names is stored by that sequence, so finding it by its id needs no index
        /// of its own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub struct $name(pub Uuid);

        impl $name {
            /// The last 48 bits are the sequence, masked with the first 48 so that no part of the
            /// id repeats.
            pub fn new(sequence: i64, random: u128) -> Self {
                let first_48_bits = random >> 80;
                let masked_sequence = (sequence as u128 ^ first_48_bits) & LAST_48_BITS;
                let bytes = ((random & !LAST_48_BITS) | masked_sequence).to_be_bytes();
                Self(uuid::Builder::from_custom_bytes(bytes).into_uuid())
            }

            pub fn sequence(self) -> i64 {
                let bits = self.0.as_u128();
                let first_48_bits = bits >> 80;
                ((bits ^ first_48_bits) & LAST_48_BITS) as i64
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

sequenced_id!(DeliveryId, ItemId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_id_is_a_uuid_that_gives_back_its_sequence() {
        let mut random = fastrand::Rng::with_seed(1);
        for sequence in [1, 2, 1_000_000, (1 << 48) - 1] {
            let id = DeliveryId::new(sequence, random.u128(..));
            assert_eq!(id.sequence(), sequence);
            assert_eq!(id.0.get_version_num(), 8);
            assert_ne!(id, DeliveryId::new(sequence, random.u128(..)));
        }
    }

    #[test]
    fn chosen_ids_are_short_and_plain() {
        assert!("user@acme.example:box_1-a".parse::<ResourceId>().is_ok());
        for id in ["", "a b", "a/b", "żółć", &"a".repeat(129)] {
            assert_eq!(id.parse::<ResourceId>(), Err(InvalidId), "{id}");
        }
    }
}
