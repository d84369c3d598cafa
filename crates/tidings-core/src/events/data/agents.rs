//! The events of Skribly Agent and its skills. They leave out a field that has no value.

use serde::{Deserialize, Serialize};

use super::Id;
use crate::EventTime;

object! {
    /// Of `agent.session.started`.
    pub struct SessionStarted {
        /// The same in the event that finishes it.
        #[serde(rename = "sessionId")]
        required session_id: Id,
        /// When it began.
        #[serde(rename = "startedAt")]
        required started_at: EventTime,
        /// The project that it works in.
        #[serde(rename = "projectId", skip_serializing_if = "Option::is_none")]
        optional project_id: Option<Id>,
        /// The issue that it works on.
        #[serde(rename = "issueKey", skip_serializing_if = "Option::is_none")]
        optional issue_key: Option<String>,
        /// The model that it runs.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional model: Option<String>,
        /// Who started it.
        #[serde(rename = "userId", skip_serializing_if = "Option::is_none")]
        optional user_id: Option<Id>,
    }
}

object! {
    /// Of `agent.session.finished`.
    pub struct SessionFinished {
        /// The same as in the event that started it.
        #[serde(rename = "sessionId")]
        required session_id: Id,
        /// How it ended.
        #[serde(deserialize_with = "super::word")]
        required outcome: SessionOutcome,
        /// How long it took.
        #[serde(rename = "durationSeconds")]
        required duration_seconds: f64,
        /// When it ended.
        #[serde(rename = "finishedAt")]
        required finished_at: EventTime,
        /// What it did.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional summary: Option<String>,
    }
}

/// How a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SessionOutcome {
    /// It did its work.
    Completed,
    /// It could not.
    Failed,
    /// It was stopped.
    Cancelled,
}

object! {
    /// Of `skills.task.completed`.
    pub struct TaskCompleted {
        /// The task's own.
        #[serde(rename = "taskId")]
        required task_id: Id,
        /// The name of the skill that ran.
        required skill: String,
        /// How it ended.
        #[serde(deserialize_with = "super::word")]
        required outcome: TaskOutcome,
        /// What it did.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional summary: Option<String>,
        /// How long it took.
        #[serde(rename = "durationSeconds", skip_serializing_if = "Option::is_none")]
        optional duration_seconds: Option<f64>,
    }
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskOutcome {
    /// It did its work.
    Success,
    /// It could not.
    Failure,
    /// It was not run.
    Skipped,
}
