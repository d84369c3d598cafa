//! The ids in the data of Skribly's events.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Number;

/// An id, which Skribly's apps write as a number or as a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a number or a string")]
pub enum Id {
    /// An id that is written as a number, such as `7`.
    Number(Number),
    /// An id that is written as a string, such as `"high"`.
    Text(String),
}

/// Writes the digits or the text, without quotes.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Implements `From` for each listed type, into the variant that it is listed under.
macro_rules! impl_from {
    ($($variant:ident: $($type:ty),+;)+) => {$($(
        impl From<$type> for Id {
            fn from(id: $type) -> Self {
                Self::$variant(id.into())
            }
        }
    )+)+};
}

impl_from! {
    Number: i32, i64, u32, u64;
    Text: &str, &String, String;
}
