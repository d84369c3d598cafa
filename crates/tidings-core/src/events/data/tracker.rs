//! Skribly Tracker's events. As the Tracker does, they write a field that has no value as null.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::Id;

object! {
    /// Of `tracker.issue.created` and `tracker.issue.updated`.
    pub struct IssueChanged {
        /// As it is now.
        required issue: Issue,
    }
}

object! {
    /// Of `tracker.issue.deleted`.
    pub struct IssueDeleted {
        /// What is left of it.
        required issue: DeletedIssue,
        /// Who deleted it.
        optional actor: Option<String>,
    }
}

object! {
    /// Of `tracker.comment.created`.
    pub struct CommentCreated {
        /// The issue that it is on.
        required issue: Issue,
        /// The new comment.
        required comment: Comment,
    }
}

object! {
    /// An issue. Only its key and title are sure to be there.
    pub struct Issue {
        /// The Tracker's own.
        optional id: Option<Id>,
        /// Such as `ACME-7`.
        required key: String,
        /// Its number within its project.
        #[serde(default, deserialize_with = "whole")]
        optional number: Option<u32>,
        /// One line.
        required title: String,
        /// The text below the title.
        optional description: Option<String>,
        /// The field `type`, such as a bug or a task.
        #[serde(rename = "type")]
        optional kind: Option<Named>,
        /// How urgent it is.
        optional priority: Option<Named>,
        /// Where it is in its workflow.
        optional status: Option<Status>,
        /// Their names.
        optional labels: Option<Vec<String>>,
        /// Who works on it.
        optional assignee: Option<Person>,
        /// Who opened it.
        optional reporter: Option<Person>,
        /// What it belongs to.
        optional project: Option<Project>,
        /// Skribly does not publish its shape.
        optional parent: Option<Value>,
        /// Skribly does not publish their shape.
        optional subtasks: Option<Value>,
        /// The work expected.
        optional estimate_hours: Option<f64>,
        /// The work logged.
        optional spent_hours: Option<f64>,
        /// As the Tracker wrote it.
        optional due_date: Option<String>,
        /// Its page.
        optional url: Option<String>,
        /// As the Tracker wrote it.
        optional created_at: Option<String>,
        /// As the Tracker wrote it.
        optional updated_at: Option<String>,
        /// As the Tracker wrote it.
        optional closed_at: Option<String>,
    }
}

/// To JSON Schema, `7.0` is an integer too.
fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(number) if f64::from(number as u32) != number => {
            Err(de::Error::custom("must be a whole number from 0"))
        }
        number => Ok(number.map(|number| number as u32)),
    }
}

object! {
    /// An issue that no longer exists.
    pub struct DeletedIssue {
        /// Such as `ACME-7`.
        required key: String,
        /// One line.
        required title: String,
    }
}

object! {
    /// A comment on an issue.
    pub struct Comment {
        /// The Tracker's own.
        required id: Id,
        /// Who wrote it.
        optional author: Option<String>,
        /// Its text.
        required body: String,
    }
}

object! {
    /// An issue's type or priority.
    pub struct Named {
        /// Such as `high`.
        optional id: Option<Id>,
        /// For people.
        optional name: Option<String>,
    }
}

object! {
    /// A step of a workflow.
    pub struct Status {
        /// The Tracker's own.
        optional id: Option<Id>,
        /// For people.
        optional name: Option<String>,
        /// The kind of step.
        optional category: Option<String>,
    }
}

object! {
    /// A user of the Tracker.
    pub struct Person {
        /// The Tracker's own.
        optional id: Option<Id>,
        /// For people.
        optional name: Option<String>,
        /// Their address.
        optional email: Option<String>,
    }
}

object! {
    /// A project of the Tracker.
    pub struct Project {
        /// The Tracker's own.
        optional id: Option<Id>,
        /// What its issues' keys begin with.
        optional key: Option<String>,
        /// For people.
        optional name: Option<String>,
    }
}
