use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Number;

/// An id, which Skribly's apps write as a number or as a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a number or a string")]
pub enum Id {
    /// Such as `7`.
    Number(Number),
    /// Such as `"high"`.
    Text(String),
}

/// Its digits or its text.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

macro_rules! from {
    ($($variant:ident: $($type:ty),+;)+) => {$($(
        impl From<$type> for Id {
            fn from(id: $type) -> Self {
                Self::$variant(id.into())
            }
        }
    )+)+};
}

from! {
    Number: i32, i64, u32, u64;
    Text: &str, &String, String;
}
