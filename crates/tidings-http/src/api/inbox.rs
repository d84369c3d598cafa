//! The routes that list a user's inbox and mark its items.

use serde::{Deserialize, Serialize};
use tidings_engine::ItemId;
use tidings_events::input::ReadOnly;
use tidings_operations::inbox::{InboxOwner, InboxQuery, Inboxes, ItemPatch, ItemView, Unread};
use tidings_store::{InboxSelection, Role};
use utoipa::{IntoParams, ToSchema};

use super::{parameters::Narrowing, prelude::*};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Whose {
    /// Required with a key. A session has its own.
    user_id: Option<String>,
    /// With `userId`: this role's items too.
    #[param(value_type = Option<String>, pattern = "^(admin|member|viewer)$")]
    role: Option<Role>,
}

impl From<Whose> for InboxOwner {
    fn from(whose: Whose) -> Self {
        Self {
            user_id: whose.user_id,
            role: whose.role,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    /// `true`: only those that are unread.
    unread: Option<bool>,
    /// `true`: those that are archived, in place of the others.
    archived: Option<bool>,
}

impl From<Which> for InboxSelection {
    fn from(which: Which) -> Self {
        Self {
            is_archive: which.archived.unwrap_or(false),
            only_unread: which.unread.unwrap_or(false),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ItemFields {
    read: Option<bool>,
    archived: Option<bool>,
    #[serde(rename = "id")]
    #[schema(read_only, value_type = Option<String>)]
    _id: ReadOnly,
    #[serde(rename = "sequence")]
    #[schema(read_only, value_type = Option<i64>)]
    _sequence: ReadOnly,
    #[serde(rename = "type")]
    #[schema(read_only, value_type = Option<String>)]
    _type: ReadOnly,
    #[serde(rename = "title")]
    #[schema(read_only, value_type = Option<String>)]
    _title: ReadOnly,
    #[serde(rename = "body")]
    #[schema(read_only, value_type = Option<String>)]
    _body: ReadOnly,
    #[serde(rename = "url")]
    #[schema(read_only, value_type = Option<String>)]
    _url: ReadOnly,
    #[serde(rename = "tone")]
    #[schema(read_only, value_type = Option<String>)]
    _tone: ReadOnly,
    #[serde(rename = "reason")]
    #[schema(read_only, value_type = Option<String>)]
    _reason: ReadOnly,
    #[serde(rename = "readAt")]
    #[schema(read_only, value_type = Option<String>)]
    _read_at: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(read_only, value_type = Option<String>)]
    _created_at: ReadOnly,
}

impl From<ItemFields> for ItemPatch {
    fn from(fields: ItemFields) -> Self {
        Self {
            read: fields.read,
            archived: fields.archived,
        }
    }
}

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
    let request = paging.into_page_request()?;
    let query = InboxQuery {
        owner: whose.into(),
        selection: which.into(),
        events: narrowing.into_query()?,
    };

    let (page, unread) = inboxes.list(permit, query, request).await?;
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
    let item = inboxes
        .update(permit, whose.into(), id, fields.into())
        .await?;
    Ok(Json(item))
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
    let unread = inboxes.mark_all_read(permit, whose.into()).await?;
    Ok(Json(unread))
}
