//! What a format must say about itself.

use crate::system;
use tidings_engine::{
    DeliveryId, RetryPolicy,
    routing::{EventType, TypePattern},
};
use tidings_store::Event;

/// A rendered body, with what the request's headers say about it.
pub struct Body<'a> {
    pub bytes: Vec<u8>,
    pub content_type: &'a str,
    pub is_json: bool,
    /// What the body calls the event, which is usually its type.
    pub event_name: &'a str,
}

impl<'a> Body<'a> {
    pub(super) fn json(bytes: Vec<u8>, event: &'a Event) -> Self {
        Self {
            bytes,
            content_type: "application/json",
            is_json: true,
            event_name: event.event_type.as_str(),
        }
    }
}

pub struct FormatDescriptor {
    pub(super) name: &'static str,
    /// How the console offers the format.
    pub label: &'static str,
    pub(super) render: fn(DeliveryId, &Event) -> Body<'_>,
    /// Takes the place of the installation's retry policy.
    pub retry_policy: Option<fn() -> RetryPolicy>,
    /// The names of the schemes that take the place of the installation's default signatures.
    pub default_schemes: Option<&'static [&'static str]>,
    /// The name of a scheme without which this format's receivers refuse every delivery. An
    /// endpoint that changes to the format gets it.
    pub required_scheme: Option<&'static str>,
    /// Set if the format can carry only certain types.
    pub fixed_types: Option<FixedTypes>,
    /// Whether the bodies are audit entries. Such an endpoint gets only audited events, its `*` covers the
    /// `system.` types too, and whatever shows or redirects its deliveries needs `audit:read`.
    pub carries_audit_entries: bool,
    /// The content type of a JSON array of its bodies. A format that has none cannot be sent in batches.
    pub batch_content_type: Option<&'static str>,
}

/// The only types that a format can carry. Its bodies name them without their common prefix, and
/// its endpoints may subscribe by either name.
pub struct FixedTypes {
    pub prefix: &'static str,
    /// The names without the prefix.
    pub short_names: fn() -> Vec<&'static str>,
}

impl FormatDescriptor {
    /// A format that carries every type and changes none of an endpoint's defaults.
    pub(super) const fn new(
        name: &'static str,
        label: &'static str,
        render: fn(DeliveryId, &Event) -> Body<'_>,
    ) -> Self {
        Self {
            name,
            label,
            render,
            retry_policy: None,
            default_schemes: None,
            required_scheme: None,
            fixed_types: None,
            carries_audit_entries: false,
            batch_content_type: None,
        }
    }

    pub fn render<'a>(&self, id: DeliveryId, event: &'a Event) -> Body<'a> {
        (self.render)(id, event)
    }

    /// Renders a batch, which is a JSON array of its members' bodies.
    pub fn render_batch<'a>(
        &self,
        members: impl IntoIterator<Item = (DeliveryId, &'a Event)>,
    ) -> Vec<u8> {
        let mut array = vec![b'['];
        for (index, (id, event)) in members.into_iter().enumerate() {
            if index > 0 {
                array.push(b',');
            }
            array.extend_from_slice(&self.render(id, event).bytes);
        }
        array.push(b']');
        array
    }

    /// The prefix that this format's subscriptions may leave out.
    pub fn type_prefix(&self) -> Option<&'static str> {
        self.fixed_types.as_ref().map(|types| types.prefix)
    }

    /// The patterns by which events are routed to an endpoint that has this format and these
    /// subscriptions.
    pub fn routed_patterns(&self, subscriptions: &[TypePattern]) -> Vec<TypePattern> {
        if self.carries_audit_entries && subscriptions.iter().any(TypePattern::is_star) {
            return [subscriptions, &system::patterns(&["system.*"])].concat();
        }
        let Some(types) = &self.fixed_types else {
            return subscriptions.to_vec();
        };
        let is_subscribed = |name: &str| {
            name.parse()
                .is_ok_and(|name| subscriptions.iter().any(|pattern| pattern.matches(&name)))
        };

        let mut patterns = Vec::new();
        for short_name in (types.short_names)() {
            let full_name = types.full_name(short_name);
            if is_subscribed(short_name) || is_subscribed(&full_name) {
                patterns.extend(TypePattern::try_from(full_name));
            }
        }
        patterns
    }

    /// Whether any event that `pattern` matches can be sent in this format.
    pub fn can_carry(&self, pattern: &TypePattern) -> bool {
        !self
            .routed_patterns(std::slice::from_ref(pattern))
            .is_empty()
    }

    /// The pattern as any other format must write it to match the same events.
    pub fn full_pattern(&self, pattern: &TypePattern) -> TypePattern {
        let text = pattern.to_string();
        match &self.fixed_types {
            Some(types) if text != "*" && !text.starts_with(types.prefix) => {
                TypePattern::try_from(types.full_name(&text)).unwrap_or_else(|_| pattern.clone())
            }
            _ => pattern.clone(),
        }
    }

    /// The type that `name` means in this format, or `None` if the format cannot carry it.
    pub fn full_type(&self, name: EventType) -> Option<EventType> {
        let Some(types) = &self.fixed_types else {
            return Some(name);
        };
        let short_name = name
            .as_str()
            .strip_prefix(types.prefix)
            .unwrap_or(name.as_str());
        if !(types.short_names)().contains(&short_name) {
            return None;
        }
        types.full_name(short_name).parse().ok()
    }
}

impl FixedTypes {
    fn full_name(&self, short_name: &str) -> String {
        format!("{}{short_name}", self.prefix)
    }
}
