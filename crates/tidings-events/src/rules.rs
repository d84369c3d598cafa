//! What the catalogue says of one event type, compiled and ready to be applied to its events.

use std::sync::{Arc, LazyLock};

use tidings_engine::filter::Filter;
use tidings_store::{Addressee, CatalogEntry, Event, Notification};

use crate::{
    notify::{self, NotifyRule},
    schema::{Schema, SchemaCache},
    template::{Template, TemplateContext},
    view::EventView,
};

/// How the events of one type are checked, routed, summarised and put in inboxes.
#[derive(Default)]
pub struct TypeRules {
    /// Whether the operator has an entry for the type in the catalogue.
    pub(crate) is_described: bool,
    /// Whether the events go only to organization endpoints, and never to a resource's.
    pub organization_only: bool,
    /// The schema that the events' data must fit.
    pub schema: Option<Arc<Schema>>,
    /// Whether the events are kept in the audit log.
    pub audit: bool,
    /// The template of an event's one-sentence summary.
    pub summary: Option<Template>,
    pub notify: Option<NotifyRule>,
}

impl TypeRules {
    /// The rules of a type that the catalogue says nothing about.
    pub(crate) fn empty() -> &'static Arc<Self> {
        static EMPTY: LazyLock<Arc<TypeRules>> = LazyLock::new(Arc::default);
        &EMPTY
    }

    /// Compiles a stored entry. This release may reject a field that an earlier one accepted. Such
    /// a field is logged and left out, so that the rest of the entry still applies.
    pub(crate) async fn compile(entry: &CatalogEntry, schemas: &SchemaCache) -> Self {
        let schema = match &entry.schema {
            Some(json) => ok_or_log(entry, "schema", schemas.get_or_compile(json).await),
            None => None,
        };
        let summary = match &entry.summary {
            Some(source) => ok_or_log(entry, "summary", Template::new(source)),
            None => None,
        };
        let notify = match &entry.notify {
            Some(json) => ok_or_log(entry, "notify", NotifyRule::from_stored(json)),
            None => None,
        };

        Self {
            is_described: true,
            organization_only: entry.organization_only,
            schema,
            audit: entry.audit,
            summary,
            notify,
        }
    }

    /// The event as callers read it. These must be the rules of its type.
    pub fn view(&self, event: Event) -> EventView {
        let summary = TemplateContext::new(&event, self.summary.as_ref()).summary;
        EventView::new(event, summary)
    }

    /// The JSON that the `filters` are matched against. The summary is rendered only if one of them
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
            EventView::new(event, String::new())
        };
        view.to_json()
    }

    /// The inbox item that the event makes, and whom it is for. Returns `None` if it is for nobody.
    pub fn notification(&self, event: &Event) -> Option<(Notification, Vec<Addressee>)> {
        notify::notification(event, self.notify.as_ref(), self.summary.as_ref())
    }
}

/// Returns a compiled field of `entry`, or logs why the field cannot be used.
fn ok_or_log<T>(
    entry: &CatalogEntry,
    field: &str,
    compiled: Result<T, impl ToString>,
) -> Option<T> {
    match compiled {
        Ok(value) => Some(value),
        Err(why) => {
            tracing::error!(
                name = %entry.name,
                field,
                why = why.to_string(),
                "a part of an event type is not used"
            );
            None
        }
    }
}
