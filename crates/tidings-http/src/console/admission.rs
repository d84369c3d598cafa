//! The middleware around every page. It builds the page's [`PageContext`], decides whether the
//! request may reach its handler, and turns an error response into a page.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;
use tidings_events::error::{Error, Result};
use tidings_operations::{
    access::Access, credentials::passes::Passes, inbox::Inboxes, organizations::Organizations,
};
use tidings_pipeline::{clock::Clock, hold::StoreHold, settings::CurrentSettings};

use super::{
    context::{ContextData, PageContext, Theme},
    form::Form,
    guard, hold,
    site::{ConsoleCookie, Site},
};
use crate::{
    listener::CallerConnection,
    problem::{HttpError, Problem},
    state::{HttpSettings, Services},
};

/// The middleware's state: the handles that go into every page's context, and the operations that
/// identify the visitor.
pub struct Admission {
    site: Arc<Site>,
    access: Arc<Access>,
    settings: CurrentSettings,
    clock: Clock,
    hold: StoreHold,
    http: Arc<HttpSettings>,
    passes: Arc<Passes>,
    organizations: Arc<Organizations>,
    inboxes: Arc<Inboxes>,
}

impl Admission {
    pub fn new(site: Site, services: &Services) -> Self {
        Self {
            site: Arc::new(site),
            access: services.access.clone(),
            settings: services.settings.clone(),
            clock: services.clock.clone(),
            hold: services.hold.clone(),
            http: services.http.clone(),
            passes: services.passes.clone(),
            organizations: services.organizations.clone(),
            inboxes: services.inboxes.clone(),
        }
    }

    /// Reads the request's URL and cookies. The visitor is unknown until [`Self::identify`] is
    /// called.
    fn read_context(&self, request: &Request) -> ContextData {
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

        ContextData {
            site: self.site.clone(),
            access: self.access.clone(),
            current_settings: self.settings.clone(),
            hold: self.hold.clone(),
            http: self.http.clone(),
            now: self.clock.now(),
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
    async fn identify(
        &self,
        context: &mut ContextData,
        connection: Option<CallerConnection>,
    ) -> Result<()> {
        if let Some(pass) = &context.pass {
            context.caller = self.passes.signed_in_caller(pass).await?;
        }

        let Some(rest_of_path) = context.path.strip_prefix("/o/") else {
            return Ok(());
        };
        let encoded_id = rest_of_path.split('/').next().unwrap_or_default();
        let organization_id = percent_decode_str(encoded_id).decode_utf8_lossy();
        let caller = context.signed_in()?;
        let permit = caller.within(&self.access, Some(&organization_id)).await?;
        if let Some(connection) = connection {
            connection.set_organization(permit.organization);
        }
        context.organization = Some(self.organizations.summary(permit).await?);

        if !context.is_operator() {
            let permit = context.within().await?;
            context.unread = Some(self.inboxes.unread_count(permit).await?);
        }
        Ok(())
    }
}

pub async fn admit(
    State(admission): State<Arc<Admission>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut context = admission.read_context(&request);
    let connection = request.extensions().get::<CallerConnection>().cloned();
    let identified = admission.identify(&mut context, connection).await;
    // An error from these checks takes precedence over one from identifying the visitor.
    let admitted = check_source_and_hold(&context, &request).and(identified);

    let context = PageContext::new(context);
    request.extensions_mut().insert(context.clone());
    let response = match admitted {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError(error).into_response(),
    };
    render_problem(&context, response)
}

/// Rejects a change that comes from another site, and a page that is closed while a restored store
/// is held.
fn check_source_and_hold(context: &ContextData, request: &Request) -> Result<()> {
    if !context.is_read {
        guard::check_source(&context.site, &context.path, request.headers())?;
    }
    if hold::rejects(context) {
        return Err(Error::HeldAfterRestore);
    }
    Ok(())
}

/// Replaces the JSON body of an error response with a page, and keeps its status. Any other
/// response is returned as it is.
fn render_problem(context: &PageContext, mut response: Response) -> Response {
    let Some(problem) = response.extensions_mut().remove::<Problem>() else {
        return response;
    };
    let (mut head, _) = response.into_parts();
    let page = context.show_problem(&problem);
    head.headers.extend(page.headers().clone());
    Response::from_parts(head, page.into_body())
}
