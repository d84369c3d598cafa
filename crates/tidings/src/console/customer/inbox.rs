//! The user's own inbox.

use tidings_engine::ItemId;

use super::Named;
use crate::{
    console::{fields::Fields, prelude::*},
    operations::inbox::{self, ItemView, Whose},
};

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
            &self.frame.app.config().embed_origins[..],
        ) {
            (path, [site]) if path.starts_with('/') => Some(format!("{site}{path}")),
            (url, _) => (!url.starts_with('/')).then(|| url.clone()),
        }
    }
}

async fn list(frame: Frame) -> Result<Response> {
    let (which, all) = (
        frame.query.read(&["unread", "archived"])?,
        frame.query.read(&[])?,
    );
    let (page, _) = inbox::list(
        &frame.app,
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

async fn mark(frame: Frame, Path((_, id)): Path<(Named, ItemId)>, form: Form) -> Result<Response> {
    let fields = Fields::of(&form)
        .flag(if form.has_any(&["read"]) {
            "read"
        } else {
            "archived"
        })
        .read()?;
    inbox::update(
        &frame.app,
        frame.within().await?,
        Whose::default(),
        id,
        fields,
    )
    .await?;
    Ok(frame.redirect(form.get("next")))
}

async fn read_all(frame: Frame) -> Result<Response> {
    inbox::read_all(&frame.app, frame.within().await?, Whose::default()).await?;
    Ok(frame.go("inbox", None))
}
