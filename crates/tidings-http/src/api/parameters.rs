//! Reading the parameters in a request's path and query, and rejecting unknown ones.

mod narrowing;
mod type_list;

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    str::FromStr,
};

use axum::{
    extract::{FromRequestParts, MatchedPath},
    http::{Method, request::Parts},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidings_events::{
    error::{Error, Result},
    input::json,
};
use tidings_operations::stream::StreamPosition;
use url::form_urlencoded;
use utoipa::openapi::{
    OpenApi, RefOr,
    path::{Operation, ParameterIn},
};

pub use self::{narrowing::Narrowing, type_list::TypeList};
use super::openapi;
use crate::problem::{HttpError, HttpResult};

/// Extracts the ids in a path. A malformed id names nothing, so the response is 404.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> HttpResult<Self> {
        match axum::extract::Path::from_request_parts(request, state).await {
            Ok(path) => Ok(Self(path.0)),
            Err(_) => Err(Error::NotFound("id: one in the path is malformed").into()),
        }
    }
}

/// Parses the id in the path of a `PUT`. The caller chooses that id, so a malformed one is invalid
/// input, and the response is 422.
pub fn parse_chosen_id<T: FromStr<Err: Display>>(field: &str, id: &str) -> Result<T> {
    id.parse().map_err(|error| Error::invalid(field, error))
}

/// Parses a position in the stream, which the caller gave under the name `field`.
pub fn parse_position(field: &str, text: &str) -> Result<StreamPosition> {
    let sequence = text.trim().parse().ok();
    sequence
        .and_then(StreamPosition::new)
        .ok_or_else(|| Error::invalid(field, "must be an event's sequence, or 0"))
}

/// Extracts the query parameters that `T` has, and ignores the others, so that a handler can take
/// several such types. [`KnownParameters`] has already rejected any that the route does not know.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> HttpResult<Self> {
        let query = request.uri.query().unwrap_or_default();
        let parameters = read_query(query)?;
        Ok(Self(parameters))
    }
}

/// Deserializes a query string. An error names the parameter that is at fault.
pub fn read_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    let query = gather_repeated(query);
    let pairs = form_urlencoded::parse(query.as_bytes());
    let deserializer = serde_urlencoded::Deserializer::new(pairs);
    serde_path_to_error::deserialize(deserializer).map_err(json::field_error)
}

/// Returns the same query, in which each parameter that may be repeated stands once, as a JSON
/// array of its values. Serde rejects a field that is given twice, as it should for every other
/// parameter.
fn gather_repeated(query: &str) -> String {
    let mut gathered = form_urlencoded::Serializer::new(String::new());
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if TypeList::PARAMETERS.contains(&&*name) {
            lists.entry(name).or_default().push(value);
        } else {
            gathered.append_pair(&name, &value);
        }
    }

    for (name, values) in lists {
        gathered.append_pair(&name, &Value::from(values).to_string());
    }
    gathered.finish()
}

/// The query parameters that the OpenAPI document gives each route of the API.
pub struct KnownParameters(HashMap<(String, Method), Vec<String>>);

impl KnownParameters {
    /// Collects the parameters' names. The document is borrowed mutably only to walk it, and is not
    /// changed: a copy would add megabytes to the server's peak memory.
    pub fn of(document: &mut OpenApi) -> Self {
        let mut names_by_route = HashMap::new();
        for (path, method, operation) in openapi::operations(document) {
            if path.starts_with("/api/") {
                let route = (path.to_owned(), method);
                names_by_route.insert(route, query_parameter_names(operation));
            }
        }
        Self(names_by_route)
    }

    /// Fails at the first query parameter that the request's route does not take, so that a misspelt
    /// filter does not quietly list everything. A route outside `/api` takes any.
    pub fn check(&self, head: &Parts) -> Result<()> {
        let Some(query) = head.uri.query() else {
            return Ok(());
        };
        let Some(path) = head.extensions.get::<MatchedPath>() else {
            return Ok(());
        };
        let route = (path.as_str().to_owned(), head.method.clone());
        let Some(names) = self.0.get(&route) else {
            return Ok(());
        };

        let mut given = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
        let Some(unknown) = given.find(|given| !names.iter().any(|name| name == given)) else {
            return Ok(());
        };

        let takes = if names.is_empty() {
            "none".into()
        } else {
            names.join(", ")
        };
        let problem = format!("is not a known query parameter; this route takes {takes}");
        Err(Error::invalid(unknown, problem))
    }
}

fn query_parameter_names(operation: &Operation) -> Vec<String> {
    let mut names = Vec::new();
    for parameter in operation.parameters.iter().flatten() {
        if let RefOr::T(parameter) = parameter
            && parameter.parameter_in == ParameterIn::Query
        {
            names.push(parameter.name.clone());
        }
    }
    names
}
