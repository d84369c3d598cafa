//! Permits as extractors, so that a handler cannot run without one.

use axum::{
    extract::FromRequestParts,
    http::{HeaderValue, header, request::Parts},
};
use tidings_store::CredentialKind;

use crate::{
    app::App,
    error::{Error, Result},
    listener::Line,
    operations::access::{Caller, Need, Operator, Within},
};

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then_some(token.trim_ascii())
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        if let Some(key) = request.headers.get("x-organization-key") {
            let caller = Self::authenticate(app, key.as_bytes()).await?;
            let misplaced = "x-organization-key takes only organization keys; send this as `Authorization: Bearer`";
            return (caller.kind() == CredentialKind::OrganizationKey)
                .then_some(caller)
                .ok_or(Error::Unauthenticated(misplaced));
        }
        let missing = "Send a key or token as `Authorization: Bearer`, or an organization key as x-organization-key";
        let token = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(bearer)
            .ok_or(Error::Unauthenticated(missing))?;
        Self::authenticate(app, token).await
    }
}

impl<N: Need> FromRequestParts<App> for Operator<N> {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        Caller::from_request_parts(request, app)
            .await?
            .into_operator()
    }
}

impl<N: Need> FromRequestParts<App> for Within<N> {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        let caller = Caller::from_request_parts(request, app).await?;
        let named = request
            .headers
            .get("x-organization-id")
            .map(|id| id.to_str().unwrap_or_default());
        let permit = caller.within(app, named).await?;
        request
            .extensions
            .get::<Line>()
            .inspect(|line| line.serves(permit.organization));
        Ok(permit)
    }
}
