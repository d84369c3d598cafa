//! What is wrong with a request, by field.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use serde::Serialize;

use crate::error::{Error, Result};

/// Of a field or a finding, which may quote the request.
const MAX_CHARACTERS: usize = 600;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings(BTreeMap<String, Vec<String>>);

fn shorten(text: String) -> String {
    text.char_indices()
        .nth(MAX_CHARACTERS)
        .map(|(end, _)| format!("{}…", &text[..end]))
        .unwrap_or(text)
}

impl Findings {
    /// An answer stays small however much is wrong.
    pub const MAX: usize = 20;
    /// The field of something that is wrong with the whole.
    pub const WHOLE: &str = "body";

    /// `what` goes on from the field's name: "must not be empty".
    pub fn add(&mut self, field: impl Into<String>, what: impl ToString) {
        if self.0.values().map(Vec::len).sum::<usize>() < Self::MAX {
            self.0
                .entry(shorten(field.into()))
                .or_default()
                .push(shorten(what.to_string()));
        }
    }

    pub fn require(&mut self, holds: bool, field: &str, what: &str) {
        if !holds {
            self.add(field, what);
        }
    }

    /// Checks a text's length in characters. U+0000 is refused because PostgreSQL cannot store it
    /// as text.
    pub fn text(
        &mut self,
        field: &str,
        text: Option<impl AsRef<str>>,
        length: RangeInclusive<usize>,
    ) {
        let Some(text) = text else { return };
        match text.as_ref().chars().count() {
            count if length.contains(&count) => {
                self.require(!text.as_ref().contains('\0'), field, "must not hold U+0000")
            }
            0 => self.add(field, "must not be empty"),
            _ if *length.start() <= 1 => self.add(
                field,
                format!("must be at most {} characters", length.end()),
            ),
            _ => self.add(
                field,
                format!("must be {} to {} characters", length.start(), length.end()),
            ),
        }
    }

    /// An event's source, which must be fit to go out in a CloudEvent.
    pub fn source(&mut self, field: &str, source: Option<&String>) {
        self.text(field, source, 1..=2048);
        let is_uri = source.is_none_or(|source| fluent_uri::UriRef::parse(&**source).is_ok());
        self.require(
            is_uri,
            field,
            "must be a URI reference, such as billing or https://app.example/billing",
        );
    }

    pub fn number(&mut self, field: &str, number: Option<u32>, range: RangeInclusive<u32>) {
        if number.is_some_and(|number| !range.contains(&number)) {
            self.add(
                field,
                format!("must be from {} to {}", range.start(), range.end()),
            );
        }
    }

    /// The same findings, as those of a part of something larger.
    pub fn within(self, part: &str) -> Self {
        let nest = |field: String| {
            if field == Self::WHOLE {
                part.into()
            } else {
                format!("{part}.{field}")
            }
        };
        Self(
            self.0
                .into_iter()
                .map(|(field, what)| (nest(field), what))
                .collect(),
        )
    }

    /// Each field, with one thing that is wrong with it.
    pub fn each(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .flat_map(|(field, whats)| whats.iter().map(move |what| (&**field, &**what)))
    }

    pub fn finish(self) -> Result<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Error::Invalid(self))
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.each().map(|(field, what)| format!("{field} {what}"));
        f.write_str(&each.collect::<Vec<_>>().join("; "))
    }
}
