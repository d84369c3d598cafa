//! Logged work.

use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::time::has_shape;

object! {
    /// Of `time.entry.created`.
    pub struct TimeEntryCreated {
        /// The new entry.
        #[serde(deserialize_with = "with_either_key")]
        required entry: TimeEntry,
    }
}

object! {
    /// Work that was logged on an issue.
    pub struct TimeEntry {
        /// How long it took.
        required minutes: f64,
        /// What kind of work it was.
        required activity: Activity,
        /// The day on which it was done.
        #[serde(deserialize_with = "plain_date")]
        required date: Date,
        /// Such as `ACME-7`. Skribly does not publish this field's name, so in an event it is read as `issueKey` or
        /// `issue_key`.
        #[serde(rename = "issueKey")]
        required issue_key: String,
    }
}

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Activity {
    Development,
    Review,
    Testing,
    Design,
    Meeting,
    Other,
}

/// jiff would also read `20261029`, or a date with a time.
fn plain_date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse()
        .ok()
        .filter(|_| has_shape(&text, "0000-00-00"))
        .ok_or_else(|| de::Error::custom("must be a date, as YYYY-MM-DD"))
}

/// An alias would refuse a sender who writes both names to be safe.
fn with_either_key<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeEntry, D::Error> {
    #[derive(Deserialize)]
    struct Written {
        minutes: f64,
        #[serde(deserialize_with = "super::word")]
        activity: Activity,
        #[serde(deserialize_with = "plain_date")]
        date: Date,
        #[serde(rename = "issueKey")]
        camel_case: Option<String>,
        issue_key: Option<String>,
        #[serde(flatten)]
        other: serde_json::Map<String, serde_json::Value>,
    }
    let Written { minutes, activity, date, camel_case, issue_key, other } = Written::deserialize(deserializer)?;
    let issue_key = camel_case.or(issue_key).ok_or_else(|| de::Error::missing_field("issueKey"))?;
    Ok(TimeEntry { minutes, activity, date, issue_key, other })
}
