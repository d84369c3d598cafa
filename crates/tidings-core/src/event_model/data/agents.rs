//! The events of Skribly Agent and its skills. They leave out a field that has no value.

use serde::{Deserialize, Serialize};

use super::Id;
use crate::EventTime;

object! {
    /// The data of `agent.session.started`.
    pub struct SessionStarted {
        /// The session's id, which is the same in the event that finishes it.
        #[serde(rename = "sessionId")]
        required session_id: Id,
        /// When the session began.
        #[serde(rename = "startedAt")]
        required started_at: EventTime,
        /// The project that the session works in.
        #[serde(rename = "projectId", skip_serializing_if = "Option::is_none")]
        optional project_id: Option<Id>,
        /// The issue that the session works on.
        #[serde(rename = "issueKey", skip_serializing_if = "Option::is_none")]
        optional issue_key: Option<String>,
        /// The model that the session runs.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional model: Option<String>,
        /// The user who started the session.
        #[serde(rename = "userId", skip_serializing_if = "Option::is_none")]
        optional user_id: Option<Id>,
    }
}

object! {
    /// The data of `agent.session.finished`.
    pub struct SessionFinished {
        /// The session's id, which is the same as in the event that started it.
        #[serde(rename = "sessionId")]
        required session_id: Id,
        /// How the session ended.
        #[serde(deserialize_with = "super::enum_from_string")]
        required outcome: SessionOutcome,
        /// How long the session took.
        #[serde(rename = "durationSeconds")]
        required duration_seconds: f64,
        /// When the session ended.
        #[serde(rename = "finishedAt")]
        required finished_at: EventTime,
        /// What the session did.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional summary: Option<String>,
    }
}

/// How a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SessionOutcome {
    /// The session did its work.
    Completed,
    /// The session could not do its work.
    Failed,
    /// The session was stopped.
    Cancelled,
}

object! {
    /// The data of `skills.task.completed`.
    pub struct TaskCompleted {
        /// The task's id.
        #[serde(rename = "taskId")]
        required task_id: Id,
        /// The name of the skill that ran.
        required skill: String,
        /// How the task ended.
        #[serde(deserialize_with = "super::enum_from_string")]
        required outcome: TaskOutcome,
        /// What the task did.
        #[serde(skip_serializing_if = "Option::is_none")]
        optional summary: Option<String>,
        /// How long the task took.
        #[serde(rename = "durationSeconds", skip_serializing_if = "Option::is_none")]
        optional duration_seconds: Option<f64>,
    }
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskOutcome {
    /// The task did its work.
    Success,
    /// The task could not do its work.
    Failure,
    /// The task was not run.
    Skipped,
}
