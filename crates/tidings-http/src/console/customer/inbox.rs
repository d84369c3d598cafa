//! The page of the user's own inbox, and the forms that mark its items.

use serde::Deserialize;
use tidings_engine::ItemId;
use tidings_operations::{
    inbox::{InboxOwner, InboxQuery, Inboxes, ItemPatch, ItemView},
    query::EventQuery,
};
use tidings_store::InboxSelection;

use super::OrganizationSegment;
use crate::console::{fields::Fields, prelude::*};

pub fn routes() -> Routes {
    Routes::new()
        .route("/inbox", get(list).post(mark_all_read))
        .route("/inbox/{id}", post(mark_item))
}

/// The query parameters of the page's switch between all, unread and archived items.
#[derive(Deserialize)]
struct Switch {
    #[serde(default)]
    unread: bool,
    #[serde(default)]
    archived: bool,
}

#[derive(Template)]
#[template(path = "customer/inbox.html")]
struct InboxPage<'a> {
    context: &'a PageContext,
    page: Page<ItemView>,
}

impl InboxPage<'_> {
    /// Returns the URL that an item links to, if that is known.
    fn item_url(&self, item: &ItemView) -> Option<String> {
        let url = item.url.as_ref()?;
        if !url.starts_with('/') {
            return Some(url.clone());
        }

        // A path is one of the application's. Its site is known only if just one site may frame the
        // console.
        match self.context.http.embed_origins.as_slice() {
            [site] => Some(format!("{site}{url}")),
            _ => None,
        }
    }
}

async fn list(State(inboxes): State<Arc<Inboxes>>, context: PageContext) -> HttpResult<Response> {
    let switch: Switch = context.query.read(&["unread", "archived"])?;
    let query = InboxQuery {
        owner: InboxOwner::default(),
        selection: InboxSelection {
            is_archive: switch.archived,
            only_unread: switch.unread,
        },
        events: EventQuery::default(),
    };

    let permit = context.within().await?;
    let (page, _unread) = inboxes.list(permit, query, context.page_request()).await?;

    let content = InboxPage {
        context: &context,
        page,
    };
    Ok(context.show("Inbox", content))
}

async fn mark_item(
    State(inboxes): State<Arc<Inboxes>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, ItemId)>,
    form: Form,
) -> HttpResult<Response> {
    // The form has a button for each mark, and sends only the one that was pressed.
    let pressed = if form.has_any(&["read"]) {
        "read"
    } else {
        "archived"
    };
    let fields = Fields::of(&form).flag(pressed).changed()?;
    let patch = ItemPatch {
        read: fields.optional("read")?,
        archived: fields.optional("archived")?,
    };

    let permit = context.within().await?;
    inboxes
        .update(permit, InboxOwner::default(), id, patch)
        .await?;
    Ok(context.redirect(form.get("next")))
}

async fn mark_all_read(
    State(inboxes): State<Arc<Inboxes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    inboxes.mark_all_read(permit, InboxOwner::default()).await?;
    Ok(context.redirect_in_section("inbox", None))
}
