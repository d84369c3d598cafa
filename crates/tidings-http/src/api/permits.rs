//! Extractors that authenticate the caller and check what it may do.
//!
//! A *permit* is the proof of that check, which an operation requires. A handler names its permit
//! among its parameters, so it cannot run without one.
//!
//! The catalogue's permit has no extractor. Its handlers take a [`Caller`] and ask for the permit
//! themselves, so that a malformed path or query is reported before a missing permission.

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, HeaderValue, header, request::Parts},
};
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_operations::{
    access::{Access, Caller, Operator, PULL_TOKEN_PREFIX, Requirement, TokenHolder, Within},
    pull::Worker,
};
use tidings_store::CredentialKind;

use crate::{
    listener::CallerConnection,
    problem::{HttpError, HttpResult},
    state::HttpState,
};

const WRONG_KIND_OF_KEY: &str =
    "x-organization-key takes only organization keys; send this as `Authorization: Bearer`";
const NO_CREDENTIAL: &str = "Send a key or token as `Authorization: Bearer`, \
                             or an organization key as x-organization-key";

/// Returns the token of an `Authorization` header, if its scheme is `Bearer`.
fn bearer_token(authorization: &HeaderValue) -> Option<&[u8]> {
    const PREFIX: &[u8] = b"bearer ";
    let (scheme, token) = authorization.as_bytes().split_at_checked(PREFIX.len())?;
    scheme
        .eq_ignore_ascii_case(PREFIX)
        .then_some(token.trim_ascii())
}

async fn authenticate(headers: &HeaderMap, access: &Access) -> Result<Caller> {
    if let Some(key) = headers.get("x-organization-key") {
        let caller = Caller::authenticate(access, key.as_bytes()).await?;
        if caller.kind() != CredentialKind::OrganizationKey {
            return Err(Error::Unauthenticated(WRONG_KIND_OF_KEY));
        }
        return Ok(caller);
    }

    let authorization = headers.get(header::AUTHORIZATION);
    let Some(token) = authorization.and_then(bearer_token) else {
        return Err(Error::Unauthenticated(NO_CREDENTIAL));
    };
    Caller::authenticate(access, token).await
}

/// Makes what the request takes of the listener's memory count against an organization.
pub(super) fn count_against(request: &Parts, organization: OrganizationSerial) -> Result<()> {
    match request.extensions.get::<CallerConnection>() {
        Some(connection) => connection.set_organization(organization),
        None => Ok(()),
    }
}

impl FromRequestParts<HttpState> for Caller {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        let caller = authenticate(&request.headers, &state.0.access).await?;
        count_against(request, caller.own_organization())?;
        Ok(caller)
    }
}

impl<N: Requirement> FromRequestParts<HttpState> for Operator<N> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        let caller = Caller::from_request_parts(request, state).await?;
        Ok(caller.into_operator()?)
    }
}

impl<N: Requirement> FromRequestParts<HttpState> for Within<N> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        let caller = Caller::from_request_parts(request, state).await?;
        let organization_id = request
            .headers
            .get("x-organization-id")
            .map(|id| id.to_str().unwrap_or_default());
        let permit = caller.within(&state.0.access, organization_id).await?;

        count_against(request, permit.organization)?;
        Ok(permit)
    }
}

impl FromRequestParts<HttpState> for Worker {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &HttpState) -> HttpResult<Self> {
        let token = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(bearer_token);
        let Some(token) = token.filter(|token| token.starts_with(PULL_TOKEN_PREFIX.as_bytes()))
        else {
            return Within::from_request_parts(request, state)
                .await
                .map(Self::Caller);
        };

        match TokenHolder::authenticate(&state.0.access, token).await {
            Ok(holder) => {
                count_against(request, holder.organization())?;
                Ok(Self::Token(holder))
            }
            // The operator may have given organizations' keys the same prefix.
            Err(error) => {
                let permit = Within::from_request_parts(request, state).await;
                permit.map(Self::Caller).map_err(|_| error.into())
            }
        }
    }
}
