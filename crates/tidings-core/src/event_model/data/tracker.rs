//! Skribly Tracker's events. As the Tracker does, they write a field that has no value as null.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::Id;

object! {
    /// The data of `tracker.issue.created` and `tracker.issue.updated`.
    pub struct IssueChanged {
        /// The issue as it is now.
        required issue: Issue,
    }
}

object! {
    /// The data of `tracker.issue.deleted`.
    pub struct IssueDeleted {
        /// What is left of the issue.
        required issue: DeletedIssue,
        /// Who deleted the issue.
        optional actor: Option<String>,
    }
}

object! {
    /// The data of `tracker.comment.created`.
    pub struct CommentCreated {
        /// The issue that the comment is on.
        required issue: Issue,
        /// The new comment.
        required comment: Comment,
    }
}

object! {
    /// An issue. Only its key and title are sure to be there.
    pub struct Issue {
        /// The issue's id in the Tracker.
        optional id: Option<Id>,
        /// The issue's key, such as `ACME-7`.
        required key: String,
        /// The issue's number within its project.
        #[serde(default, deserialize_with = "whole_number")]
        optional number: Option<u32>,
        /// The issue's title, on one line.
        required title: String,
        /// The text below the title.
        optional description: Option<String>,
        /// The field `type`, such as a bug or a task.
        #[serde(rename = "type")]
        optional kind: Option<Named>,
        /// How urgent the issue is.
        optional priority: Option<Named>,
        /// Where the issue is in its workflow.
        optional status: Option<Status>,
        /// The names of the issue's labels.
        optional labels: Option<Vec<String>>,
        /// Who works on the issue.
        optional assignee: Option<Person>,
        /// Who opened the issue.
        optional reporter: Option<Person>,
        /// The project that the issue belongs to.
        optional project: Option<Project>,
        /// The parent issue. Skribly does not publish its shape.
        optional parent: Option<Value>,
        /// The issue's subtasks. Skribly does not publish their shape.
        optional subtasks: Option<Value>,
        /// The hours of work that are expected.
        optional estimate_hours: Option<f64>,
        /// The hours of work that were logged.
        optional spent_hours: Option<f64>,
        /// When the issue is due, as the Tracker wrote it.
        optional due_date: Option<String>,
        /// The address of the issue's page.
        optional url: Option<String>,
        /// When the issue was created, as the Tracker wrote it.
        optional created_at: Option<String>,
        /// When the issue was last changed, as the Tracker wrote it.
        optional updated_at: Option<String>,
        /// When the issue was closed, as the Tracker wrote it.
        optional closed_at: Option<String>,
    }
}

/// Reads a whole number even if it is written as `7.0`, which JSON Schema counts as an integer too.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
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
        /// The issue's key, such as `ACME-7`.
        required key: String,
        /// The issue's title, on one line.
        required title: String,
    }
}

object! {
    /// A comment on an issue.
    pub struct Comment {
        /// The comment's id in the Tracker.
        required id: Id,
        /// Who wrote the comment.
        optional author: Option<String>,
        /// The comment's text.
        required body: String,
    }
}

object! {
    /// An issue's type or priority.
    pub struct Named {
        /// The id of the type or priority, such as `high`.
        optional id: Option<Id>,
        /// The name to show.
        optional name: Option<String>,
    }
}

object! {
    /// A step of a workflow.
    pub struct Status {
        /// The step's id in the Tracker.
        optional id: Option<Id>,
        /// The name to show.
        optional name: Option<String>,
        /// The kind of step.
        optional category: Option<String>,
    }
}

object! {
    /// A user of the Tracker.
    pub struct Person {
        /// The user's id in the Tracker.
        optional id: Option<Id>,
        /// The name to show.
        optional name: Option<String>,
        /// The user's e-mail address.
        optional email: Option<String>,
    }
}

object! {
    /// A project of the Tracker.
    pub struct Project {
        /// The project's id in the Tracker.
        optional id: Option<Id>,
        /// What the keys of the project's issues begin with.
        optional key: Option<String>,
        /// The name to show.
        optional name: Option<String>,
    }
}
