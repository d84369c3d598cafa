//! What is particular to endpoints in the `tracker` format, which stands in for Skribly Tracker.

use tidings_core::webhooks::{TrackerEvent, WEBHOOK_DELIVERY_POLICY};

use crate::{RetryPolicy, Signature, routing::TypePattern};

pub const SIGNATURES: [Signature; 2] = [Signature::Skribly, Signature::Standard];

pub fn retry_policy() -> RetryPolicy {
    RetryPolicy {
        delays: WEBHOOK_DELIVERY_POLICY.backoff.into(),
        timeout: WEBHOOK_DELIVERY_POLICY.timeout,
    }
}

/// The types that such an endpoint gets: those of the four that its patterns match, with or without
/// `tracker.`.
pub fn types(patterns: &[TypePattern]) -> Vec<TypePattern> {
    let is_matched = |name: &str| {
        name.parse()
            .is_ok_and(|name| patterns.iter().any(|pattern| pattern.matches(&name)))
    };
    let events = TrackerEvent::ALL
        .iter()
        .filter(|event| is_matched(event.name()) || is_matched(event.event_type()));
    events
        .filter_map(|event| event.event_type().to_owned().try_into().ok())
        .collect()
}

/// The pattern as any other format must write it to match the same events.
pub fn with_prefix(pattern: &TypePattern) -> TypePattern {
    let text = pattern.to_string();
    let is_whole = text == "*" || text.starts_with("tracker.");
    format!("tracker.{text}")
        .try_into()
        .ok()
        .filter(|_| !is_whole)
        .unwrap_or_else(|| pattern.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_pick_from_the_four_with_or_without_the_prefix() {
        for (text, count, prefixed) in [
            ("*", 4, "*"),
            ("tracker.*", 4, "tracker.*"),
            ("issue.*", 3, "tracker.issue.*"),
            ("comment.created", 1, "tracker.comment.created"),
            ("tracker.issue.deleted", 1, "tracker.issue.deleted"),
            ("agent.*", 0, "tracker.agent.*"),
        ] {
            let pattern = TypePattern::try_from(text.to_owned()).unwrap();
            assert_eq!(
                (with_prefix(&pattern).to_string(), types(&[pattern]).len()),
                (prefixed.into(), count)
            );
        }
    }
}
