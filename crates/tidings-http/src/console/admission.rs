//! The middleware around every page. It builds the page's [`Frame`], decides whether the request
//! may reach its handler, and turns an error response into a page.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tidings_events::error::{Error, Result};

use super::{
    frame::{Frame, RequestContext},
    guard, hold,
    site::Site,
};
use crate::{
    listener::CallerConnection,
    problem::{HttpError, Problem},
};

pub async fn admit(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let mut context = RequestContext::new(site, &request);
    let connection = request.extensions().get::<CallerConnection>().cloned();
    let identified = context.identify(connection).await;
    // An error from these checks takes precedence over one from identifying the visitor.
    let admitted = check_source_and_hold(&context, &request).and(identified);

    let frame = Frame::new(context);
    request.extensions_mut().insert(frame.clone());
    let response = match admitted {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError(error).into_response(),
    };
    render_problem(&frame, response)
}

/// Rejects a change that comes from another site, and a page that is closed while a restored store
/// is held.
fn check_source_and_hold(context: &RequestContext, request: &Request) -> Result<()> {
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
fn render_problem(frame: &Frame, mut response: Response) -> Response {
    let Some(problem) = response.extensions_mut().remove::<Problem>() else {
        return response;
    };
    let (mut head, _) = response.into_parts();
    let page = frame.show_problem(&problem);
    head.headers.extend(page.headers().clone());
    Response::from_parts(head, page.into_body())
}
