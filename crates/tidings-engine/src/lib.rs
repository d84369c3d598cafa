//! The rules of Tidings: who gets an event, when an attempt may start, when it is retried, and
//! where it may go.
//!
//! Nothing here does IO or reads a clock; callers pass the time in. This crate is internal to the
//! `tidings` program, and its API may change in any release.

pub mod address;
pub mod batch;
mod delivery;
pub mod destination;
pub mod filter;
pub mod health;
mod ids;
pub mod key_order;
pub mod listed;
pub mod outage;
mod partitions;
pub mod pull;
mod retry;
pub mod routing;
pub mod scheduler;
pub mod search;
pub mod text;
mod time;

pub use delivery::{DeliveryStatus, EndpointType, ErrorCode, Include, ReplayStatus};
pub use ids::{
    DeliveryId, EndpointId, EndpointSerial, InvalidId, ItemId, OrganizationId, OrganizationSerial,
    PlanId, ResourceId,
};
pub use partitions::Partitions;
pub use retry::{NextStep, RetryPolicy};
pub use time::{Day, Time};

/// Declares an enum whose variants have one spelling in JSON, flags and the database.
///
/// Each variant is written as `Variant = "word"`. The enum gets `ALL` and `as_str`, and is parsed,
/// displayed and serialized as its words.
#[macro_export]
macro_rules! vocabulary {
    (
        $(#[$meta:meta])*
        $visibility:vis enum $name:ident {
            $($(#[$doc:meta])* $variant:ident = $word:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        $visibility enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match Self::ALL.iter().find(|variant| variant.as_str() == word) {
                    Some(variant) => Ok(*variant),
                    None => Err(format!("must be one of: {}", [$($word),+].join(", "))),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(word: String) -> Result<Self, String> {
                word.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}
