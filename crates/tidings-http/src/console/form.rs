//! What was typed, in a form or a query, and what an operation found wrong with it.

use axum::{
    extract::{FromRequest, Request},
    http::StatusCode,
};
use jiff::{civil::DateTime, tz::TimeZone};
use serde::de::DeserializeOwned;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use url::form_urlencoded;

use super::frame::Frame;
use crate::{
    api::{body, parameters::read_query},
    problem::{HttpError, HttpResult, Problem},
    uploads::read_small,
};

/// Of one who is not signed in. Others may send what the API takes, with every byte as `%XX`.
const ANONYMOUS_BYTES: usize = 8 << 10;
/// Fields that hold a time on the visitor's clock.
const TIMES: &[&str] = &["since", "until", "expiresAt"];

#[derive(Clone, Default)]
pub struct Form {
    typed: Vec<(String, String)>,
    problem: Option<Problem>,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> HttpResult<Self> {
        let take_place = |frame: &Frame| {
            let caller = frame.caller.as_ref()?;
            let own = caller
                .credential()
                .and_then(|credential| credential.organization);
            Some(caller.take_place(
                &frame.services.access,
                own.unwrap_or(OrganizationSerial::OPERATOR),
            ))
        };
        let place = request
            .extensions()
            .get()
            .and_then(take_place)
            .transpose()?;
        let limit = if place.is_some() {
            3 * body::MAX_BYTES
        } else {
            ANONYMOUS_BYTES
        };
        Ok(Self::parse(&read_small(request.into_body(), limit).await?))
    }
}

/// Whether a finding is of the field, or of something inside it.
fn concerns(finding: &str, field: &str) -> bool {
    finding
        .strip_prefix(field)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/', '[']))
}

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        // Browsers send every line break as CRLF.
        let typed = form_urlencoded::parse(encoded)
            .map(|(name, value)| (name.into(), value.replace("\r\n", "\n")));
        Self {
            typed: typed.collect(),
            problem: None,
        }
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_all(name, [value])
    }

    pub fn with_all(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.typed.retain(|field| field.0 != name);
        self.typed.extend(
            values
                .into_iter()
                .map(|value| (name.into(), value.to_string())),
        );
        self
    }

    /// Empty if it is not there.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// Without those that are empty.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.typed
            .iter()
            .filter(move |field| field.0 == name && !field.1.is_empty())
            .map(|field| &*field.1)
    }

    pub fn has(&self, name: &str, value: impl ToString) -> bool {
        let value = value.to_string();
        self.all(name).any(|given| given == value)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| !self.get(name).is_empty())
    }

    /// As the API takes it: trimmed, and a time with the offset of the zone that the form was shown
    /// in.
    pub fn value(&self, name: &str) -> String {
        let (typed, zone) = (
            self.get(name).trim(),
            TimeZone::get(self.get("zone")).unwrap_or(TimeZone::UTC),
        );
        // One that brings its own offset is left alone.
        let is_local = TIMES.contains(&name) && typed.parse::<jiff::Timestamp>().is_err();
        let instant = typed
            .parse::<DateTime>()
            .ok()
            .filter(|_| is_local)
            .and_then(|time| zone.to_timestamp(time).ok());
        instant.map_or(typed.into(), |instant| instant.to_string())
    }

    /// As a query, without the fields that are empty.
    pub fn encoded(&self) -> String {
        let filled = self.typed.iter().filter(|field| !field.1.is_empty());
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

    /// To be shown again with the reason, unless there is nothing to go back to.
    pub fn refused(self, error: Error) -> Result<Self> {
        match error {
            Error::NotFound(_) | Error::Unauthenticated(_) => Err(error),
            _ => Ok(Self {
                problem: Some(error.into()),
                ..self
            }),
        }
    }

    /// For a form of filters: what they found, or else the form with its faults marked.
    pub fn outcome<T>(&self, result: Result<T>) -> Result<(Self, Option<T>)> {
        match result {
            Ok(found) => Ok((self.clone(), Some(found))),
            Err(error @ Error::Invalid(_)) => Ok((self.clone().refused(error)?, None)),
            Err(other) => Err(other),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.problem
            .as_ref()
            .map_or(StatusCode::OK, Problem::status)
    }

    fn findings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.problem
            .iter()
            .flat_map(|problem| &problem.errors)
            .flat_map(|findings| findings.each())
    }

    /// Sentences, each beginning with the field's label.
    pub fn faults(&self, name: &str, label: &str) -> Vec<String> {
        let own = self.findings().filter(|(field, _)| concerns(field, name));
        own.map(|(field, what)| {
            format!("{label}{} {what}", &field[name.len()..]).replace('`', "\"")
        })
        .collect()
    }

    pub fn is_faulty(&self, name: &str) -> bool {
        self.findings().any(|(field, _)| concerns(field, name))
    }

    pub fn has_faults_in(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is_faulty(name))
    }

    /// For the top of a refused form. It also has what belongs to no field.
    pub fn refusal(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        let is_marked =
            |(field, _): (&str, &str)| self.typed.iter().any(|(name, _)| concerns(field, name));
        let all_marked = problem.errors.is_some() && self.findings().all(is_marked);
        Some(if all_marked {
            "Correct what is marked below".into()
        } else {
            problem.detail.clone()
        })
    }
}
