use serde::Serialize;
use tidings_engine::ItemId;
use tidings_operations::{
    inbox::{Inboxes, ItemFields, ItemView, Unread, Which, Whose},
    query::Narrowing,
};
use utoipa::ToSchema;

use super::prelude::*;

#[derive(Serialize, ToSchema)]
struct InboxList {
    #[serde(flatten)]
    #[schema(inline)]
    list: List<ItemView>,
    #[serde(flatten)]
    unread: Unread,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_inbox))
        .routes(routes!(update_inbox_item))
        .routes(routes!(read_all))
}

/// List a user's inbox
///
/// A session needs no scope for its own inbox, here or in the other two routes.
#[utoipa::path(
    get, path = "/api/inbox", tag = "Inbox",
    security(("bearer" = ["inbox:manage"]), ("organizationKey" = ["inbox:manage"])),
    params(Whose, Which, Narrowing, Paging),
    responses((status = 200, body = InboxList, description = "A page")),
)]
async fn list_inbox(
    State(inboxes): State<Arc<Inboxes>>,
    permit: Within<InboxUse>,
    Query(whose): Query<Whose>,
    Query(which): Query<Which>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> HttpResult<Json<InboxList>> {
    let (page, unread) = inboxes
        .list(permit, whose, which, narrowing, paging.request()?)
        .await?;
    Ok(Json(InboxList {
        list: page.into(),
        unread,
    }))
}

/// Mark an item as read or archived, or undo that
#[utoipa::path(
    patch, path = "/api/inbox/{id}", tag = "Inbox",
    security(("bearer" = ["inbox:manage"]), ("organizationKey" = ["inbox:manage"])),
    params(Whose),
    request_body = ItemFields,
    responses((status = 200, body = ItemView, description = "The item")),
)]
async fn update_inbox_item(
    State(inboxes): State<Arc<Inboxes>>,
    permit: Within<InboxUse>,
    Path(id): Path<ItemId>,
    Query(whose): Query<Whose>,
    Body(fields): Body<ItemFields>,
) -> HttpResult<Json<ItemView>> {
    Ok(inboxes.update(permit, whose, id, fields).await.map(Json)?)
}

/// Mark a whole inbox as read
#[utoipa::path(
    post, path = "/api/inbox/read-all", tag = "Inbox",
    security(("bearer" = ["inbox:manage"]), ("organizationKey" = ["inbox:manage"])),
    params(Whose),
    responses((status = 200, body = Unread, description = "Nothing is unread")),
)]
async fn read_all(
    State(inboxes): State<Arc<Inboxes>>,
    permit: Within<InboxUse>,
    Query(whose): Query<Whose>,
    _: Body<NoFields>,
) -> HttpResult<Json<Unread>> {
    Ok(inboxes.read_all(permit, whose).await.map(Json)?)
}
