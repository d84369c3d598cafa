//! The *late* fields of an event: those that are not known before its commit, such as its sequence.

use tidings_engine::filter::Filter;
use tidings_events::draft::Draft;
use tidings_store::Event;

const ALWAYS_LATE: [&str; 2] = ["sequence", "receivedAt"];

/// Which further fields of one draft are late.
#[derive(Clone, Copy)]
pub(super) struct LateFields {
    id: bool,
    time: bool,
    extensions: bool,
    resource: bool,
    summary: bool,
}

impl LateFields {
    pub fn of(draft: &Draft, is_resource_assumed: bool) -> Self {
        // The commit of a source's message may change its id and its resource, and may add an
        // extension.
        let is_message = draft.message.is_some();
        let mut late = Self {
            id: draft.id.is_none() || is_message,
            time: draft.time.is_none(),
            extensions: is_message,
            resource: draft.resource.is_some() && (is_message || !is_resource_assumed),
            summary: false,
        };

        // The default summary names the resource.
        let summary_fields = &draft.rules.summary_fields;
        late.summary = late.resource || summary_fields.iter().any(|field| late.has_field(field));
        late
    }

    /// Whether a filter's pointer leads into a late field.
    pub fn contains(self, pointer: &str) -> bool {
        let field = pointer.split('/').nth(1).unwrap_or_default();
        self.has_field(field)
    }

    fn has_field(self, field: &str) -> bool {
        match field {
            "id" => self.id,
            "time" => self.time,
            "extensions" => self.extensions,
            "resource" => self.resource,
            "summary" => self.summary,
            _ => ALWAYS_LATE.contains(&field),
        }
    }

    /// Returns JSON that has the event's late fields. It lacks the data, which may be large, unless
    /// one of the `filters` needs the summary.
    pub fn json<'a>(
        self,
        draft: &Draft,
        event: &Event,
        mut filters: impl Iterator<Item = &'a Filter>,
    ) -> String {
        let reads_summary = filters.find(|filter| self.summary && filter.has_pointer("/summary"));
        let mut event = event.clone();
        if reads_summary.is_none() {
            event.data = None;
            event.binary_data = None;
        }
        draft
            .rules
            .json_for_filters(event, reads_summary.into_iter())
    }
}
