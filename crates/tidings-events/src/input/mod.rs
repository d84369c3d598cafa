//! Reading what callers send into types, with errors that name the field.

pub mod endpoint_filter;
pub mod json;
mod patch;
pub mod suggestion;

pub use json::Object;
pub use patch::{Patch, ReadOnly};
use serde::Deserialize;
use tidings_core::{EventTime, InvalidTime};
use tidings_engine::{ResourceId, Time};

use crate::error::{Error, Result};

/// In characters, wherever a user is named. Else an item could land in an inbox that nobody can
/// open.
pub const MAX_USER_ID: usize = 255;

/// A resource's id, with the name under which the caller sent it.
#[derive(Clone, Debug)]
pub struct NamedResource {
    pub id: ResourceId,
    pub field: &'static str,
}

impl NamedResource {
    /// `mailboxId` means `resourceId`. Both may be given if they agree, as in an answer that is
    /// sent back.
    pub fn either(
        [(name, id), (other_name, other)]: [(&'static str, Option<ResourceId>); 2],
    ) -> Result<Option<Self>> {
        match (id, other) {
            (Some(id), Some(other)) if id != other => Err(Error::invalid(
                other_name,
                format!("must be the same as {name}"),
            )),
            (Some(id), _) => Ok(Some(Self { id, field: name })),
            (None, id) => Ok(id.map(|id| Self {
                id,
                field: other_name,
            })),
        }
    }

    pub fn unknown(&self) -> Error {
        Error::invalid(
            self.field,
            format!(
                "`{0}` does not exist; create it with PUT /api/resources/{0}",
                self.id
            ),
        )
    }
}

/// A time in a query string, where an offset's `+` arrives as a space unless the caller thought to
/// encode it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct QueryTime(pub Time);

impl TryFrom<String> for QueryTime {
    type Error = InvalidTime;

    fn try_from(text: String) -> Result<Self, InvalidTime> {
        let nanoseconds = text
            .replace(' ', "+")
            .parse::<EventTime>()?
            .timestamp()
            .as_nanosecond();
        // Rounded up, so that both `since` and `until` compare with whole milliseconds as they
        // would exactly.
        Ok(Self(Time(
            (nanoseconds + 999_999).div_euclid(1_000_000) as i64
        )))
    }
}
