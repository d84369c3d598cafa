//! The `tracker` format, which stands in for Skribly Tracker's webhooks. It has Tracker's four
//! types, its retries and its signature.

use std::num::NonZeroI32;

use base64::prelude::*;
use jiff::tz::Offset;
use tidings_core::{
    Data, JsonText,
    webhooks::{NewDelivery, TrackerEvent, WEBHOOK_DELIVERY_POLICY},
};
use tidings_engine::{DeliveryId, RetryPolicy};
use tidings_store::Event;

use super::{
    descriptor::{Body, FixedTypes, FormatDescriptor},
    standard,
};

pub const FORMAT: FormatDescriptor = FormatDescriptor {
    retry_policy: Some(retry_policy),
    default_schemes: Some(&["skribly", "standard"]),
    required_scheme: Some("skribly"),
    fixed_types: Some(FixedTypes {
        prefix: "tracker.",
        short_names,
    }),
    ..FormatDescriptor::new("tracker", "Tracker: as Skribly Tracker sends it", render)
};

fn retry_policy() -> RetryPolicy {
    RetryPolicy {
        delays: WEBHOOK_DELIVERY_POLICY.backoff.into(),
        timeout: WEBHOOK_DELIVERY_POLICY.timeout,
    }
}

fn short_names() -> Vec<&'static str> {
    TrackerEvent::ALL.iter().map(|event| event.name()).collect()
}

fn render(id: DeliveryId, event: &Event) -> Body<'_> {
    // Routing gives this format none but its own types. Rendering can still fail, because a time in
    // the year 0 may have no form in the installation's zone.
    try_render(id, event).unwrap_or_else(|| standard::render(id, event))
}

fn try_render(id: DeliveryId, event: &Event) -> Option<Body<'_>> {
    let tracker_event = TrackerEvent::from_event_type(event.event_type.as_str())?;
    let data = match event.any_data() {
        Some(Data::Json(json)) => Some(json),
        // The format has no place for binary data but `data` itself.
        Some(Data::Binary(bytes)) => JsonText::encode(&BASE64_STANDARD.encode(bytes)).ok(),
        None => None,
    };

    let mut delivery = NewDelivery::new(tracker_event, data);
    delivery.id = id.to_string();
    delivery.sent_at = event.time.timestamp();

    let offset_seconds = event.context.utc_offset.map_or(0, NonZeroI32::get);
    let zone = Offset::from_seconds(offset_seconds).ok()?.to_time_zone();
    let bytes = delivery.to_json(&zone).ok()?;
    Some(Body {
        event_name: tracker_event.name(),
        ..Body::json(bytes, event)
    })
}

#[cfg(test)]
mod tests {
    use tidings_engine::routing::TypePattern;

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

            assert_eq!(FORMAT.full_pattern(&pattern).to_string(), prefixed);
            assert_eq!(FORMAT.routed_patterns(&[pattern]).len(), count);
        }
    }
}
