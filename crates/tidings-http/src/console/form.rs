//! What a visitor entered in a form or a query, and what an operation found wrong with it.
//!
//! A form that is rejected is shown again with its values, and with each error beside its field.

use axum::{
    extract::{FromRequest, Request},
    http::StatusCode,
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::de::DeserializeOwned;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::quota::QuotaPermit;
use url::form_urlencoded;

use super::context::PageContext;
use crate::{
    api::{body, parameters::read_query},
    problem::{HttpError, HttpResult, Problem},
    uploads::read_small,
};

/// The largest form that a visitor who is not signed in may send.
const MAX_ANONYMOUS_BYTES: usize = 8 << 10;

/// A visitor who is signed in may send as much as the API takes, with every byte encoded as `%XX`.
const MAX_SIGNED_IN_BYTES: usize = 3 * body::MAX_BYTES;

/// The fields that hold a time in the visitor's time zone.
const LOCAL_TIME_FIELDS: &[&str] = &["since", "until", "expiresAt"];

#[derive(Clone, Default)]
pub struct Form {
    /// The fields' names and values, in order. A name may be repeated.
    fields: Vec<(String, String)>,
    /// Why the form was rejected, if it was.
    problem: Option<Problem>,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> HttpResult<Self> {
        // The permit is held while the body is read.
        let permit = acquire_request_permit(&request)?;
        let max_bytes = if permit.is_some() {
            MAX_SIGNED_IN_BYTES
        } else {
            MAX_ANONYMOUS_BYTES
        };

        let bytes = read_small(request.into_body(), max_bytes).await?;
        Ok(Self::parse(&bytes))
    }
}

/// Counts the request among those that its caller's organization has in progress. Returns `None` if
/// the visitor is not signed in.
fn acquire_request_permit(request: &Request) -> Result<Option<QuotaPermit>> {
    let Some(context) = request.extensions().get::<PageContext>() else {
        return Ok(None);
    };
    let Some(caller) = &context.caller else {
        return Ok(None);
    };

    let organization = caller
        .credential()
        .and_then(|credential| credential.organization)
        .unwrap_or(OrganizationSerial::OPERATOR);
    let permit = caller.admit_request(&context.access, organization)?;
    Ok(Some(permit))
}

/// The form's values.
impl Form {
    /// Parses a query, or a body of the type `application/x-www-form-urlencoded`.
    pub fn parse(encoded: &[u8]) -> Self {
        // Browsers send every line break as CRLF.
        let fields = form_urlencoded::parse(encoded)
            .map(|(name, value)| (name.into(), value.replace("\r\n", "\n")))
            .collect();
        Self {
            fields,
            problem: None,
        }
    }

    /// Replaces a field's values with one value.
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_all(name, [value])
    }

    /// Replaces a field's values.
    pub fn with_all(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.fields.retain(|(field, _)| field != name);
        for value in values {
            self.fields.push((name.into(), value.to_string()));
        }
        self
    }

    /// Returns a field's first value as it was entered, or an empty string if it has none.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// Lists a field's values, except the empty ones.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.fields
            .iter()
            .filter(move |(field, value)| field == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    /// Whether `value` is among the field's values.
    pub fn has(&self, name: &str, value: impl ToString) -> bool {
        let value = value.to_string();
        self.all(name).any(|entered| entered == value)
    }

    /// Whether any of these fields is filled in.
    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| !self.get(name).is_empty())
    }

    /// Returns a field's value as the API takes it. It is trimmed, and a local time is converted
    /// from the zone that the form was shown in.
    pub fn value(&self, name: &str) -> String {
        let text = self.get(name).trim();
        if LOCAL_TIME_FIELDS.contains(&name)
            && let Some(timestamp) = self.parse_local_time(text)
        {
            return timestamp.to_string();
        }
        text.into()
    }

    /// Reads a time in the zone that the field `zone` names. Returns `None` if `text` is no time,
    /// or has an offset of its own.
    fn parse_local_time(&self, text: &str) -> Option<Timestamp> {
        if text.parse::<Timestamp>().is_ok() {
            return None;
        }
        let local_time: DateTime = text.parse().ok()?;
        let zone = TimeZone::get(self.get("zone")).unwrap_or(TimeZone::UTC);
        zone.to_timestamp(local_time).ok()
    }

    /// Encodes the form as a query, without the fields that are empty.
    pub fn encoded(&self) -> String {
        let filled = self.fields.iter().filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(filled)
            .finish()
    }

    /// Reads `names` as the query parameters of an operation.
    pub fn read<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        read_query(
            &names
                .iter()
                .fold(Self::default(), |query, name| {
                    query.with(name, self.value(name))
                })
                .encoded(),
        )
    }
}

/// The form's errors.
impl Form {
    /// Returns the form with `error` attached, to be shown again. If the page is gone or the
    /// visitor is signed out, there is no form to go back to, so the error itself is returned.
    pub fn with_error(mut self, error: Error) -> Result<Self> {
        if matches!(error, Error::NotFound(_) | Error::Unauthenticated(_)) {
            return Err(error);
        }
        self.problem = Some(error.into());
        Ok(self)
    }

    /// Takes the result of a search by this form's filters. Returns the form to show, and what was
    /// found. If a filter is invalid, the form has the error and nothing was found.
    pub fn with_search_result<T>(&self, result: Result<T>) -> Result<(Self, Option<T>)> {
        match result {
            Ok(found) => Ok((self.clone(), Some(found))),
            Err(error @ Error::Invalid(_)) => {
                let form = self.clone().with_error(error)?;
                Ok((form, None))
            }
            Err(other) => Err(other),
        }
    }

    /// The status of a page that shows this form: that of its error, or else 200.
    pub fn status(&self) -> StatusCode {
        self.problem
            .as_ref()
            .map_or(StatusCode::OK, Problem::status)
    }

    /// Returns a field's errors as sentences, each of which begins with the field's `label`.
    pub fn faults(&self, name: &str, label: &str) -> Vec<String> {
        let mut sentences = Vec::new();
        for (path, message) in self.field_errors() {
            if is_within_field(path, name) {
                let inner_path = &path[name.len()..];
                let sentence = format!("{label}{inner_path} {message}");
                sentences.push(sentence.replace('`', "\""));
            }
        }
        sentences
    }

    /// Whether the field has an error.
    pub fn is_faulty(&self, name: &str) -> bool {
        self.field_errors()
            .any(|(path, _)| is_within_field(path, name))
    }

    /// Whether any of these fields has an error.
    pub fn has_faults_in(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is_faulty(name))
    }

    /// Returns the message for the top of a rejected form. It gives the whole error, unless every
    /// part of that is shown beside a field.
    pub fn refusal(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        let has_field_for = |path: &str| {
            self.fields
                .iter()
                .any(|(name, _)| is_within_field(path, name))
        };
        let is_all_beside_fields =
            problem.errors.is_some() && self.field_errors().all(|(path, _)| has_field_for(path));

        if is_all_beside_fields {
            Some("Correct what is marked below".into())
        } else {
            Some(problem.detail.clone())
        }
    }

    /// Lists the errors that belong to values, each as the value's path and a message.
    fn field_errors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.problem
            .iter()
            .flat_map(|problem| &problem.errors)
            .flat_map(|field_errors| field_errors.iter())
    }
}

/// Whether an error's `path` names the field, or something inside it.
fn is_within_field(path: &str, field: &str) -> bool {
    path.strip_prefix(field)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/', '[']))
}
