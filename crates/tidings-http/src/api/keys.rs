use tidings_operations::credentials::keys::{ApiKeys, KeyView, NewKey};
use uuid::Uuid;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_organization_key, list_organization_keys))
        .routes(routes!(get_organization_key, revoke_organization_key))
        .routes(routes!(create_operator_key, list_operator_keys))
        .routes(routes!(get_operator_key, revoke_operator_key))
}

/// Create an organization key
///
/// The key is not shown again.
#[utoipa::path(
    post, path = "/api/organizations/{id}/keys", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    request_body = NewKey,
    responses((status = 201, body = KeyView, description = "Created")),
)]
async fn create_organization_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path(organization): Path<String>,
    Body(new): Body<NewKey>,
) -> HttpResult<(StatusCode, Json<KeyView>)> {
    Ok((
        StatusCode::CREATED,
        Json(keys.create(permit, Some(&organization), new).await?),
    ))
}

/// List organization keys
#[utoipa::path(
    get, path = "/api/organizations/{id}/keys", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    params(Paging),
    responses((status = 200, body = List<KeyView>, description = "A page")),
)]
async fn list_organization_keys(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path(organization): Path<String>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<KeyView>> {
    Ok(keys
        .list(permit, Some(&organization), paging.request()?)
        .await
        .map(List::from)?)
}

/// Get an organization key
#[utoipa::path(
    get, path = "/api/organizations/{id}/keys/{keyId}", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = KeyView, description = "Without its secret")),
)]
async fn get_organization_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path((organization, id)): Path<(String, Uuid)>,
) -> HttpResult<Json<KeyView>> {
    Ok(keys.get(permit, Some(&organization), id).await.map(Json)?)
}

/// Revoke an organization key
#[utoipa::path(
    delete, path = "/api/organizations/{id}/keys/{keyId}", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn revoke_organization_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path((organization, id)): Path<(String, Uuid)>,
) -> HttpResult<StatusCode> {
    Ok(keys
        .revoke(permit, Some(&organization), id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}

/// Create an operator key
///
/// The key is not shown again. It cannot have a scope that the caller lacks.
#[utoipa::path(
    post, path = "/api/operator-keys", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    request_body = NewKey,
    responses((status = 201, body = KeyView, description = "Created")),
)]
async fn create_operator_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Body(new): Body<NewKey>,
) -> HttpResult<(StatusCode, Json<KeyView>)> {
    Ok((
        StatusCode::CREATED,
        Json(keys.create(permit, None, new).await?),
    ))
}

/// List operator keys
#[utoipa::path(
    get, path = "/api/operator-keys", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    params(Paging),
    responses((status = 200, body = List<KeyView>, description = "A page")),
)]
async fn list_operator_keys(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<KeyView>> {
    Ok(keys
        .list(permit, None, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get an operator key
#[utoipa::path(
    get, path = "/api/operator-keys/{keyId}", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = KeyView, description = "Without its secret")),
)]
async fn get_operator_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<Json<KeyView>> {
    Ok(keys.get(permit, None, id).await.map(Json)?)
}

/// Revoke an operator key
#[utoipa::path(
    delete, path = "/api/operator-keys/{keyId}", tag = "Keys",
    security(("bearer" = ["operator:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn revoke_operator_key(
    State(keys): State<Arc<ApiKeys>>,
    permit: Operator<OperatorManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<StatusCode> {
    Ok(keys
        .revoke(permit, None, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
