//! The user's own inbox.

use tidings_engine::ItemId;
use tidings_operations::inbox::{ItemView, Whose};

use super::Named;
use crate::console::{fields::Fields, prelude::*};

pub fn routes() -> Routes {
    Routes::new()
        .route("/inbox", get(list).post(read_all))
        .route("/inbox/{id}", post(mark))
}

#[derive(Template)]
#[template(path = "customer/inbox.html")]
struct List<'a> {
    frame: &'a Frame,
    page: Page<ItemView>,
}

impl List<'_> {
    /// A path is one of the application's, whose site is known only if just one may frame the
    /// console.
    fn target(&self, item: &ItemView) -> Option<String> {
        match (
            item.url.as_ref()?,
            &self.frame.services.http.embed_origins[..],
        ) {
            (path, [site]) if path.starts_with('/') => Some(format!("{site}{path}")),
            (url, _) => (!url.starts_with('/')).then(|| url.clone()),
        }
    }
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let (which, all) = (
        frame.query.read(&["unread", "archived"])?,
        frame.query.read(&[])?,
    );
    let (page, _) = frame
        .services
        .inboxes
        .list(
            frame.within().await?,
            Whose::default(),
            which,
            all,
            frame.page(),
        )
        .await?;
    Ok(frame.show(
        "Inbox",
        List {
            frame: &frame,
            page,
        },
    ))
}

async fn mark(
    frame: Frame,
    Path((_, id)): Path<(Named, ItemId)>,
    form: Form,
) -> HttpResult<Response> {
    let fields = Fields::of(&form)
        .flag(if form.has_any(&["read"]) {
            "read"
        } else {
            "archived"
        })
        .read()?;
    frame
        .services
        .inboxes
        .update(frame.within().await?, Whose::default(), id, fields)
        .await?;
    Ok(frame.redirect(form.get("next")))
}

async fn read_all(frame: Frame) -> HttpResult<Response> {
    frame
        .services
        .inboxes
        .read_all(frame.within().await?, Whose::default())
        .await?;
    Ok(frame.go("inbox", None))
}
