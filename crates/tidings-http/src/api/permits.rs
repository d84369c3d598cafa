//! Permits as extractors, so that a handler cannot run without one.

use axum::{
    extract::FromRequestParts,
    http::{HeaderValue, header, request::Parts},
};
use tidings_events::error::Error;
use tidings_operations::access::{Caller, Need, Operator, Within};
use tidings_store::CredentialKind;

use crate::{
    listener::Line,
    problem::{HttpError, HttpResult},
    state::HttpState,
};

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then_some(token.trim_ascii())
}

impl FromRequestParts<HttpState> for Caller {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        if let Some(key) = request.headers.get("x-organization-key") {
            let caller = Self::authenticate(&state.0.access, key.as_bytes()).await?;
            let misplaced = "x-organization-key takes only organization keys; send this as `Authorization: Bearer`";
            return (caller.kind() == CredentialKind::OrganizationKey)
                .then_some(caller)
                .ok_or(Error::Unauthenticated(misplaced).into());
        }
        let missing = "Send a key or token as `Authorization: Bearer`, or an organization key as x-organization-key";
        let token = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(bearer)
            .ok_or(Error::Unauthenticated(missing))?;
        Ok(Self::authenticate(&state.0.access, token).await?)
    }
}

impl<N: Need> FromRequestParts<HttpState> for Operator<N> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        Ok(Caller::from_request_parts(request, state)
            .await?
            .into_operator()?)
    }
}

impl<N: Need> FromRequestParts<HttpState> for Within<N> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        let caller = Caller::from_request_parts(request, state).await?;
        let named = request
            .headers
            .get("x-organization-id")
            .map(|id| id.to_str().unwrap_or_default());
        let permit = caller.within(&state.0.access, named).await?;
        request
            .extensions
            .get::<Line>()
            .inspect(|line| line.serves(permit.organization));
        Ok(permit)
    }
}
