use tidings_operations::credentials::sessions::{NewSession, OfUser, SessionView, Sessions};
use uuid::Uuid;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_session, list_sessions, end_sessions))
        .routes(routes!(get_session, end_session))
}

/// Create a session for a user
///
/// The token is not shown again.
#[utoipa::path(
    post, path = "/api/organizations/{id}/sessions", tag = "Sessions",
    security(("bearer" = ["session:create"])),
    request_body = NewSession,
    responses((status = 201, body = SessionView, description = "Created")),
)]
async fn create_session(
    State(sessions): State<Arc<Sessions>>,
    permit: Operator<SessionCreate>,
    Path(organization): Path<String>,
    Body(new): Body<NewSession>,
) -> HttpResult<(StatusCode, Json<SessionView>)> {
    Ok((
        StatusCode::CREATED,
        Json(sessions.create(permit, &organization, new).await?),
    ))
}

/// List sessions that have not expired
#[utoipa::path(
    get, path = "/api/organizations/{id}/sessions", tag = "Sessions",
    security(("bearer" = ["session:create"])),
    params(OfUser, Paging),
    responses((status = 200, body = List<SessionView>, description = "A page")),
)]
async fn list_sessions(
    State(sessions): State<Arc<Sessions>>,
    permit: Operator<SessionCreate>,
    Path(organization): Path<String>,
    Query(of): Query<OfUser>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<SessionView>> {
    Ok(sessions
        .list(permit, &organization, of, paging.request()?)
        .await
        .map(List::from)?)
}

/// End all of a user's sessions
#[utoipa::path(
    delete, path = "/api/organizations/{id}/sessions", tag = "Sessions",
    security(("bearer" = ["session:create"])),
    params(("userId" = String, Query, description = "Whose sessions")),
    responses((status = 204, description = "They are gone")),
)]
async fn end_sessions(
    State(sessions): State<Arc<Sessions>>,
    permit: Operator<SessionCreate>,
    Path(organization): Path<String>,
    Query(of): Query<OfUser>,
) -> HttpResult<StatusCode> {
    Ok(sessions
        .end_all(permit, &organization, of)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}

/// Get a session
#[utoipa::path(
    get, path = "/api/organizations/{id}/sessions/{sessionId}", tag = "Sessions",
    security(("bearer" = ["session:create"])),
    responses((status = 200, body = SessionView, description = "Without its token")),
)]
async fn get_session(
    State(sessions): State<Arc<Sessions>>,
    permit: Operator<SessionCreate>,
    Path((organization, id)): Path<(String, Uuid)>,
) -> HttpResult<Json<SessionView>> {
    Ok(sessions.get(permit, &organization, id).await.map(Json)?)
}

/// End a session
#[utoipa::path(
    delete, path = "/api/organizations/{id}/sessions/{sessionId}", tag = "Sessions",
    security(("bearer" = ["session:create"])),
    responses((status = 204, description = "It is gone")),
)]
async fn end_session(
    State(sessions): State<Arc<Sessions>>,
    permit: Operator<SessionCreate>,
    Path((organization, id)): Path<(String, Uuid)>,
) -> HttpResult<StatusCode> {
    Ok(sessions
        .end(permit, &organization, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
