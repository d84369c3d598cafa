//! The page of the user's own inbox, and the forms that mark its items.

use serde::Deserialize;
use tidings_engine::ItemId;
use tidings_operations::{
    inbox::{InboxOwner, InboxQuery, ItemPatch, ItemView},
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
    frame: &'a Frame,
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
        match self.frame.services.http.embed_origins.as_slice() {
            [site] => Some(format!("{site}{url}")),
            _ => None,
        }
    }
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let switch: Switch = frame.query.read(&["unread", "archived"])?;
    let query = InboxQuery {
        owner: InboxOwner::default(),
        selection: InboxSelection {
            is_archive: switch.archived,
            only_unread: switch.unread,
        },
        events: EventQuery::default(),
    };

    let permit = frame.within().await?;
    let inboxes = &frame.services.inboxes;
    let (page, _unread) = inboxes.list(permit, query, frame.page_request()).await?;

    let content = InboxPage {
        frame: &frame,
        page,
    };
    Ok(frame.show("Inbox", content))
}

async fn mark_item(
    frame: Frame,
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

    let permit = frame.within().await?;
    let inboxes = &frame.services.inboxes;
    inboxes
        .update(permit, InboxOwner::default(), id, patch)
        .await?;
    Ok(frame.redirect(form.get("next")))
}

async fn mark_all_read(frame: Frame) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let inboxes = &frame.services.inboxes;
    inboxes.mark_all_read(permit, InboxOwner::default()).await?;
    Ok(frame.redirect_in_section("inbox", None))
}
