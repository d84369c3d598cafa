//! Durations as people write them: `500ms`, `90s`, `1h 30m`, `30d`.

use std::{str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let signed = text.trim().parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = signed.and_then(Duration::try_from).ok().filter(|duration| duration.as_millis() > 0);
        duration.map(Self).ok_or_else(|| format!("`{text}` is not a positive duration such as 30s, 2m, 12h or 30d"))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
