//! The events about work that is logged on an issue.

use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::time::has_shape;

object! {
    /// The data of `time.entry.created`.
    pub struct TimeEntryCreated {
        /// The new entry.
        required entry: TimeEntry,
    }
}

object! {
    /// Work that was logged on an issue.
    #[serde(try_from = "Written")]
    pub struct TimeEntry {
        /// How long the work took.
        required minutes: f64,
        /// What kind of work it was.
        required activity: Activity,
        /// The day on which the work was done.
        required date: Date,
        /// The issue's key, such as `ACME-7`. Skribly does not publish this field's name, so it is
        /// read as `issueKey` or `issue_key`.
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

/// Reads a date only as `YYYY-MM-DD`. By itself, jiff would also read `20261029`, or a date with a
/// time.
fn plain_date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.parse() {
        Ok(date) if has_shape(&text, "0000-00-00") => Ok(date),
        _ => Err(de::Error::custom("must be a date, as YYYY-MM-DD")),
    }
}

/// A [`TimeEntry`] as its sender wrote it. It has a field for each name of the issue's key, since a
/// serde alias would reject a sender who writes both to be safe.
#[derive(Deserialize)]
struct Written {
    minutes: f64,
    #[serde(deserialize_with = "super::enum_from_string")]
    activity: Activity,
    #[serde(deserialize_with = "plain_date")]
    date: Date,
    #[serde(rename = "issueKey")]
    issue_key_in_camel_case: Option<String>,
    issue_key: Option<String>,
    #[serde(flatten)]
    other: serde_json::Map<String, serde_json::Value>,
}

impl TryFrom<Written> for TimeEntry {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let issue_key = written
            .issue_key_in_camel_case
            .or(written.issue_key)
            .ok_or("must have issueKey or issue_key")?;
        Ok(Self {
            minutes: written.minutes,
            activity: written.activity,
            date: written.date,
            issue_key,
            other: written.other,
        })
    }
}
