//! Skribly's catalogue of event types, and the data that goes with each.

use super::data;
use crate::{Error, JsonText};

/// Declares [`EventData`] from lines of the form `Variant(DataStruct) = "type.name"`.
macro_rules! catalog {
    ($($variant:ident($data:ident) = $name:literal,)+) => {
        /// The data of one of the catalogue's types. The variant is the type.
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        #[allow(
            clippy::large_enum_variant,
            reason = "a box would stand in the way of every pattern"
        )]
        pub enum EventData {
            $(#[doc = concat!("`", $name, "`")] $variant(data::$data),)+
        }

        impl EventData {
            /// The names of the catalogue's types.
            pub const TYPES: &[&str] = &[$($name),+];

            /// Returns the name of the type that this data belongs to.
            pub fn event_type(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)+ }
            }

            /// Parses the data of an event of this type. Fields that the catalogue lacks are
            /// allowed, and kept.
            pub fn parse(event_type: &str, json: &JsonText) -> Result<Self, Error> {
                match event_type {
                    $($name => json.parse().map(Self::$variant),)+
                    unknown => Err(Error::UnknownType(unknown.into())),
                }
            }
        }
    };
}

catalog! {
    IssueCreated(IssueChanged) = "tracker.issue.created",
    IssueUpdated(IssueChanged) = "tracker.issue.updated",
    IssueDeleted(IssueDeleted) = "tracker.issue.deleted",
    CommentCreated(CommentCreated) = "tracker.comment.created",
    SessionStarted(SessionStarted) = "agent.session.started",
    SessionFinished(SessionFinished) = "agent.session.finished",
    TaskCompleted(TaskCompleted) = "skills.task.completed",
    TimeEntryCreated(TimeEntryCreated) = "time.entry.created",
}
