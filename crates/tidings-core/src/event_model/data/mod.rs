//! The data of the catalogue's types.
//!
//! Each struct's `new` takes its required fields, and the others are set afterwards. Its `other`
//! holds the fields that this version does not know, so nothing is lost between reading and
//! writing.
//!
//! ```
//! use tidings_core::events::data::{Issue, IssueChanged};
//!
//! let mut issue = Issue::new("ACME-7", "The export is empty");
//! issue.labels = Some(vec!["bug".into()]);
//! let data = IssueChanged::new(issue);
//! ```

/// Declares a struct and its `new`. Each field is marked `required` or `optional`.
///
/// The `@new` rules go through the fields one at a time. They sort each into `new`'s parameters or
/// into the fields that start as `None`, and the last rule writes the function.
macro_rules! object {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $presence:ident $field:ident: $type:ty,)+
        }
    ) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)+
            /// Fields that this version does not know.
            #[serde(flatten)]
            pub other: serde_json::Map<String, serde_json::Value>,
        }
        object!(@new $name [] [] $($presence $field: $type,)+);
    };
    (
        @new $name:ident [$($given:tt)*] [$($unset:tt)*]
        required $field:ident: $type:ty, $($rest:tt)*
    ) => {
        object!(@new $name [$($given)* $field: $type,] [$($unset)*] $($rest)*);
    };
    (
        @new $name:ident [$($given:tt)*] [$($unset:tt)*]
        optional $field:ident: $type:ty, $($rest:tt)*
    ) => {
        object!(@new $name [$($given)*] [$($unset)* $field] $($rest)*);
    };
    (@new $name:ident [$($given:ident: $type:ty,)*] [$($unset:ident)*]) => {
        impl $name {
            /// Creates a value with only its required fields.
            #[allow(clippy::new_without_default)]
            pub fn new($($given: impl Into<$type>),*) -> Self {
                Self {
                    $($given: $given.into(),)*
                    $($unset: None,)*
                    other: serde_json::Map::new(),
                }
            }
        }
    };
}

mod agents;
mod id;
mod time_entries;
mod tracker;

pub use agents::*;
pub use id::Id;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, IntoDeserializer};
pub use time_entries::*;
pub use tracker::*;

/// Reads an enum from a string only. By itself, serde would also read `{"word": null}`.
fn enum_from_string<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    T::deserialize(text.into_deserializer())
}
