//! Collecting what is wrong with a request, field by field, so that one response can list it all.
//!
//! A *problem* is a phrase that continues from its field's name, such as "must not be empty".
//! Problems are limited in number and length, so a response stays small however much is wrong.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use serde::Serialize;

use crate::error::{Error, Result};

/// Limits the length of a field's name and of a problem, since either may quote the request.
const MAX_CHARACTERS: usize = 600;
const MAX_SOURCE_CHARACTERS: usize = 2048;

/// The problems that have been found in a request, by field.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FieldErrors(BTreeMap<String, Vec<String>>);

impl FieldErrors {
    /// Problems beyond this many are dropped.
    pub(crate) const MAX_PROBLEMS: usize = 20;
    /// The field under which a problem with the body as a whole is listed.
    pub(crate) const WHOLE_BODY: &str = "body";

    pub fn add(&mut self, field: impl Into<String>, problem: impl ToString) {
        let count: usize = self.0.values().map(Vec::len).sum();
        if count >= Self::MAX_PROBLEMS {
            return;
        }

        let field = shorten(field.into());
        let problem = shorten(problem.to_string());
        self.0.entry(field).or_default().push(problem);
    }

    /// Adds the problem unless `condition` holds.
    pub fn require(&mut self, condition: bool, field: &str, problem: &str) {
        if !condition {
            self.add(field, problem);
        }
    }

    /// Checks a text's length in characters, if the text is given. U+0000 is rejected because
    /// PostgreSQL cannot store it as text.
    pub fn check_text(
        &mut self,
        field: &str,
        text: Option<impl AsRef<str>>,
        allowed_length: RangeInclusive<usize>,
    ) {
        let Some(text) = text else { return };
        let text = text.as_ref();
        let length = text.chars().count();
        let min = *allowed_length.start();
        let max = *allowed_length.end();

        if allowed_length.contains(&length) {
            self.require(!text.contains('\0'), field, "must not hold U+0000");
        } else if length == 0 {
            self.add(field, "must not be empty");
        } else if min <= 1 {
            self.add(field, format!("must be at most {max} characters"));
        } else {
            self.add(field, format!("must be {min} to {max} characters"));
        }
    }

    /// Checks an event's `source`, if it is given. It must be fit to go out in a CloudEvent.
    pub fn check_source(&mut self, field: &str, source: Option<&String>) {
        self.check_text(field, source, 1..=MAX_SOURCE_CHARACTERS);

        let is_uri = source.is_none_or(|source| fluent_uri::UriRef::parse(source.as_str()).is_ok());
        self.require(
            is_uri,
            field,
            "must be a URI reference, such as billing or https://app.example/billing",
        );
    }

    /// Checks that a number is in `range`, if the number is given.
    pub fn check_number(&mut self, field: &str, number: Option<u32>, range: RangeInclusive<u32>) {
        if number.is_some_and(|number| !range.contains(&number)) {
            let problem = format!("must be from {} to {}", range.start(), range.end());
            self.add(field, problem);
        }
    }

    /// Moves every problem below the field `parent`, so that `title` becomes `notify.title`.
    pub(crate) fn nested_in(self, parent: &str) -> Self {
        let mut nested = BTreeMap::new();
        for (field, problems) in self.0 {
            let path = if field == Self::WHOLE_BODY {
                parent.into()
            } else {
                format!("{parent}.{field}")
            };
            nested.insert(path, problems);
        }
        Self(nested)
    }

    /// Yields each problem as a field and what is wrong with it.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(field, problems)| {
            problems
                .iter()
                .map(move |problem| (field.as_str(), problem.as_str()))
        })
    }

    /// Fails with [`Error::Invalid`] if any problem was found.
    pub fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Error::Invalid(self))
        }
    }
}

impl fmt::Display for FieldErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentences: Vec<_> = self
            .iter()
            .map(|(field, problem)| format!("{field} {problem}"))
            .collect();
        f.write_str(&sentences.join("; "))
    }
}

/// Joins the results of two checks. If both have found invalid fields, the error has them all.
pub fn both<A, B>(first: Result<A>, second: Result<B>) -> Result<(A, B)> {
    match (first, second) {
        (Err(Error::Invalid(mut errors)), Err(Error::Invalid(more))) => {
            for (field, problem) in more.iter() {
                errors.add(field, problem);
            }
            Err(Error::Invalid(errors))
        }
        (first, second) => Ok((first?, second?)),
    }
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
