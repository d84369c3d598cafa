//! What is known of a request before its handler runs: who asks, where they are, and how they want
//! things shown.

use std::{ops::Deref, sync::Arc};

use axum::{
    extract::{FromRequestParts, Request, State},
    http::request::Parts,
    middleware::Next,
    response::{IntoResponse, Response},
};
use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;
use tidings_engine::{Time, vocabulary};
use tidings_events::error::{Error, Result};
use tidings_operations::{
    access::{Caller, Need, Operator, Within},
    organizations::Standing,
};
use tidings_pipeline::settings::Settings;
use tidings_store::{CredentialKind, PageRequest, Scope};

use super::{
    form::Form,
    guard, hold,
    site::{Kept, Site},
};
use crate::{
    listener::Line,
    problem::{HttpError, HttpResult, Problem},
    state::Services,
};

const PAGE_ROWS: usize = 50;

vocabulary! {
    pub enum Theme {
        System = "system",
        Light = "light",
        Dark = "dark",
    }
}

pub struct Facts {
    pub site: Arc<Site>,
    pub services: Arc<Services>,
    pub now: Time,
    /// Below the console's root.
    pub path: String,
    pub query: Form,
    /// The request changes nothing, so this page can be asked for again.
    pub is_read: bool,
    pub theme: Theme,
    pub zone: TimeZone,
    /// The browser's secret, valid or not.
    pub pass: Option<String>,
    pub caller: Option<Caller>,
    /// The one that the path names.
    pub organization: Option<Standing>,
    /// Of a session's inbox.
    pub unread: Option<usize>,
}

#[derive(Clone)]
pub struct Frame(Arc<Facts>);

impl Deref for Frame {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Frame {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> HttpResult<Self> {
        request
            .extensions
            .get()
            .cloned()
            .ok_or(Error::NotFound("page").into())
    }
}

impl Facts {
    fn new(site: Arc<Site>, request: &Request) -> Self {
        let (uri, headers) = (request.uri(), request.headers());
        let zone = Kept::Zone
            .read(headers)
            .and_then(|name| TimeZone::get(&name).ok())
            .unwrap_or(TimeZone::UTC);
        Self {
            services: site.services.clone(),
            now: site.services.clock.now(),
            site,
            path: uri
                .path()
                .strip_prefix("/console")
                .unwrap_or_default()
                .into(),
            query: Form::parse(uri.query().unwrap_or_default().as_bytes()),
            theme: Kept::Theme
                .read(headers)
                .and_then(|theme| theme.parse().ok())
                .unwrap_or(Theme::System),
            is_read: request.method().is_safe(),
            zone,
            pass: Kept::Pass.read(headers),
            caller: None,
            organization: None,
            unread: None,
        }
    }

    async fn identify(&mut self, line: Option<Line>) -> Result<()> {
        if let Some(pass) = &self.pass {
            self.caller = self.services.passes.holder(pass).await?;
        }
        let Some(named) = self
            .path
            .strip_prefix("/o/")
            .and_then(|rest| rest.split('/').next())
        else {
            return Ok(());
        };
        let named = percent_decode_str(named).decode_utf8_lossy();
        let permit = self
            .signed_in()?
            .within(&self.services.access, Some(&named))
            .await?;
        line.inspect(|line| line.serves(permit.organization));
        self.organization = Some(self.services.organizations.standing(permit).await?);
        if !self.is_operator() {
            self.unread = Some(self.services.inboxes.unread(self.within().await?).await?);
        }
        Ok(())
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.services.settings.get()
    }

    pub fn signed_in(&self) -> Result<Caller> {
        let why = if self.pass.is_some() {
            "Your session has ended"
        } else {
            "You are not signed in"
        };
        self.caller.clone().ok_or(Error::Unauthenticated(why))
    }

    pub async fn within<N: Need>(&self) -> Result<Within<N>> {
        self.signed_in()?
            .within(
                &self.services.access,
                self.organization.as_ref().map(|it| it.id.as_str()),
            )
            .await
    }

    pub fn operator<N: Need>(&self) -> Result<Operator<N>> {
        self.signed_in()?.into_operator()
    }

    pub fn is_operator(&self) -> bool {
        self.caller
            .as_ref()
            .is_some_and(|caller| caller.kind() == CredentialKind::OperatorKey)
    }

    /// For leaving out what would be refused. The operation decides.
    pub fn may(&self, scope: Scope) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.has(scope))
    }

    /// The path of the part that this page is in: an organization's, or the operator's.
    pub fn base(&self) -> String {
        match &self.organization {
            Some(organization) => format!("{}/o/{}", self.site.root, organization.id),
            None => format!("{}/operator", self.site.root),
        }
    }

    /// This page, with one parameter changed or, if `value` is empty, left out.
    pub fn link(&self, name: &str, value: impl ToString) -> String {
        self.site.root.clone() + &self.address(name, value)
    }

    /// This page, below the console's root.
    pub fn here(&self) -> String {
        self.address("done", "")
    }

    fn address(&self, name: &str, value: impl ToString) -> String {
        let query = self
            .query
            .clone()
            .with("done", "")
            .with("after", "")
            .with(name, value)
            .encoded();
        format!(
            "{}{}{query}",
            self.path,
            if query.is_empty() { "" } else { "?" }
        )
    }

    pub fn page(&self) -> PageRequest {
        let before = self
            .query
            .get("before")
            .parse()
            .ok()
            .filter(|before| *before >= 0);
        PageRequest {
            before: before.unwrap_or(i64::MAX),
            ..PageRequest::first(PAGE_ROWS)
        }
    }

    pub fn is_first_page(&self) -> bool {
        self.page().before == i64::MAX
    }
}

/// Gives the handler its frame, and makes a page of whatever is refused.
pub async fn surround(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let mut facts = Facts::new(site, &request);
    let mut admission = facts.identify(request.extensions().get().cloned()).await;
    if hold::refuses(&facts) {
        admission = Err(Error::Restored);
    }
    if !facts.is_read {
        admission = guard::check_source(&facts.site, &facts.path, request.headers()).and(admission);
    }
    let frame = Frame(facts.into());
    request.extensions_mut().insert(frame.clone());
    let mut response = match admission {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError(error).into_response(),
    };
    match response.extensions_mut().remove::<Problem>() {
        Some(problem) => {
            let (mut head, page) = (response.into_parts().0, frame.refuse(&problem));
            head.headers.extend(page.headers().clone());
            Response::from_parts(head, page.into_body())
        }
        None => response,
    }
}
