//! Tidings' own events. Each is written in the transaction of what it reports, and holds no secret.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use tidings_engine::routing::{EventType, TypePattern};

use crate::{notify::Notify, rules::Rules, template::Template};

pub const DISABLED: &str = "system.endpoint.disabled";
pub const EXHAUSTED: &str = "system.delivery.exhausted";

/// Each with its summary, up to who did it.
const TYPES: &[(&str, &str)] = &[
    ("system.endpoint.created", "The endpoint {{ data.endpoint.url }} was created"),
    ("system.endpoint.updated", "The endpoint {{ data.endpoint.url }} was changed"),
    ("system.endpoint.deleted", "The endpoint {{ data.endpoint.url }} was deleted"),
    ("system.endpoint.secret_rotated", "The secret of the endpoint {{ data.endpoint.url }} was rotated"),
    (DISABLED, "The endpoint {{ data.endpoint.url }} was deactivated automatically"),
    (
        EXHAUSTED,
        "{{ 'A delivery' if data.count == 1 else data.count ~ (' deliveries' if data.countIsExact else ' or more deliveries') }}
         {% if data.endpoint %} to {{ data.endpoint.url }} {% endif %} {{ 'was' if data.count == 1 else 'were' }} given up",
    ),
    ("system.replay.started", "A replay to {{ data.endpoint.url }} was started"),
    ("system.key.created", "The key {{ data.key.name or subject }} was created"),
    ("system.key.revoked", "The key {{ data.key.name or subject }} was revoked"),
    ("system.source.created", "The source {{ data.source.name or subject }} was created"),
    ("system.source.deleted", "The source {{ data.source.name or subject }} was deleted"),
    ("system.organization.created", "The organization {{ data.organization.name }} was created"),
    ("system.organization.updated", "The organization {{ data.organization.name }} was changed"),
    ("system.organization.deleted", "The organization {{ data.organization.name }} was deleted"),
    ("system.plan.created", "The plan {{ subject }} was created"),
    ("system.plan.updated", "The plan {{ subject }} was changed"),
    ("system.plan.deleted", "The plan {{ subject }} was deleted"),
    ("system.event_type.created", "The event type {{ subject }} was created"),
    ("system.event_type.updated", "The event type {{ subject }} was changed"),
    ("system.event_type.deleted", "The event type {{ subject }} was deleted"),
];

fn when_disabled() -> Notify {
    let why = "{{ 'It answered 410 Gone' if data.endpoint.disabledReason == 'gone' else 'It has failed for five days' }}. \
               Once it works again, reactivate it and replay what it missed.";
    Notify {
        recipients: vec!["role:admin".into()],
        body: Some(why.into()),
        tone: Some("error".into()),
        reason: Some("endpoint_disabled".into()),
        ..Notify::default()
    }
}

pub fn rules(event_type: &EventType) -> &'static Arc<Rules> {
    static ALL: LazyLock<HashMap<&str, Arc<Rules>>> = LazyLock::new(|| {
        let rules = |name, summary| Rules {
            organization_only: true,
            audit: true,
            summary: Template::new(&format!(
                "{summary}{{{{ ' by ' ~ actor.name if actor.name else '' }}}}."
            ))
            .ok(),
            notify: (name == DISABLED)
                .then(when_disabled)
                .and_then(|notify| notify.compile().ok()),
            ..Rules::default()
        };
        TYPES
            .iter()
            .map(|&(name, summary)| (name, rules(name, summary).into()))
            .collect()
    });
    ALL.get(event_type.as_str()).unwrap_or(Rules::none())
}

pub fn has_match(pattern: &TypePattern) -> bool {
    TYPES
        .iter()
        .any(|(name, _)| name.parse().is_ok_and(|name| pattern.matches(&name)))
}
