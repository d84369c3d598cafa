//! What the catalogue says of one event type, compiled and ready to be applied to its events.

use std::sync::{Arc, LazyLock};

use tidings_engine::filter::Filter;
use tidings_store::{Addressee, CatalogEntry, Event, Notification};

use crate::{
    notify::{self, Rule},
    schema::{Schema, Schemas},
    template::{Scene, Template},
    view::EventView,
};

#[derive(Default)]
pub struct Rules {
    pub is_described: bool,
    pub organization_only: bool,
    pub schema: Option<Arc<Schema>>,
    pub audit: bool,
    pub summary: Option<Template>,
    pub notify: Option<Rule>,
}

impl Rules {
    /// Of a type of which nothing is said.
    pub fn none() -> &'static Arc<Self> {
        static NONE: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);
        &NONE
    }

    /// What a later release refuses is left out, so that the rest still holds.
    pub(crate) async fn of(entry: &CatalogEntry, schemas: &Schemas) -> Self {
        let unused = |field: &str, why: &dyn ToString| {
            tracing::error!(name = %entry.name, field, why = why.to_string(), "a part of an event type is not used");
        };
        let mut schema = None;
        if let Some(json) = &entry.schema {
            schema = schemas
                .compiled(json)
                .await
                .map_err(|why| unused("schema", &why))
                .ok();
        }
        Self {
            is_described: true,
            organization_only: entry.organization_only,
            schema,
            audit: entry.audit,
            summary: entry.summary.as_ref().and_then(|it| {
                Template::new(it)
                    .map_err(|why| unused("summary", &why))
                    .ok()
            }),
            notify: entry
                .notify
                .as_ref()
                .and_then(|it| Rule::stored(it).map_err(|why| unused("notify", &why)).ok()),
        }
    }

    /// The event as callers read it. These must be the rules of its type.
    pub fn view(&self, event: Event) -> EventView {
        let summary = Scene::of(&event, self.summary.as_ref()).summary;
        EventView::with_summary(event, summary)
    }

    /// The JSON that the `filters` are matched against. The summary is made only if one of them
    /// looks at it, since routing holds up a commit.
    pub fn json_for_filters<'a>(
        &self,
        event: Event,
        mut filters: impl Iterator<Item = &'a Filter>,
    ) -> String {
        let needs_summary = filters.any(|filter| filter.has_pointer("/summary"));
        let view = if needs_summary {
            self.view(event)
        } else {
            EventView::with_summary(event, String::new())
        };
        view.json()
    }

    /// The inbox item that the event makes, and whom it is for. `None` if it is for nobody.
    pub fn notification(&self, event: &Event) -> Option<(Notification, Vec<Addressee>)> {
        notify::notification(event, self.notify.as_ref(), self.summary.as_ref())
    }
}
