//! Logged work.

use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::time::has_shape;

object! {
    /// Of `time.entry.created`.
    pub struct TimeEntryCreated {
        /// The new entry.
        required entry: TimeEntry,
    }
}

object! {
    /// Work that was logged on an issue.
    #[serde(try_from = "Written")]
    pub struct TimeEntry {
        /// How long it took.
        required minutes: f64,
        /// What kind of work it was.
        required activity: Activity,
        /// The day on which it was done.
        required date: Date,
        /// Such as `ACME-7`. Skribly does not publish this field's name, so it is read as
        /// `issueKey` or `issue_key`.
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

/// With both names for the key, since an alias would refuse a sender who writes both to be safe.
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

impl TryFrom<Written> for TimeEntry {
    type Error = &'static str;

    fn try_from(
        Written {
            minutes,
            activity,
            date,
            camel_case,
            issue_key,
            other,
        }: Written,
    ) -> Result<Self, Self::Error> {
        Ok(Self {
            minutes,
            activity,
            date,
            issue_key: camel_case
                .or(issue_key)
                .ok_or("must have issueKey or issue_key")?,
            other,
        })
    }
}
