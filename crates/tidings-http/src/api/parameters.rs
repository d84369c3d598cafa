//! Parameters in the path and the query.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    str::FromStr,
    sync::Arc,
};

use axum::{
    extract::{FromRequestParts, MatchedPath, Request, State},
    http::{Method, request::Parts},
    middleware::Next,
    response::Response,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidings_events::{
    error::{Error, Result},
    input::json,
};
use tidings_operations::query::TypeList;
use url::form_urlencoded;
use utoipa::openapi::{OpenApi, RefOr, path::ParameterIn};

use super::openapi;
use crate::problem::{HttpError, HttpResult};

/// Ids that name something. One that is malformed names nothing, and so is 404.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> HttpResult<Self> {
        let path = axum::extract::Path::from_request_parts(request, state).await;
        Ok(path
            .map(|path| Self(path.0))
            .map_err(|_| Error::NotFound("id: one in the path is malformed"))?)
    }
}

/// The id in the path of a `PUT`, which the caller chooses. One that is malformed is 422.
pub fn chosen<T: FromStr<Err: Display>>(field: &str, id: &str) -> Result<T> {
    id.parse().map_err(|why| Error::invalid(field, why))
}

/// The parameters that `T` has. [`refuse_unknown`] has seen to the rest.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> HttpResult<Self> {
        Ok(read_query(request.uri.query().unwrap_or_default()).map(Self)?)
    }
}

pub fn read_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    let query = gather_repeated(query);
    let pairs = form_urlencoded::parse(query.as_bytes());
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(json::invalid)
}

/// The same query, in which each parameter that may be repeated stands once, as a JSON array of its values. Serde
/// refuses a field that is given twice, as it should for every other parameter.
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
#[derive(Clone)]
pub struct Known(Arc<HashMap<(String, Method), Vec<String>>>);

impl Known {
    /// It changes nothing. A copy of the document would add megabytes to the server's peak.
    pub fn of(document: &mut OpenApi) -> Self {
        let mut known = HashMap::new();
        for (path, method, operation) in
            openapi::operations(document).filter(|route| route.0.starts_with("/api/"))
        {
            let names =
                operation
                    .parameters
                    .iter()
                    .flatten()
                    .filter_map(|parameter| match parameter {
                        RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => {
                            Some(parameter.name.clone())
                        }
                        _ => None,
                    });
            known.insert((path.to_owned(), method), names.collect());
        }
        Self(Arc::new(known))
    }
}

/// A misspelt filter must not quietly list everything.
pub async fn refuse_unknown(
    State(known): State<Known>,
    path: MatchedPath,
    request: Request,
    next: Next,
) -> HttpResult<Response> {
    if let Some(query) = request.uri().query()
        && let Some(names) = known
            .0
            .get(&(path.as_str().into(), request.method().clone()))
        && let Some((name, _)) = form_urlencoded::parse(query.as_bytes())
            .find(|(name, _)| !names.contains(&name.to_string()))
    {
        let takes = if names.is_empty() {
            "none".into()
        } else {
            names.join(", ")
        };
        return Err(Error::invalid(
            name,
            format!("is not a known query parameter; this route takes {takes}"),
        )
        .into());
    }
    Ok(next.run(request).await)
}
