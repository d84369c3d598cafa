//! The *frame* of a page: what is known of its request before the handler runs.
//!
//! It says who is asking, which organization the page is in, and how the visitor wants things
//! shown. Handlers get their permits from it, and templates get their links.

use std::{ops::Deref, sync::Arc};

use axum::{
    extract::{FromRequestParts, Request},
    http::request::Parts,
};
use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;
use tidings_engine::{Time, vocabulary};
use tidings_events::error::{Error, Result};
use tidings_operations::{
    access::{Caller, Operator, Requirement, Within},
    organizations::OrganizationSummary,
};
use tidings_pipeline::settings::Settings;
use tidings_store::{CredentialKind, PageRequest, Scope};

use super::{
    form::Form,
    site::{ConsoleCookie, Site},
};
use crate::{
    listener::CallerConnection,
    problem::{HttpError, HttpResult},
    state::Services,
};

/// How many rows a page of a list has.
const PAGE_ROWS: usize = 50;

vocabulary! {
    pub enum Theme {
        System = "system",
        Light = "light",
        Dark = "dark",
    }
}

/// The contents of a [`Frame`].
pub struct RequestContext {
    pub site: Arc<Site>,
    pub services: Arc<Services>,
    /// When the request arrived.
    pub now: Time,
    /// The request's path, below the console's root.
    pub path: String,
    pub query: Form,
    /// Whether the request changes nothing, so that its page can be asked for again.
    pub is_read: bool,
    pub theme: Theme,
    /// The time zone in which times are shown.
    pub zone: TimeZone,
    /// The *pass* is the secret in a signed-in browser's cookie. This one may be invalid or
    /// expired.
    pub pass: Option<String>,
    /// The holder of the pass, if it is valid.
    pub caller: Option<Caller>,
    /// The organization that the path names. The operator's own pages have none.
    pub organization: Option<OrganizationSummary>,
    /// How many unread items the visitor's inbox has. The operator has no inbox.
    pub unread: Option<usize>,
}

/// A shared handle to the request's context, which handlers take as an extractor.
#[derive(Clone)]
pub struct Frame(Arc<RequestContext>);

impl Frame {
    pub(super) fn new(context: RequestContext) -> Self {
        Self(Arc::new(context))
    }
}

impl Deref for Frame {
    type Target = RequestContext;

    fn deref(&self) -> &RequestContext {
        &self.0
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Frame {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> HttpResult<Self> {
        match request.extensions.get::<Self>() {
            Some(frame) => Ok(frame.clone()),
            None => Err(Error::NotFound("page").into()),
        }
    }
}

impl RequestContext {
    /// Reads the request's URL and cookies. The visitor is unknown until [`Self::identify`] is
    /// called.
    pub(super) fn new(site: Arc<Site>, request: &Request) -> Self {
        let uri = request.uri();
        let path = uri.path().strip_prefix("/console").unwrap_or_default();
        let query = uri.query().unwrap_or_default();

        let headers = request.headers();
        let zone = ConsoleCookie::Zone
            .read(headers)
            .and_then(|name| TimeZone::get(&name).ok())
            .unwrap_or(TimeZone::UTC);
        let theme = ConsoleCookie::Theme
            .read(headers)
            .and_then(|theme| theme.parse().ok())
            .unwrap_or(Theme::System);

        Self {
            services: site.services.clone(),
            now: site.services.clock.now(),
            site,
            path: path.into(),
            query: Form::parse(query.as_bytes()),
            is_read: request.method().is_safe(),
            theme,
            zone,
            pass: ConsoleCookie::Pass.read(headers),
            caller: None,
            organization: None,
            unread: None,
        }
    }

    /// Looks up the visitor, and the organization that the path names. Fails if the visitor may not
    /// enter that organization.
    pub(super) async fn identify(&mut self, connection: Option<CallerConnection>) -> Result<()> {
        if let Some(pass) = &self.pass {
            self.caller = self.services.passes.signed_in_caller(pass).await?;
        }

        let Some(rest_of_path) = self.path.strip_prefix("/o/") else {
            return Ok(());
        };
        let encoded_id = rest_of_path.split('/').next().unwrap_or_default();
        let organization_id = percent_decode_str(encoded_id).decode_utf8_lossy();
        let caller = self.signed_in()?;
        let permit = caller
            .within(&self.services.access, Some(&organization_id))
            .await?;
        if let Some(connection) = connection {
            connection.set_organization(permit.organization);
        }
        self.organization = Some(self.services.organizations.summary(permit).await?);

        if !self.is_operator() {
            let permit = self.within().await?;
            self.unread = Some(self.services.inboxes.unread_count(permit).await?);
        }
        Ok(())
    }

    /// The installation's current settings.
    pub fn settings(&self) -> Arc<Settings> {
        self.services.settings.get()
    }

    /// Returns the caller, or an error if the visitor is not signed in.
    pub fn signed_in(&self) -> Result<Caller> {
        match &self.caller {
            Some(caller) => Ok(caller.clone()),
            None if self.pass.is_some() => Err(Error::Unauthenticated("Your session has ended")),
            None => Err(Error::Unauthenticated("You are not signed in")),
        }
    }

    /// Gets a permit to act in this page's organization.
    pub async fn within<N: Requirement>(&self) -> Result<Within<N>> {
        let caller = self.signed_in()?;
        let organization_id = self
            .organization
            .as_ref()
            .map(|organization| organization.id.as_str());
        caller.within(&self.services.access, organization_id).await
    }

    /// Gets a permit to act as the operator.
    pub fn operator<N: Requirement>(&self) -> Result<Operator<N>> {
        self.signed_in()?.into_operator()
    }

    pub fn is_operator(&self) -> bool {
        self.caller
            .as_ref()
            .is_some_and(|caller| caller.kind() == CredentialKind::OperatorKey)
    }

    /// Whether the visitor has `scope`. Pages use this only to leave out what would be rejected. It
    /// is the operation that decides.
    pub fn may(&self, scope: Scope) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.has(scope))
    }

    /// The path of the section that this page is in: an organization's, or the operator's.
    pub fn base(&self) -> String {
        match &self.organization {
            Some(organization) => format!("{}/o/{}", self.site.root, organization.id),
            None => format!("{}/operator", self.site.root),
        }
    }

    /// A link to this page, with one parameter changed or, if `value` is empty, left out.
    pub fn link(&self, name: &str, value: impl ToString) -> String {
        let query = self.lasting_query().with(name, value);
        format!("{}{}", self.site.root, self.path_with(&query))
    }

    /// This page's path and query, below the console's root.
    pub fn here(&self) -> String {
        self.path_with(&self.lasting_query())
    }

    /// The query, without the parameters that apply to this one view and do not belong in its
    /// links.
    fn lasting_query(&self) -> Form {
        self.query.clone().with("done", "").with("after", "")
    }

    fn path_with(&self, query: &Form) -> String {
        let query = query.encoded();
        if query.is_empty() {
            self.path.clone()
        } else {
            format!("{}?{query}", self.path)
        }
    }

    /// The page of a list that the parameter `before` asks for, or else the first page.
    pub fn page_request(&self) -> PageRequest {
        let requested = self.query.get("before").parse().ok();
        let before = requested.filter(|&before| before >= 0).unwrap_or(i64::MAX);
        PageRequest {
            before,
            ..PageRequest::first(PAGE_ROWS)
        }
    }

    pub fn is_first_page(&self) -> bool {
        self.page_request().before == i64::MAX
    }
}
