//! Which of an organization's events a caller may see.

use tidings_engine::routing::EventType;

use crate::sql::{NOT_SYSTEM, Param, define_column};

/// Every read that can return an event, or something made from one, takes this. A caller's comes
/// from their permit. It has no default, so that no read can leave it out by mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visibility {
    system_events: bool,
}

// A replay stores the visibility of the caller who started it.
define_column!(
    Visibility,
    |this| this.param(),
    Integer(number) => Some(Self { system_events: number != 0 })
);

impl Visibility {
    /// For a caller with `audit:read`, and for Tidings' own work.
    pub const ALL: Self = Self {
        system_events: true,
    };

    /// The same, but without Tidings' own `system.` events.
    pub const fn without_system_events(self) -> Self {
        Self {
            system_events: false,
        }
    }

    pub fn has_system_events(self) -> bool {
        self.system_events
    }

    /// The SQL condition that a row with an `event_type` is visible. `param` is the placeholder to
    /// which the visibility is bound.
    pub(crate) fn condition(param: &str) -> String {
        format!("({param} OR {NOT_SYSTEM})")
    }

    pub(crate) fn param(self) -> Param<'static> {
        Param::Bool(self.system_events)
    }

    pub fn allows(self, event_type: &EventType) -> bool {
        self.system_events || !event_type.is_system()
    }
}
