//! The checks that every request to the API passes before its handler. They are one layer of
//! middleware, because each layer adds to the cost of every request.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{hold, parameters::KnownParameters, stream::retry};
use crate::{problem::HttpResult, state::HttpState};

pub struct Screening {
    pub state: HttpState,
    pub known_parameters: KnownParameters,
}

pub async fn screen(
    State(screening): State<Arc<Screening>>,
    request: Request,
    next: Next,
) -> Response {
    let is_resuming_stream = retry::is_resuming_client(&request);
    let response = screening.check_and_run(request, next).await.into_response();
    if is_resuming_stream {
        retry::keep_client_trying(response)
    } else {
        response
    }
}

impl Screening {
    async fn check_and_run(&self, request: Request, next: Next) -> HttpResult<Response> {
        let (mut head, body) = request.into_parts();
        hold::reject_while_held(&self.state, &mut head).await?;
        self.known_parameters.check(&head)?;

        Ok(next.run(Request::from_parts(head, body)).await)
    }
}
